"""The connection pool, and the translation of Postgres's errors into ours."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    aclosing,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import psycopg
from pgvector.psycopg import register_vector_async
from psycopg import sql
from psycopg.abc import QueryNoTemplate
from psycopg.errors import IdleInTransactionSessionTimeout, InsufficientPrivilege, ReadOnlySqlTransaction
from psycopg.rows import TupleRow
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from leafscar.errors import (
    Erased,
    FailedPrecondition,
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
)
from leafscar.ledger.archive.location import Location
from leafscar.ledger.postgres.connections import Connection, Parameters
from leafscar.ledger.postgres.servers import note_failure
from leafscar.operations.turns import Turns, party, unhurried

Statement = tuple[QueryNoTemplate, Parameters]

_LOST = (psycopg.OperationalError, IdleInTransactionSessionTimeout, ReadOnlySqlTransaction)


class DatabaseUnavailable(Unavailable):
    """No primary can be reached. If this is raised during a commit, the commit may or may not have happened."""


class Busy(DatabaseUnavailable):
    """An erasure is blocking this corpus. Nothing was written."""


_RAISED_IN_SQL = {"LS001": Erased, "LS002": ResourceExhausted, "LS003": PermissionDenied, "LS004": Busy}
_TRY_LOCKS = (
    "SELECT bool_and(pg_try_advisory_xact_lock(hashtextextended(name, 0))) FROM unnest(%s::text[]) AS name"
)
_IS_FREE = "SELECT pg_try_advisory_xact_lock_shared(hashtextextended(%s, 0))"
_POLL_SECONDS = 0.02
_CONNECT_SECONDS, _CONNECT_AGAIN_SECONDS = 10, 1
_STALLED_COMMITS = """SELECT true FROM pg_stat_activity
                      WHERE wait_event = 'SyncRep' AND query_start < now() - make_interval(secs => %s)"""
_STANDBY_SECONDS = 5


class Database:
    """The pool, which all corpora share. So a task waits for a corpus's lock without holding a connection, one
    corpus's queries get only a `share` of the pool, and callers take turns."""

    def __init__(
        self,
        url: str,
        connections: int,
        *,
        kept_open: int = 4,
        keeps_sessions: bool = False,
        archive: Location | None = None,
    ) -> None:
        self._keeps_sessions, self.archive = keeps_sessions, archive
        self._url, self._connections = url, connections
        self._queues = WeakValueDictionary[str, asyncio.Semaphore]()
        self._turns, self._shares = Turns(connections, keeps_room=True), WeakValueDictionary[str, Turns]()
        self._pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            url,
            min_size=min(kept_open, connections - 1),
            max_size=connections,
            connection_class=Connection,
            configure=self._configure,
            reconnect_timeout=3,  # Its back-off would else outlast a restart by far.
            reconnect_failed=AsyncConnectionPool.check,  # Which starts the attempts afresh.
            open=False,
        )
        self._probe: Connection | None = None
        self._is_out = False
        """Whether the last wait for a connection was in vain."""

    def __reduce__(self) -> tuple[Callable[..., "Database"], tuple[str, int]]:
        """Another process gets the same database, and none of the connections."""
        return partial(Database, archive=self.archive), (self._url, self._connections)

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close()
        if self._probe:
            await self._probe.close()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """A pooled connection in autocommit. Never wait for a second while holding one: a full pool would deadlock."""
        await self._turns.acquire(who := party.get())
        try:
            with _our_errors():
                connection = await self._pooled()
                try:
                    yield connection
                except ReadOnlySqlTransaction:
                    await connection.close()
                    raise
                finally:
                    lost = connection.closed
                    await self._pool.putconn(connection)
                    if lost:
                        await self._reconnect(connection)
        finally:
            self._turns.release(who)

    @asynccontextmanager
    async def transaction(self, *locks: str) -> AsyncIterator[Connection]:
        """A transaction that holds these advisory locks from its start."""
        async with AsyncExitStack() as turns:
            for name in sorted(locks):
                await turns.enter_async_context(self._queue(f"lock {name}", 1))
            while True:
                async with self.connection() as connection, connection.transaction():
                    if not locks or await value(connection, _TRY_LOCKS, (list(locks),)):
                        yield connection
                        return
                await asyncio.sleep(_POLL_SECONDS)

    async def until_free(self, lock_name: str) -> None:
        """Returns once nobody holds, or waits for, an exclusive lock of that name."""
        async with self._queue(f"free {lock_name}", 1):
            while await self.rows(_IS_FREE, (lock_name,)) != [(True,)]:
                await asyncio.sleep(_POLL_SECONDS)

    def share(self, corpus: str) -> AbstractAsyncContextManager[None]:
        """A turn to hold during a query that may be slow. It leaves half of the pool for other corpora."""
        places = max(self._connections // 2, 1)
        return (
            self._shares.get(corpus) or self._shares.setdefault(corpus, Turns(places, keeps_room=True))
        ).turn()

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """A connection outside the pool, for long work or for work that changes the session."""
        with _our_errors():
            async with await Connection.connect(self._url) as connection:
                await connection.configure(keeps_session=self._keeps_sessions)
                connection.archive = self.archive
                yield connection

    @asynccontextmanager
    async def snapshot(self, of: str = "") -> AsyncIterator[Connection]:
        """A `session` in one snapshot, which is rolled back. With `of`, it uses a snapshot that another exported."""
        async with self.session() as connection, connection.transaction(force_rollback=True):
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            if of:
                await connection.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(of))
            await connection.allow_idling(3600)
            yield connection

    async def rows(self, query: QueryNoTemplate, parameters: Parameters = ()) -> list[TupleRow]:
        async with self.connection() as connection:
            return await connection.look_up(query, parameters)

    async def each_row(
        self, query: QueryNoTemplate, parameters: Parameters = ()
    ) -> AsyncGenerator[TupleRow, None]:
        """For rows that may be too large to hold all at once. Use it in `aclosing`: it keeps a connection."""
        async with (
            self.connection() as connection,
            connection.cursor(binary=True) as cursor,
            aclosing(cast(AsyncGenerator[TupleRow, None], cursor.stream(query, parameters))) as stream,
        ):
            async for row in stream:
                yield row

    async def execute(self, query: QueryNoTemplate, parameters: Parameters = ()) -> None:
        async with self.connection() as connection:
            await connection.execute(query, parameters)

    async def check_writable(self) -> None:
        """Checks that a commit could succeed now. It keeps a connection of its own, for a busy pool is no outage."""
        with _our_errors():
            self._probe = probe = self._probe or await Connection.connect(self._url, prepare_threshold=None)
            try:
                await probe.check_writable()
                with suppress(InsufficientPrivilege):  # A hardened server may hide that view.
                    if await value(probe, _STALLED_COMMITS, (_STANDBY_SECONDS,)):
                        raise DatabaseUnavailable("Postgres's commits are waiting for a synchronous standby.")
            except (psycopg.Error, asyncio.CancelledError):
                self._probe = None
                await probe.close()
                await self._reconnect(probe)
                raise

    async def check_durable(self) -> None:
        """Checks that commits are synchronous. Behind a pooler, a single statement may run without our settings."""
        async with self.session() as connection:
            query = "SELECT reset_val = 'off' FROM pg_settings WHERE name = 'synchronous_commit'"
            if connection.shares_sessions and await value(connection, query):
                raise FailedPrecondition(
                    "Behind this pooler, a commit would be acknowledged before it is on disk. "
                    "Run ALTER ROLE … SET synchronous_commit = on for the service's roles, and restart the pooler."
                )

    async def _pooled(self) -> Connection:
        """In an outage, each task that was queueing for its turn must not wait the whole time again."""
        try:
            connection = await self._pool.getconn(
                _CONNECT_AGAIN_SECONDS if self._is_out else _CONNECT_SECONDS
            )
        except PoolTimeout:
            self._is_out = True
            raise
        self._is_out = False
        return connection

    async def _reconnect(self, lost: Connection) -> None:
        """Its server has probably restarted, vanished or been demoted, so the pool's others are no use either."""
        note_failure(lost.server)
        await self._pool.drain()

    async def _configure(self, connection: Connection) -> None:
        await connection.configure(keeps_session=self._keeps_sessions)
        connection.archive = self.archive
        await register_vector_async(connection)

    def _queue(self, name: str, places: int) -> asyncio.Semaphore:
        return self._queues.get(name) or self._queues.setdefault(name, asyncio.Semaphore(places))


