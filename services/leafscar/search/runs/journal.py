"""One worker's hold on a run's stream: the state so far, and the events that are not yet committed."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from psycopg.errors import UniqueViolation

from leafscar.errors import Unavailable
from leafscar.harness.fold import apply, fold
from leafscar.harness.state import Run, version_of
from leafscar.ledger.groups import Groups
from leafscar.ledger.postgres.database import (
    Busy,
    Connection,
    DatabaseUnavailable,
    Statement,
    as_one,
    erasure_lock,
    int_array,
    value,
)
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author, Writer
from leafscar.operations.telemetry import RunSpan, Telemetry
from leafscar.proof.merkle import leaf_hash
from leafscar.record.format import chunks_of
from leafscar.v1.events_pb2 import Event

_PATIENCE_SECONDS = 60
_CALLERS_PATIENCE_SECONDS = 3  # With a Postgres that is away.
_AGE = "SELECT extract(epoch FROM clock_timestamp() - began)::float8 FROM leases WHERE run = %s"


class Fenced(Exception):
    """Someone else has appended to the run: a twin request, a takeover, a cancel or an erasure."""


@dataclass(frozen=True)
class Journals:
    """Where journals come from, and who hears of their commits."""

    ledger: Ledger
    telemetry: Telemetry
    on_commit: Callable[[Sequence[Event]], None]

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.ledger.database)

    def begin(self, name: str, author: Author, start: Event, inherited: Sequence[Event] = ()) -> "Journal":
        writer = Writer(self.ledger.keys, name, author)
        writer.add(start)
        return Journal(self, inherited, writer)

    async def load(self, name: str, actor: str = "", user: str = "") -> "Journal":
        """For writing as whoever began the run, unless an actor is given."""
        async with self.ledger.database.connection() as connection:
            history = await self.ledger.history(connection, name)
            age = await value(connection, _AGE, (name,))
        start, last = next(event for event in history if event.stream == name), history[-1]
        author = Author(actor or start.actor, start.trace_id, user=user if actor else start.user)
        skew = 0 if age is None else start.time.ToMicroseconds() / 1e6 + age - time.time()
        return Journal(self, history, Writer(self.ledger.keys, name, author, last.seq, last.hash), skew)


class Journal:
    def __init__(self, source: Journals, history: Sequence[Event], writer: Writer, skew: float = 0) -> None:
        self._ledger, self._telemetry, self._on_commit = source.ledger, source.telemetry, source.on_commit
        self._groups, self._writer, self._skew = source.groups, writer, skew
        self.run = fold([*history, *writer.staged])
        """The state with the staged events in it. Only what `events` holds may leave the process."""
        self.events = [event for event in history if event.stream == writer.stream]
        self.closed = False
        self.held_up = False
        """Set while a commit waits for an erasure to end."""
        self._opening: Sequence[Statement] = ()
        self._cause: BaseException | None = None
        self._news, self._over = asyncio.Event(), asyncio.Event()

    @property
    def now(self) -> float:
        """The time by the clock that stamped the run's start. Postgres tells a run's age, so replicas
        whose clocks differ agree on when its time is up."""
        return time.time() + self._skew

    @property
    def seconds_left(self) -> float:
        return self.run.deadline - self.now

    @property
    def has_staged(self) -> bool:
        return self._writer.seq > len(self.events)

    @property
    def opening(self) -> bool:
        """Whether someone waits to hear that the next commit was made."""
        return bool(self._opening)

    def open_with(self, *statements: Statement) -> None:
        """These go with the next commit, whoever makes it."""
        self._opening = statements

    async def opened(self) -> None:
        """Waits for that commit, or raises what kept it from being made."""
        while self._opening and not self.closed:
            await self._news.wait()
        if self._opening:
            raise self._cause or Unavailable("This replica is shutting down. Try again.")

    def resumed_span(self) -> RunSpan:
        return self._telemetry.start_run(self.run.name, self.run.started, resumes=self.run.start)

    def add(self, event: Event) -> None:
        self.run = apply(self.run, event)
        self._writer.add(event)

    def extend(self, events: Sequence[Event], after: Run) -> None:
        """Adds events that the harness has folded already."""
        self.run = after
        for event in events:
            self._writer.add(event)

    async def commit(self, *also: Statement, patience: float = _PATIENCE_SECONDS) -> None:
        """Commits what is staged, with `also`. While Postgres is away it tries the same bytes again."""
        if not (staged := self._writer.staged):
            return
        statements = [self._erasure_check(staged), *self._writer.statements(), *self._opening, *also]
        with self._telemetry.stage("commit"):
            # A run's first and last commits also lock rows, on which two replicas' groups could deadlock.
            may_share = not (self._opening or self.run.end)
            if not (may_share and await self._groups.commit(self.run.started.corpus, statements)):
                await self._commit_alone(as_one(statements), staged[-1], patience)
        self.events += self._writer.committed()
        self._opening = ()
        self._on_commit(staged)
        self._telemetry.committed(self.run, staged)
        self._announce()

    async def after(self, seq: int) -> list[Event]:
        """Waits for committed events. Watchers pull, so a slow one holds nobody up."""
        while len(self.events) <= seq and not self.closed:
            await self._news.wait()
        return self.events[seq:]

    async def until_over(self) -> None:
        """Waits until the run's end is committed, or this worker has let it go."""
        await self._over.wait()

    def close(self, cause: BaseException | None = None) -> None:
        self.closed, self._cause = True, cause
        self._announce()

    async def _commit_alone(self, statement: Statement, last: Event, patience: float) -> None:
        give_up = time.monotonic() + (_CALLERS_PATIENCE_SECONDS if self._opening else patience)
        while True:
            try:
                async with self._ledger.database.connection() as connection:
                    return await self._append(connection, statement, last)
            except Busy as busy:
                await self._wait_out_erasure(busy)
            except DatabaseUnavailable:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.2)

    async def _append(self, connection: Connection, statement: Statement, last: Event) -> None:
        try:
            await connection.execute(*statement)
        except UniqueViolation:
            # The row in the way may be our own, from a commit whose outcome we never heard.
            query = "SELECT record FROM events WHERE stream = %s AND seq = %s"
            if leaf_hash(await value(connection, query, (last.stream, last.seq)) or b"") != last.hash:
                raise Fenced from None

    async def _wait_out_erasure(self, busy: Busy) -> None:
        self.held_up = True
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._ledger.database.until_free(erasure_lock(self.run.started.corpus))
        except TimeoutError:
            raise busy from None
        finally:
            self.held_up = False

    def _erasure_check(self, staged: Sequence[Event]) -> Statement:
        shown = int_array({version_of(chunk.id) for event in staged for chunk in chunks_of(event)})
        parent = staged[0].run_started.fork.run
        return "SELECT check_not_erased(%s, %s::int[], %s)", (self.run.started.corpus, shown, parent)

    def _announce(self) -> None:
        if self.closed or self.run.end:
            self._over.set()
        self._news.set()
        self._news = asyncio.Event()
