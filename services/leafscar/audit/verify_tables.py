"""Verification, step 3: the read tables agree with the ledger."""

from collections.abc import AsyncIterator
from functools import partial

from psycopg import sql

from leafscar.ledger import scan
from leafscar.ledger.database import Connection, rows
from leafscar.ledger.keys import Keyring
from leafscar.ledger.store import Ledger, Row
from leafscar.projections import audit, current
from leafscar.record.format import Broken
from leafscar.v1.audit_pb2 import Problem
from leafscar.v1.events_pb2 import Event

_TABLES = (*current.TABLES, *audit.TABLES)
_SHOWN = 20


async def shadow_tables(connection: Connection) -> None:
    """Empty temporary tables, which hide the real ones from the SQL of the projections."""
    for table in (*_TABLES, "leases"):
        indexes = sql.SQL("" if table == "exposures" else "INCLUDING INDEXES")
        query = sql.SQL("CREATE TEMPORARY TABLE {0} (LIKE public.{0} INCLUDING DEFAULTS {1})")
        await connection.execute(query.format(sql.Identifier(table), indexes))


async def differences(ledger: Ledger, connection: Connection) -> AsyncIterator[Problem]:
    """Names each row by its first column, which never holds a caller's text."""
    await shadow_tables(connection)
    await scan.replay(connection, partial(_if_authentic, ledger.keys))
    query = sql.SQL("TABLE {} EXCEPT ALL TABLE {} LIMIT %s")
    for table in _TABLES:
        used, derived = sql.Identifier("public", table), sql.Identifier("pg_temp", table)
        extra = [str(row[0]) for row in await rows(connection, query.format(used, derived), (_SHOWN,))]
        missing = [str(row[0]) for row in await rows(connection, query.format(derived, used), (_SHOWN,))]
        for key in dict.fromkeys(extra + missing):
            fault = "is missing" if key not in extra else "was changed" if key in missing else "has no event"
            yield Problem(
                stream=key if key.startswith(("runs/", "corpora/")) else "",
                message=f"the table `{table}` disagrees with the ledger: a row for {key} {fault}",
            )


def _if_authentic(keys: Keyring, row: Row) -> Event | None:
    try:
        return row.open(keys)
    except Broken:  # Step 1 has reported it.
        return None
