"""Runs, prunes, suspects and sampled judgments, by day."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Date, cast, func, literal_column, select, true

from leafscar.corpus.catalog import Corpus
from leafscar.ledger.postgres.database import Database
from leafscar.ledger.postgres.statements import compiled
from leafscar.ledger.projections.tables import days, runs, verdicts
from leafscar.v1.review_pb2 import Day


async def activity(database: Database, corpus: Corpus | None, count: int) -> list[Day]:
    dates = [datetime.now(UTC).date() - timedelta(ago) for ago in reversed(range(count))]
    found = {date: Day(date=date.isoformat()) for date in dates}
    counted = (
        select(days.c.day, *(func.sum(days.c[name]) for name in ("runs", "prunes", "suspects")))
        .where(days.c.day.between(dates[0], dates[-1]), days.c.corpus == corpus.id if corpus else true())
        .group_by(days.c.day)
    )
    for date, *sums in await database.rows(*compiled(counted)):
        found[date].runs, found[date].prunes, found[date].suspects = map(int, sums)
    # Behind a pooler, a lone statement has the server's time zone.
    day = cast(func.timezone(literal_column("'UTC'"), runs.c.created), Date)
    judged = (
        select(day, func.count(), func.count().filter(~verdicts.c.relevant))
        .join_from(verdicts, runs, runs.c.name == verdicts.c.run)
        .where(day.between(dates[0], dates[-1]), runs.c.corpus == corpus.id if corpus else true())
        .group_by(day)
    )
    for date, total, right in await database.rows(*compiled(judged)):
        found[date].judged, found[date].right = total, right
    return list(found.values())
