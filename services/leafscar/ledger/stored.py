"""Events as the tables hold them. Other rooms may pass a `StoredEvent` on and call it, but never read its fields."""

from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from contextlib import aclosing
from typing import NamedTuple

from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection, Database, int_array, rows
from leafscar.proof.merkle import leaf_hash
from leafscar.record import bundle
from leafscar.record.format import Broken, Salted, envelope, join
from leafscar.v1.events_pb2 import Event

Place = tuple[str, int]
"""An event's stream and seq."""

LAST_SEQ = 2**31 - 1
_SELECT = (
    "SELECT stream, seq, key_id, mac, record, salt, body FROM events LEFT JOIN contents USING (stream, seq)"
)
_AT = f"""SELECT e.* FROM unnest(%s::text[] COLLATE "C", %s::int[]) AS wanted (name, number),
          LATERAL ({_SELECT} WHERE (stream, seq) = (name, number) LIMIT 1) e"""
_ENDS = f"""
    SELECT (SELECT true FROM log WHERE (stream, seq) = (name, last.seq)), first.*, last.*
    FROM unnest(%s::text[] COLLATE "C") WITH ORDINALITY AS wanted (name, n)
    LEFT JOIN LATERAL ({_SELECT} WHERE (stream, seq) = (name, 1) LIMIT 1) first ON true
    LEFT JOIN LATERAL ({_SELECT} WHERE stream = name ORDER BY seq DESC LIMIT 1) last ON true ORDER BY n"""


class StoredEvent(NamedTuple):
    stream: str
    seq: int
    key_id: int
    mac: bytes
    record: bytes
    salt: bytes | None = None
    body: bytes | None = None

    @property
    def hash(self) -> bytes:
        return leaf_hash(self.record)

    @property
    def content(self) -> Salted | None:
        return None if self.salt is None or self.body is None else Salted(self.salt, self.body)

    def open(self, keys: Keyring) -> Event:
        """The event, if it is authentic and this release understands all of it."""
        if not keys.authentic(self.key_id, leaf := self.hash, self.mac):
            cause = "its MAC does not match"
            if keys.lacks(self.key_id):
                cause = f"it names key {self.key_id}, which this replica's key file still lacks"
            raise Broken(self.stream, self.seq, f"the record was edited or forged: {cause}")
        return join(self.stream, self.seq, self.record, self.content, leaf)

    def envelope(self) -> Event:
        """The part of the event that any release can read. The MAC is not checked."""
        return envelope(self.stream, self.seq, self.record, self.content)

    def without_content(self) -> "StoredEvent":
        return self._replace(salt=None, body=None)

    def bundle_line(self, position: int, proof: Sequence[bytes]) -> bytes:
        return bundle.event_line(self.record, self.content, position, proof)


class Ends(NamedTuple):
    """A stream's first and last events. Either is None if it is missing."""

    first: StoredEvent | None
    last: StoredEvent | None
    is_sealed: bool


async def of_stream(
    connection: Connection, stream: str, *, after: int = 0, limit: int = LAST_SEQ
) -> list[StoredEvent]:
    query = f"{_SELECT} WHERE stream = %s AND seq > %s ORDER BY seq LIMIT %s"
    return [StoredEvent(*row) for row in await rows(connection, query, (stream, after, limit))]


async def last_of(connection: Connection, stream: str, *, before: int = LAST_SEQ) -> StoredEvent | None:
    query = f"{_SELECT} WHERE stream = %s AND seq < %s ORDER BY seq DESC LIMIT 1"
    return next((StoredEvent(*row) for row in await rows(connection, query, (stream, before))), None)


async def at(connection: Connection, places: Collection[Place]) -> dict[Place, StoredEvent]:
    """The events at these places. Places with no event are left out."""
    found = await rows(connection, _AT, as_arrays(places)) if places else []
    return {row[:2]: StoredEvent(*row) for row in found}


async def ends_of(database: Database, streams: Sequence[str]) -> AsyncGenerator[Ends]:
    """Yields each stream's first and last events, one stream at a time, because a run's first can take megabytes."""
    width = len(StoredEvent._fields)
    async with aclosing(database.each_row(_ENDS, (list(streams),))) as found:
        async for is_sealed, *both in found:
            first, last = (StoredEvent(*row) if row[0] else None for row in (both[:width], both[width:]))
            yield Ends(first, last, bool(is_sealed))


def as_arrays(places: Iterable[Place]) -> tuple[list[str], str]:
    """The two parameters of `unnest(%s::text[], %s::int[])`."""
    listed = list(places)
    return [stream for stream, _ in listed], int_array(seq for _, seq in listed)
