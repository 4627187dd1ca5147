"""The ledger as commands and queries use it. Every event and passage is verified as it is read."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from leafscar.errors import IdReused, NotFound
from leafscar.harness.fold import ENDINGS
from leafscar.ledger import log, passages, stored
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection, Database, lock, rows
from leafscar.ledger.writer import Author, Writer
from leafscar.record.format import Broken, check_link, inherited
from leafscar.v1.events_pb2 import Event, Request


@dataclass(frozen=True)
class Ledger:
    database: Database
    keys: Keyring

    async def writer(self, connection: Connection, stream: str, author: Author) -> Writer:
        """Locks a stream with many writers until the transaction ends. If the wait could be long, begin the transaction
        with that lock."""
        await lock(connection, stream)
        if last := await stored.last_of(connection, stream):
            return Writer(self.keys, stream, author, last.seq, last.hash)
        return Writer(self.keys, stream, author)

    async def write(self, connection: Connection, stream: str, author: Author, *events: Event) -> None:
        """Appends within the caller's transaction."""
        writer = await self.writer(connection, stream, author)
        for event in events:
            writer.add(event)
        await writer.flush(connection)

    async def append(
        self, stream: str, author: Author, decide: Event | Callable[[Connection], Awaitable[Event]]
    ) -> Event:
        """Appends one event, decided while its stream is locked. A repeated request gets the original event."""
        async with self.database.transaction(stream) as connection:
            if earlier := await self.repeated(connection, author):
                return earlier
            event = decide if isinstance(decide, Event) else await decide(connection)
            await self.write(connection, stream, author, requested(event, author))
            return event

    async def repeated(self, connection: Connection, author: Author) -> Event | None:
        """The event that this request id has already produced. Duplicate requests wait until the transaction ends."""
        if author.request is None:
            return None
        await lock(connection, f"request {author.request.key}")
        query = "SELECT stream, seq FROM requests WHERE key = %s"
        for stream, seq in await rows(connection, query, (author.request.key,)):
            event = await self.event(connection, stream, seq)
            check_same(event.request, author.request)
            return event
        return None

    async def events(
        self, connection: Connection, stream: str, *, after: int = 0, limit: int = stored.LAST_SEQ
    ) -> list[Event]:
        """A stream's events, with their passages."""
        events = [
            row.open(self.keys)
            for row in await stored.of_stream(connection, stream, after=after, limit=limit)
        ]
        for before, event in zip([None, *events], events, strict=False):
            if before or not after:
                check_link(event, before)
        has_ended = bool(events) and events[-1].WhichOneof("fact") in ENDINGS
        if len(events) < limit and (events or not after) and not has_ended:
            await log.check_ends_at(connection, stream, after + len(events))
        await passages.attach_to(connection, events)
        return events

    async def event(self, connection: Connection, stream: str, seq: int) -> Event:
        for event in await self.events(connection, stream, after=seq - 1, limit=1):
            return event
        raise Broken(stream, seq, "the event is missing")

    async def history(self, connection: Connection, run: str) -> list[Event]:
        """What the fold needs: the events that a run inherits by forking, then its own."""
        if not (events := await self.events(connection, run)):
            raise NotFound(f"There is no run {run}.")
        fork = events[0].run_started.fork
        return inherited(events[0], await self.history(connection, fork.run)) + events if fork.run else events

    async def read_history(self, run: str) -> list[Event]:
        async with self.database.connection() as connection:
            return await self.history(connection, run)


def requested(event: Event, author: Author) -> Event:
    """Marks the event that stands for a command, so that its request id finds it again."""
    if author.request:
        event.request.CopyFrom(author.request)
    return event


def check_same(first: Request, again: Request) -> None:
    if first.payload_key != again.payload_key:
        raise IdReused("This id was used before, for a different request. Give a new request a new id.")
