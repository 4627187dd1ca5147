"""Reads of the whole ledger, a page at a time, so that memory does not grow with it."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import NamedTuple

from leafscar.ledger.database import Connection, execute_all, rows
from leafscar.ledger.store import ROW, Row
from leafscar.projections import audit, current
from leafscar.v1.events_pb2 import Event

PAGE = 500
_LAST_SEQ = 2**31 - 1

_IN_ORDER = """
    SELECT {order}, {leaf}, stream, seq,
           (SELECT record FROM events e WHERE (e.stream, e.seq) = (l.stream, l.seq) LIMIT 1)
    FROM {table} l WHERE {order} > %s ORDER BY {order} LIMIT %s"""
_SEALED = _IN_ORDER.format(table="log", order="position", leaf="hash")
_UNSEALED = _IN_ORDER.format(table="outbox", order="id", leaf="NULL")
_BY_STREAM = f"""
    SELECT position, hash, {ROW}
    FROM (SELECT * FROM events WHERE (stream, seq) > (%s, %s) AND seq BETWEEN %s AND %s
          ORDER BY stream, seq LIMIT %s) e
    LEFT JOIN LATERAL (SELECT salt, body FROM contents c WHERE (c.stream, c.seq) = (e.stream, e.seq) LIMIT 1) c ON true
    LEFT JOIN LATERAL (SELECT position, hash FROM log l WHERE (l.stream, l.seq) = (e.stream, e.seq) LIMIT 1) l ON true
    ORDER BY stream, seq"""


class Placed(NamedTuple):
    """An entry of the log, or of the outbox, which has no leaf."""

    position: int
    leaf: bytes
    stream: str
    seq: int
    record: bytes | None


class Stored(NamedTuple):
    """An event, and its entry in the log if it has one."""

    position: int | None
    leaf: bytes | None
    row: Row


async def in_order(connection: Connection, *, sealed: bool) -> AsyncIterator[list[Placed]]:
    """The log by position, or the outbox in the order in which it will be sealed."""
    last = -1
    while page := await rows(connection, _SEALED if sealed else _UNSEALED, (last, PAGE)):
        yield list(map(Placed._make, page))
        last = page[-1][0]


async def by_stream(
    connection: Connection, first_seq: int = 1, last_seq: int = _LAST_SEQ
) -> AsyncIterator[list[Stored]]:
    last = ("", 0)
    while page := await rows(connection, _BY_STREAM, (*last, first_seq, last_seq, PAGE)):
        yield [Stored(position, leaf, Row(*row)) for position, leaf, *row in page]
        last = page[-1][2:4]


async def replay(connection: Connection, read: Callable[[Row], Event | None]) -> int:
    """Applies each event that `read` gives to the read tables, and returns how many.

    It goes by each stream's order and not by the log's, which release 0.1.0 could get wrong. A stream's
    events need no more of another than its first, which makes the corpus or the run, so those come first.
    """
    replayed = 0
    for first_seq, last_seq in ((1, 1), (2, _LAST_SEQ)):
        async for page in by_stream(connection, first_seq, last_seq):
            events = [(event, each.position is not None) for each in page if (event := read(each.row))]
            await _project(connection, events)
            replayed += len(events)
    return replayed


async def _project(connection: Connection, events: Iterable[tuple[Event, bool]]) -> None:
    """Does what these events did when they were appended and, for those that were, sealed."""
    sealed = []
    for event, is_sealed in events:
        await execute_all(connection, current.changes(event))
        sealed += [event] * is_sealed
    await execute_all(connection, audit.changes(sealed))
