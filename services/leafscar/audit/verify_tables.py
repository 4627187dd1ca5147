"""Verification, step 3: the read tables agree with the ledger."""

from collections.abc import AsyncIterator
from functools import partial

from psycopg import sql
from sqlalchemy import column, except_all, select, table

from leafscar.ledger import scan
from leafscar.ledger.database import Connection, rows
from leafscar.ledger.keys import Keyring
from leafscar.ledger.store import Ledger, Row
from leafscar.projections import audit, current
from leafscar.projections.statements import compiled
from leafscar.projections.tables import metadata
from leafscar.record.format import Broken
from leafscar.v1.audit_pb2 import Problem
from leafscar.v1.events_pb2 import Event

_TABLES = (*current.TABLES, *audit.TABLES)
_SHOWN = 20


async def shadow_tables(connection: Connection) -> None:
    """Empty temporary tables, which hide the real ones from the SQL of the projections."""
    for name in (*_TABLES, "leases"):
        indexes = sql.SQL("" if name == "exposures" else "INCLUDING INDEXES")
        query = sql.SQL("CREATE TEMPORARY TABLE {0} (LIKE public.{0} INCLUDING DEFAULTS {1})")
        await connection.execute(query.format(sql.Identifier(name), indexes))


async def derive(ledger: Ledger, connection: Connection) -> None:
    """Makes the read tables again, in their shadows."""
    await shadow_tables(connection)
    await scan.replay(connection, partial(_if_authentic, ledger.keys))


async def differences(connection: Connection) -> AsyncIterator[Problem]:
    """Names each row by its first column, which never holds a caller's text."""
    for name in _TABLES:
        extra = await _only_in(connection, name, "public", but_not="pg_temp")
        missing = await _only_in(connection, name, "pg_temp", but_not="public")
        for key in dict.fromkeys(extra + missing):
            fault = "is missing" if key not in extra else "was changed" if key in missing else "has no event"
            yield Problem(
                stream=key if key.startswith(("runs/", "corpora/")) else "",
                message=f"the table `{name}` disagrees with the ledger: a row for {key} {fault}",
            )


async def _only_in(connection: Connection, name: str, schema: str, *, but_not: str) -> list[str]:
    columns = metadata.tables[name].c.keys()
    one, other = (select(table(name, *map(column, columns), schema=each)) for each in (schema, but_not))
    return [str(row[0]) for row in await rows(connection, *compiled(except_all(one, other).limit(_SHOWN)))]


def _if_authentic(keys: Keyring, row: Row) -> Event | None:
    try:
        return row.open(keys)
    except Broken:  # Step 1 has reported it.
        return None
