"""The ledger as commands and queries use it. Whatever is read is checked first."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.errors import IdReused, NotFound
from leafscar.ledger.keys import Keyring
from leafscar.ledger.passages import passages
from leafscar.ledger.postgres.database import Connection, Database, lock, rows
from leafscar.ledger.writer import Author, Writer
from leafscar.proof.merkle import leaf_hash
from leafscar.record.format import Broken, Salted, attach, check_link, chunks_of, inherited, join
from leafscar.v1.events_pb2 import Event, Request

_EVERYTHING = 2**31 - 1


class Row(NamedTuple):
    """An event as it is stored."""

    stream: str
    seq: int
    key_id: int
    mac: bytes
    record: bytes
    salt: bytes | None
    body: bytes | None

    @property
    def content(self) -> Salted | None:
        return None if self.salt is None or self.body is None else Salted(self.salt, self.body)

    def open(self, keys: Keyring) -> Event:
        if not keys.authentic(self.key_id, leaf := leaf_hash(self.record), self.mac):
            cause = "its MAC does not match"
            if keys.lacks(self.key_id):
                cause = f"it names key {self.key_id}, which this replica's key file still lacks"
            raise Broken(self.stream, self.seq, f"the record was edited or forged: {cause}")
        return join(self.stream, self.seq, self.record, self.content, leaf)


ROW = "stream, seq, key_id, mac, record, salt, body"
"""The columns of a `Row`, from `events LEFT JOIN contents USING (stream, seq)`."""


@dataclass(frozen=True)
class Ledger:
    database: Database
    keys: Keyring

    async def writer(self, connection: Connection, stream: str, author: Author) -> Writer:
        """Locks a stream that many write to, until the transaction ends. Where the wait could be long,
        begin the transaction with that lock."""
        await lock(connection, stream)
        query = "SELECT seq, record FROM events WHERE stream = %s ORDER BY seq DESC LIMIT 1"
        for seq, record in await rows(connection, query, (stream,)):
            return Writer(self.keys, stream, author, seq, leaf_hash(record))
        return Writer(self.keys, stream, author)

    async def record(
        self, stream: str, author: Author, decide: Event | Callable[[Connection], Awaitable[Event]]
    ) -> Event:
        """A command of one event, decided with its stream locked. A repeat gets the first one's event."""
        async with self.database.transaction(stream) as connection:
            if earlier := await self.repeated(connection, author):
                return earlier
            writer = await self.writer(connection, stream, author)
            event = decide if isinstance(decide, Event) else await decide(connection)
            writer.add(requested(event, author))
            await writer.flush(connection)
            return event

    async def repeated(self, connection: Connection, author: Author) -> Event | None:
        """The event that this request id has led to already. Its twins wait until the transaction ends."""
        if author.request is None:
            return None
        await lock(connection, f"request {author.request.key}")
        query = "SELECT stream, seq FROM requests WHERE key = %s"
        for stream, seq in await rows(connection, query, (author.request.key,)):
            [event] = await self.events(connection, stream, after=seq - 1, limit=1)
            check_same(event.request, author.request)
            return event
        return None

    async def events(
        self, connection: Connection, stream: str, *, after: int = 0, limit: int = _EVERYTHING
    ) -> list[Event]:
        """A stream's events, with their passages."""
        events = [row.open(self.keys) for row in await stored(connection, stream, after=after, limit=limit)]
        for before, event in zip([None, *events], events, strict=False):
            if before or not after:
                check_link(event, before)
        found = await passages(connection, {chunk.id for event in events for chunk in chunks_of(event)})
        for event in events:
            attach(event, found)
        return events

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


async def stored(
    connection: Connection, stream: str, *, after: int = 0, limit: int = _EVERYTHING
) -> list[Row]:
    query = f"""SELECT {ROW} FROM events LEFT JOIN contents USING (stream, seq)
                WHERE stream = %s AND seq > %s ORDER BY seq LIMIT %s"""
    return [Row(*row) for row in await rows(connection, query, (stream, after, limit))]