async def rows(connection: Connection, query: QueryNoTemplate, parameters: Parameters = ()) -> list[TupleRow]:
    return await (await connection.execute(query, parameters, binary=True)).fetchall()


async def value(connection: Connection, query: QueryNoTemplate, parameters: Parameters = ()) -> Any:
    """The first column of the first row, or None."""
    found = await rows(connection, query, parameters)
    return found[0][0] if found else None


async def execute_all(connection: Connection, statements: Iterable[Statement]) -> None:
    """Executes the statements one by one. A pipeline would be faster, but a process frozen in mid-pipeline does not
    count as idle and keeps its locks, and a task cancelled there would commit half."""
    for query, parameters in statements:
        await connection.execute(query, parameters)


async def copy_into(
    connection: Connection, table: sql.Identifier, types: Sequence[str], records: Iterable[Sequence[Any]]
) -> None:
    async with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT BINARY)").format(table)) as copy:
        copy.set_types(types)
        async for record in unhurried(records):  # libpq buffers the rows, so writing one never waits.
            await copy.write_row(record)


async def lock(connection: Connection, name: str) -> None:
    """Waits for an advisory lock, which lasts until the transaction ends."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (name,))


def erasure_lock(corpus: str) -> str:
    """The lock that each commit of a corpus's runs shares, in the SQL function `check_not_erased`."""
    return f"erasure {corpus}"


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except _LOST as error:
        cause = str(error).partition("\n")[0]
        raise DatabaseUnavailable(f"Postgres is not available: {cause}") from error
    except psycopg.Error as error:
        if kind := _RAISED_IN_SQL.get(error.sqlstate or ""):
            raise kind(error.diag.message_primary or "", run=error.diag.message_detail or "") from None
        if isinstance(error, psycopg.DataError) and "NUL" in str(error):
            raise InvalidArgument("A name or an id holds a NUL character.") from None
        raise
