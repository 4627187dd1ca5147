"""Reads the log, which gives each sealed event a position, and the outbox, where unsealed events wait."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from leafscar.ledger.archive import reading
from leafscar.ledger.postgres import Connection, int_array, rows, value
from leafscar.ledger.stored import Place, as_arrays
from leafscar.proof.merkle import HASH_SIZE, leaf_hash
from leafscar.record.format import Broken

_PAGE, _BLOCK = 2000, 16
_POSITIONS = """SELECT stream, seq, position, hash FROM unnest(%s::text[] COLLATE "C", %s::int[])
                AS wanted (stream, seq) JOIN log USING (stream, seq) WHERE position < %s"""
_BACKLOG = """SELECT count(*) OVER (), extract(epoch FROM now() - queued)::float8, stream, seq
              FROM outbox ORDER BY id LIMIT 1"""
_DELETED = """
    (SELECT stream, seq, 'the event was deleted' FROM {} AS entries
     WHERE NOT EXISTS (SELECT FROM events e WHERE (e.stream, e.seq) = (entries.stream, entries.seq)) LIMIT 1000)"""
_ENTRIES = "(SELECT stream, seq FROM log UNION ALL SELECT stream, seq FROM outbox)"
_DELETED_WITHIN = _DELETED.format("(SELECT stream, seq FROM log WHERE position >= %s AND position < %s)")

_CUT_SHORT = """
    SELECT NOT EXISTS (SELECT FROM events WHERE stream = %(stream)s AND seq > %(seq)s)
    AND (EXISTS (SELECT FROM log WHERE stream = %(stream)s AND seq > %(seq)s)
         OR EXISTS (SELECT FROM runs WHERE name = %(stream)s AND state <> 'running'))"""
_STRAYS = f"""
    (SELECT stream, seq, 'there is content, but its event is missing' FROM contents c
     WHERE NOT EXISTS (SELECT FROM events e WHERE (e.stream, e.seq) = (c.stream, c.seq)) LIMIT 1000)
    UNION ALL
    (SELECT stream, seq, 'the event is neither in the log nor waiting for it' FROM events e
     WHERE NOT EXISTS (SELECT FROM log l WHERE (l.stream, l.seq) = (e.stream, e.seq))
     AND NOT EXISTS (SELECT FROM outbox o WHERE (o.stream, o.seq) = (e.stream, e.seq)) LIMIT 1000)
    UNION ALL
    (SELECT stream, seq, 'the event is in the log, or waits for it, a second time' FROM {_ENTRIES} AS entries
     GROUP BY stream, seq HAVING count(*) > 1 LIMIT 1000)"""


class Entry(NamedTuple):
    position: int
    leaf: bytes


class Backlog(NamedTuple):
    """How many events wait to be sealed, and the one that has waited longest."""

    events: int = 0
    seconds: float = 0
    stream: str = ""
    seq: int = 0


async def size(connection: Connection) -> int:
    return int(await value(connection, "SELECT log_size()"))


async def entries(connection: Connection, places: Iterable[Place], below: int) -> dict[Place, Entry]:
    """The log entries of the given events, for those at positions below `below`."""
    wanted = set(places)
    found = {
        row[:2]: Entry(*row[2:]) for row in await rows(connection, _POSITIONS, (*as_arrays(wanted), below))
    }
    archived = await reading.of_streams(connection, (stream for stream, _ in wanted.difference(found)))
    return found | {
        row[1:3]: Entry(row.position, leaf_hash(row.record))
        for its in archived.values()
        for row in its
        if row[1:3] in wanted and row.position < below
    }


async def place_at(connection: Connection, position: int) -> Place | None:
    """Of the nearest event up to that position that is not in the archive."""
    query = "SELECT stream, seq FROM log WHERE position <= %s ORDER BY position DESC LIMIT 1"
    return next(iter(await rows(connection, query, (position,))), None)


async def leaves(connection: Connection, span: range) -> AsyncIterator[list[tuple[int, bytes]]]:
    """Pages of positions, each with its leaf."""
    query = "SELECT position, hash FROM log WHERE position >= %s AND position < %s"
    for start in range(span.start, min(span.stop, await size(connection)), _PAGE):
        page = range(start, min(start + _PAGE, span.stop))
        live: dict[int, bytes] = dict(await rows(connection, query, (page.start, page.stop)))
        yield sorted(((await kept_leaves(connection, page) if len(live) < len(page) else {}) | live).items())


async def kept_leaves(connection: Connection, positions: Iterable[int]) -> dict[int, bytes]:
    """The leaves that Postgres keeps of archived events, and of their neighbours."""
    wanted, query = set(positions), "SELECT block, hashes FROM leaves WHERE block = ANY (%s::bigint[])"
    return {
        position: hashes[at : at + HASH_SIZE]
        for block, hashes in await rows(connection, query, (int_array({each // _BLOCK for each in wanted}),))
        for position, at in enumerate(range(0, len(hashes), HASH_SIZE), block * _BLOCK)
        if position in wanted
    }


async def unaccounted(connection: Connection) -> int:
    """How many positions have a kept leaf, and an event neither in Postgres nor in a segment."""
    query = """SELECT log_size() - (SELECT count(*) FROM log) - (SELECT coalesce(sum(events), 0) FROM segments)
               WHERE EXISTS (SELECT FROM leaves)"""
    return int(await value(connection, query) or 0)


async def backlog(connection: Connection) -> Backlog:
    return next(map(Backlog._make, await rows(connection, _BACKLOG)), Backlog())


async def deleted(connection: Connection, span: range | None = None) -> list[Broken]:
    """The entries whose events are missing, within `span` or else in the whole log and the outbox."""
    query = (_DELETED.format(_ENTRIES), ()) if span is None else (_DELETED_WITHIN, (span.start, span.stop))
    return [Broken(*row) for row in await rows(connection, *query)]


async def strays(connection: Connection) -> list[Broken]:
    """The contents that have no event, and the events that have no entry, or two."""
    return [Broken(*row) for row in await rows(connection, _STRAYS)]


async def check_ends_at(connection: Connection, stream: str, seq: int) -> None:
    """Raises if a stream seems to end at `seq` only because its later events were deleted.

    A chain cannot show that, but the log can, and so can a run's state. One statement sees one snapshot, so an event
    that was appended since the caller's read raises no alarm.
    """
    if await value(connection, _CUT_SHORT, {"stream": stream, "seq": seq}):
        raise Broken(stream, seq + 1, "the event was deleted")
