"""Events as the tables and the archive hold them.

Other rooms may pass a `StoredEvent` on and call it, but never read its fields.
"""

from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import NamedTuple

from leafscar.ledger.archive import reading
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection, Database, int_array, rows
from leafscar.proof.merkle import leaf_hash
from leafscar.record import bundle
from leafscar.record.format import Broken, Salted, envelope, join
from leafscar.v1.events_pb2 import Event

Place = tuple[str, int]
"""An event's stream and seq."""

LAST_SEQ = 2**31 - 1
_ARCHIVED_AT_ONCE = 50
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

    def as_json(self) -> str:
        """The record, which has no text."""
        return self.record.decode()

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
    live = [StoredEvent(*row) for row in await rows(connection, query, (stream, after, limit))]
    if live and live[0].seq == after + 1:
        return live
    archived = await _archived(connection, [stream])
    older = [row for row in archived.get(stream, ()) if after < row.seq < (live[0].seq if live else LAST_SEQ)]
    return [*older, *live][:limit]


async def last_of(connection: Connection, stream: str) -> StoredEvent | None:
    for row in await rows(connection, f"{_SELECT} WHERE stream = %s ORDER BY seq DESC LIMIT 1", (stream,)):
        return StoredEvent(*row)
    return next(reversed((await _archived(connection, [stream])).get(stream, [])), None)


async def at(connection: Connection, places: Collection[Place]) -> dict[Place, StoredEvent]:
    """The events at these places. Places with no event are left out."""
    found = {
        row[:2]: StoredEvent(*row)
        for row in (await rows(connection, _AT, as_arrays(places)) if places else [])
    }
    if lacking := set(places).difference(found):
        archived = await _archived(connection, (stream for stream, _ in lacking))
        found |= {row[:2]: row for its in archived.values() for row in its if row[:2] in lacking}
    return found


async def hashes_at(connection: Connection, places: Collection[Place]) -> dict[Place, bytes]:
    """The hashes of the events at these places. It needs no file of the archive for a run's first event."""
    query = "SELECT run, leaf_at(first_position) FROM archived WHERE run = ANY (%s::text[])"
    firsts = [stream for stream, seq in places if seq == 1]
    found = {(run, 1): leaf for run, leaf in await rows(connection, query, (firsts,))}
    return found | {
        place: row.hash for place, row in (await at(connection, set(places).difference(found))).items()
    }


async def ends_of(database: Database, streams: Sequence[str]) -> AsyncGenerator[Ends]:
    """Yields each stream's first and last events, one stream at a time, because a run's first can take megabytes."""
    width, done = len(StoredEvent._fields), 0
    while done < len(streams):
        async with aclosing(database.each_row(_ENDS, (list(streams[done:]),))) as found:
            async for is_sealed, *both in found:
                first, last = (StoredEvent(*row) if row[0] else None for row in (both[:width], both[width:]))
                if not last:
                    break
                done += 1
                yield Ends(first, last, bool(is_sealed))
        if done < len(streams):
            async with database.connection() as connection:
                archived = await _archived(connection, some := streams[done : done + _ARCHIVED_AT_ONCE])
            for stream in [some[0], *takewhile(archived.__contains__, some[1:])]:
                done += 1
                yield (
                    Ends(its[0], its[-1], True) if (its := archived.get(stream)) else Ends(None, None, False)
                )


async def _archived(connection: Connection, streams: Iterable[str]) -> dict[str, list[StoredEvent]]:
    found = await reading.of_streams(connection, streams)
    return {stream: [StoredEvent(*row[1:]) for row in its] for stream, its in found.items()}


def as_arrays(places: Iterable[Place]) -> tuple[list[str], str]:
    """The two parameters of `unnest(%s::text[], %s::int[])`."""
    listed = list(places)
    return [stream for stream, _ in listed], int_array(seq for _, seq in listed)
