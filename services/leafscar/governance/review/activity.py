"""Runs, those that need attention, prunes, suspects and sampled judgments, by day."""

from datetime import UTC, datetime, timedelta

from leafscar.corpus.catalog import Corpus
from leafscar.ledger.postgres import Database
from leafscar.v1.review_pb2 import Day

_CHOSEN = "WHERE day BETWEEN %s AND %s AND corpus = coalesce(%s, corpus) GROUP BY day"
_COUNTED = f"SELECT day, sum(runs), sum(prunes), sum(suspects) FROM days {_CHOSEN}"
# Behind a pooler, a lone statement has the server's time zone.
_JUDGED = f"""SELECT day, count(*), count(*) FILTER (WHERE NOT relevant) FROM verdicts JOIN runs ON name = run,
              LATERAL (SELECT timezone('UTC', created)::date AS day) utc {_CHOSEN}"""
_BEGUN = """SELECT timezone('UTC', created)::date, count(*) FROM runs WHERE {}
            AND created >= timezone('UTC', %s::timestamp) AND created < timezone('UTC', (%s + 1)::timestamp)
            AND corpus = coalesce(%s, corpus) GROUP BY 1"""
_NEED_ATTENTION = {
    "failed": _BEGUN.format("state = 'failed'"),
    "weak": _BEGUN.format("weak"),
    "unsupported": _BEGUN.format("name IN (SELECT run FROM unsupported)"),
}


async def activity(database: Database, corpus: Corpus | None, count: int) -> list[Day]:
    dates = [datetime.now(UTC).date() - timedelta(ago) for ago in reversed(range(count))]
    found = {date: Day(date=date.isoformat()) for date in dates}
    chosen = dates[0], dates[-1], corpus and corpus.id
    for date, *sums in await database.rows(_COUNTED, chosen):
        found[date].runs, found[date].prunes, found[date].suspects = map(int, sums)
    for date, total, right in await database.rows(_JUDGED, chosen):
        found[date].judged, found[date].right = total, right
    for field, query in _NEED_ATTENTION.items():
        for date, total in await database.rows(query, chosen):
            setattr(found[date], field, total)
    return list(found.values())
