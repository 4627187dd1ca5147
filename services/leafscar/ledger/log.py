"""Reads the log, which gives each sealed event a position, and the outbox, where unsealed events wait."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from leafscar.ledger.postgres import Connection, rows, value
from leafscar.ledger.stored import Place, as_arrays
from leafscar.record.format import Broken

_PAGE = 2000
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
    return int(await value(connection, "SELECT coalesce(max(position) + 1, 0) FROM log"))


async def entries(connection: Connection, places: Iterable[Place], below: int) -> dict[Place, Entry]:
    """The log entries of the given events, for those at positions below `below`."""
    return {
        row[:2]: Entry(*row[2:]) for row in await rows(connection, _POSITIONS, (*as_arrays(places), below))
    }


async def place_at(connection: Connection, position: int) -> Place | None:
    found = await rows(connection, "SELECT stream, seq FROM log WHERE position = %s", (position,))
    return found[0] if found else None


async def leaves(connection: Connection, span: range) -> AsyncIterator[list[tuple[int, bytes]]]:
    """Pages of positions, each with its leaf."""
    query = f"SELECT position, hash FROM log WHERE position >= %s AND position < %s ORDER BY position LIMIT {_PAGE}"
    start = span.start
    while page := await rows(connection, query, (start, span.stop)):
        yield page
        start = page[-1][0] + 1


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
