"""One connection to the primary, which applies our settings even behind a pooler in transaction mode."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, Self

import psycopg
from cachetools import FIFOCache
from psycopg.abc import QueryNoTemplate
from psycopg.errors import ReadOnlySqlTransaction
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

from leafscar.ledger.archive.location import Location
from leafscar.ledger.postgres.servers import note_failure, servers_of

Parameters = Sequence[Any] | Mapping[str, Any]

_CURSORS = 32
_SETTINGS = (
    "idle_in_transaction_session_timeout = '10s'",  # A frozen process cannot hold a lock for long.
    "tcp_user_timeout = '15s'",  # Nor can one that has stopped reading a reply.
    "tcp_keepalives_idle = 5",  # Nor one whose host has vanished.
    "tcp_keepalives_interval = 5",
    "synchronous_commit = on",
    "timezone = 'UTC'",
    "jit = off",
    "hnsw.iterative_scan = relaxed_order",  # Else a filter can leave a dense search with no rows.
    "hnsw.scan_mem_multiplier = 4",
)
_FOR_SESSION, _FOR_TRANSACTION = (
    "; ".join(f"{verb} {each}" for each in _SETTINGS) for verb in ("SET", "SET LOCAL")
)


class Connection(psycopg.AsyncConnection[TupleRow]):
    shares_sessions = False
    """True behind a pooler in transaction mode, where no setting or prepared statement outlasts a transaction."""

    archive: Location | None = None
    """Where the rest of this database's ledger is."""

    server: str
    """The connection string of the one server that this connection reached."""

    _cursors: FIFOCache[str | bytes, tuple[QueryNoTemplate, psycopg.AsyncCursor[TupleRow]]]

    @classmethod
    async def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """Connects, in autocommit, to the first of the URL's servers that takes writes."""
        causes = []
        for server in await servers_of(conninfo):
            try:
                return await cls._connect_if_writable(server, **options)
            except (psycopg.OperationalError, ReadOnlySqlTransaction) as error:
                causes.append(str(error).partition("\n")[0])
                note_failure(server)
        raise psycopg.OperationalError("; ".join(dict.fromkeys(causes)))

    @classmethod
    async def _connect_if_writable(cls, server: str, **options: Any) -> Self:
        connection = await super().connect(server, autocommit=True, **options)
        connection.server, connection._cursors = server, FIFOCache(_CURSORS)
        try:
            await connection.check_writable()
        except BaseException:
            await connection.close()
            raise
        return connection

    async def look_up(self, query: QueryNoTemplate, parameters: Parameters = ()) -> list[TupleRow]:
        """The rows of a frequent query. Its cursor is kept, with its adapters, which saves a third of a short one."""
        if not isinstance(query, str | bytes):
            return await (await self.execute(query, parameters, binary=True)).fetchall()
        same, cursor = self._cursors.get(query) or self._cursors.setdefault(
            query, (query, self.cursor(binary=True))
        )
        found = await (await cursor.execute(same, parameters)).fetchall()
        if cursor.pgresult:
            cursor.pgresult.clear()
        return found

    async def check_writable(self) -> None:
        """Asks the server. `target_session_attrs` goes by the greeting, which PgBouncer caches across a failover."""
        answer = await self.execute("SHOW transaction_read_only", prepare=False)
        if await answer.fetchone() != ("off",):
            raise ReadOnlySqlTransaction(f"{self.info.host}:{self.info.port} is a standby, or is read-only")

    async def allow_idling(self, seconds: int) -> None:
        """For a transaction that does much work between its statements, which on a busy machine can take long."""
        await self.execute(
            "SELECT set_config('idle_in_transaction_session_timeout', %s, true)", (f"{seconds}s",)
        )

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
