"""Verification, step 3: the read tables agree with the ledger."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

from psycopg import sql

from leafscar.errors import LedgerBroken
from leafscar.ledger import Ledger, scan
from leafscar.ledger.postgres import Connection, Statement, rows, value
from leafscar.ledger.projections import COLUMNS
from leafscar.ledger.scan import Batch
from leafscar.record.format import Broken, Newer
from leafscar.v1.audit_pb2 import Problem

_NEVER_LOOKED_UP = "exposures", "progress"
_SHOWN = 20
_SUMS = "totals", "days"
_OF_A_RUN = {"runs": "t.name", "requests": "run_of(t.stream)"} | dict.fromkeys(
    ("answers", "assessments", "citations", "exposures", "prunes", "ratings", "suspects"), "t.run"
)
"""The tables with rows that archived events make, each with the run that a row is of."""
_LIVE = '(SELECT * FROM {} t WHERE NOT EXISTS (SELECT FROM archived WHERE run = {} COLLATE "C")) live'
_GIN_INDEXES = """SELECT c.oid::regclass::text FROM pg_class c JOIN pg_am ON pg_am.oid = relam
                  WHERE relnamespace = pg_my_temp_schema() AND amname = 'gin'"""


async def shadow_tables(connection: Connection) -> None:
    """Empty temporary tables, which hide the real ones from the SQL of the projections."""
    for name in (*COLUMNS, "leases"):
        indexes = sql.SQL("" if name in _NEVER_LOOKED_UP else "INCLUDING INDEXES")
        query = sql.SQL("CREATE TEMPORARY TABLE {0} (LIKE public.{0} INCLUDING DEFAULTS {1})")
        await connection.execute(query.format(sql.Identifier(name), indexes))
    for (index,) in await rows(connection, _GIN_INDEXES):
        await connection.execute(sql.SQL("DROP INDEX {}").format(sql.Identifier("pg_temp", index)))


async def changes_of_firsts(ledger: Ledger, connection: Connection, batch: Batch) -> list[Statement]:
    """An event depends on no more of another stream than its first event, so first events are applied first."""
    changes = []
    with suppress(LedgerBroken):  # Step 1 reports it.
        async for page in scan.read(connection, batch):
            events = []
            for position, _, row in (each for each in page if each.row.seq == 1):
                with suppress(Broken, Newer):
                    events.append((row.open(ledger.keys), position is not None))
            changes += scan.projected(events)
    return changes


async def derive(connection: Connection, changes: Sequence[Statement]) -> None:
    """Applies changes to the shadow tables. No replica needs their locks, so a pipeline is safe here."""
    async with connection.pipeline(), connection.cursor() as cursor:
        for query, alike in groupby(changes, itemgetter(0)):
            await cursor.executemany(query, map(itemgetter(1), alike))


async def differences(connection: Connection, *, but_archived: bool) -> AsyncIterator[Problem]:
    """Names each row by its first column, which never holds a caller's text."""
    await scan.forget_archived_progress(connection)
    for name, columns in COLUMNS.items():
        in_use, derived = f"public.{name}", f"pg_temp.{name}"
        if but_archived and name in _SUMS:
            continue
        if run := but_archived and _OF_A_RUN.get(name):
            in_use, derived = (_LIVE.format(table, run) for table in (in_use, derived))
        extra = await _only_in(connection, columns, in_use, but_not=derived)
        as_many = f"SELECT (SELECT count(*) FROM {in_use}) = (SELECT count(*) FROM {derived})"
        if not extra and await value(connection, as_many):
            continue
        missing = await _only_in(connection, columns, derived, but_not=in_use)
        for key in dict.fromkeys(extra + missing):
            fault = "is missing" if key not in extra else "was changed" if key in missing else "has no event"
            yield Problem(
                stream=key if key.startswith(("runs/", "corpora/")) else "",
                message=f"the table `{name}` disagrees with the ledger: a row for {key} {fault}",
            )


async def _only_in(connection: Connection, columns: str, table: str, *, but_not: str) -> list[str]:
    query = f"SELECT {columns} FROM {table} EXCEPT ALL SELECT {columns} FROM {but_not} LIMIT {_SHOWN}"
    return [str(row[0]) for row in await rows(connection, query)]
