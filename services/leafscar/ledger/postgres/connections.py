"""One connection to Postgres, which applies our settings even behind a pooler in transaction mode."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

_SETTINGS = (
    "idle_in_transaction_session_timeout = '10s'",  # A frozen process cannot hold a lock for long.
    "tcp_user_timeout = '15s'",  # Nor can one that has stopped reading a reply.
    "synchronous_commit = on",
    "timezone = 'UTC'",
    "jit = off",
    "hnsw.iterative_scan = relaxed_order",  # Else a filter can leave a dense search with no rows.
    "hnsw.ef_search = 100",
    "hnsw.scan_mem_multiplier = 4",
)
_FOR_SESSION, _FOR_TRANSACTION = (
    "; ".join(f"{verb} {each}" for each in _SETTINGS) for verb in ("SET", "SET LOCAL")
)


class Connection(psycopg.AsyncConnection[TupleRow]):
    shares_sessions = False
    """True behind a pooler in transaction mode, where no setting or prepared statement outlasts a transaction."""

    async def configure(self, *, keeps_session: bool = False) -> None:
        """Detects a pooler by the process id that it announces, which differs from the backend's."""
        [(pid,)] = await (await self.execute("SELECT pg_backend_pid()")).fetchall()
        await self.execute(_FOR_SESSION)
        if pid != self.info.backend_pid and not keeps_session:
            self.shares_sessions, self.prepare_threshold = True, None

    def with_settings(self) -> AbstractAsyncContextManager[object]:
        """Wraps a single statement that depends on our settings."""
        return self.transaction() if self.shares_sessions else nullcontext()

    @asynccontextmanager
    async def transaction(
        self, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> AsyncIterator[psycopg.AsyncTransaction]:
        needs_settings = self.shares_sessions and self.info.transaction_status == TransactionStatus.IDLE
        async with super().transaction(savepoint_name, force_rollback) as transaction:
            if needs_settings:
                await self.execute(_FOR_TRANSACTION)
            yield transaction
