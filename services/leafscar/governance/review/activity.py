"""Runs, answers and prunes, and what people made of them, by the day on which each run began."""

from datetime import UTC, datetime, timedelta

from leafscar.corpus.catalog import Corpus
from leafscar.ledger.postgres import Database
from leafscar.v1.common_pb2 import RATING_DOWN, RATING_UP
from leafscar.v1.review_pb2 import Day

_SUMMED = """SELECT day, sum(runs), sum(prunes), sum(suspects) FROM days WHERE day BETWEEN %(first)s AND %(last)s
             AND coalesce(%(corpus)s = ANY (corpus || other_corpora), true) GROUP BY day"""
# Behind a pooler, a lone statement has the server's time zone.
_COUNTED = """SELECT timezone('UTC', created)::date, {} FROM runs {} AND backtest IS NULL
              AND created >= timezone('UTC', %(first)s::timestamp)
              AND created < timezone('UTC', (%(last)s + 1)::timestamp)
              AND (%(corpus)s::text IS NULL OR is_governed_by(runs, %(corpus)s)) GROUP BY 1"""
_QUERIES = {
    ("runs", "prunes", "suspects"): _SUMMED,
    ("failed",): _COUNTED.format("count(*)", "WHERE state = 'failed'"),
    ("weak",): _COUNTED.format("count(*)", "WHERE weak"),
    ("judged", "right"): _COUNTED.format(
        "count(*), count(*) FILTER (WHERE NOT relevant)", "JOIN verdicts ON run = name"
    ),
    ("answered", "unsupported"): _COUNTED.format(
        "count(DISTINCT run), count(DISTINCT run) FILTER (WHERE unsupported)", "JOIN answers ON run = name"
    ),
    ("rated_up", "rated_down"): _COUNTED.format(
        f"count(*) FILTER (WHERE rating = {RATING_UP}), count(*) FILTER (WHERE rating = {RATING_DOWN})",
        "JOIN (SELECT run, max(rating) AS rating FROM ratings GROUP BY run) worst ON run = name",
    ),
    ("answers_reviewed", "answers_right"): _COUNTED.format(
        "count(*), count(*) FILTER (WHERE is_right)",
        "JOIN (drawn_answers NATURAL JOIN assessments) ON run = name",
    ),
}


async def activity(database: Database, corpus: Corpus | None, count: int) -> list[Day]:
    dates = [datetime.now(UTC).date() - timedelta(ago) for ago in reversed(range(count))]
    found = {date: Day(date=date.isoformat()) for date in dates}
    chosen = {"first": dates[0], "last": dates[-1], "corpus": corpus and corpus.id}
    for fields, query in _QUERIES.items():
        for date, *counts in await database.rows(query.encode(), chosen):
            for field, total in zip(fields, counts, strict=True):
                setattr(found[date], field, int(total))
    return list(found.values())
