"""Puts a fresh copy in a table's place while the table is in use. The migration that has `purge.step` explains how."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from psycopg.errors import DeadlockDetected, LockNotAvailable
from tenacity import retry, retry_if_exception_type, wait_random

from leafscar.ledger.postgres.connections import Connection
from leafscar.ledger.postgres.database import Database, value

_FEW_ROWS, _IDLE_SECONDS = 500, 300
_LEAD = "SELECT pg_try_advisory_xact_lock(hashtextextended('purge', 0))"
_OLDER = """SELECT EXISTS (
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum) AND age(backend_xmin) >= age(%s::text::xid))"""


@dataclass
class Lease:
    """The right to rewrite tables, which one task in the whole service has at a time."""

    database: Database
    beats: int = 0
    """It rises while work is under way."""

    async def run(self, work: Callable[[Connection], Awaitable[None]]) -> bool:
        """Does the work and returns True, unless another has the lease."""
        async with self.database.session() as lease, lease.transaction():
            await lease.allow_idling(_IDLE_SECONDS)
            if not await value(lease, _LEAD):
                return False
            task = asyncio.create_task(self._in_a_session(work))
            try:
                while not (await asyncio.wait([task], timeout=10))[0]:
                    await lease.execute("SELECT")
                    self.beats += 1
                task.result()
            finally:
                task.cancel()
                await asyncio.wait([task])
        return True

    async def _in_a_session(self, work: Callable[[Connection], Awaitable[None]]) -> None:
        async with self.database.session() as connection:
            await work(connection)


async def rewrite(connection: Connection, table: str) -> None:
    await _rewrite(connection, "SELECT purge.step(%s::regclass, %s)", table)


async def rewrite_vectors(connection: Connection, name: str) -> None:
    """The copy always has an HNSW index."""
    await _rewrite(connection, "SELECT purge.step_of_vectors(%s, %s)", name)


async def _rewrite(connection: Connection, step: str, table: str) -> None:
    await briefly(connection, "SELECT purge.clear()")
    await briefly(connection, step, table, "start")
    await briefly(connection, step, table, "fill")
    while await briefly(connection, step, table, "drain") > _FEW_ROWS:
        pass
    await briefly(connection, step, table, "mirror")
    await outlive_snapshots(connection)
    await briefly(connection, step, table, "swap")


@retry(retry=retry_if_exception_type((LockNotAvailable, DeadlockDetected)), wait=wait_random(0.5, 3))
async def briefly(connection: Connection, query: str, *parameters: str) -> int:
    """Searches queue behind a statement that waits for a lock, so it soon gives up, and is tried again."""
    return int(await value(connection, query.encode(), parameters) or 0)


async def outlive_snapshots(connection: Connection) -> None:
    now = await value(connection, "SELECT pg_current_xact_id()::xid::text")
    while await value(connection, _OLDER, (now,)):
        await asyncio.sleep(0.1)
