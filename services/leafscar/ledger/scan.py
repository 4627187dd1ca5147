"""Reads of the whole ledger, a page at a time, so that memory does not grow with it."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from leafscar.ledger.database import Connection, Statement, rows
from leafscar.ledger.store import Row
from leafscar.projections import audit, current
from leafscar.v1.events_pb2 import Event

PAGE = 500

_IN_ORDER = """
    SELECT {order}, {leaf}, l.stream, l.seq, key_id, mac, record, salt, body
    FROM (SELECT * FROM {table} WHERE {order} > %s ORDER BY {order} LIMIT %s) l
    LEFT JOIN LATERAL (SELECT key_id, mac, record, salt, body FROM events e LEFT JOIN contents USING (stream, seq)
                       WHERE (e.stream, e.seq) = (l.stream, l.seq) LIMIT 1) e ON true
    ORDER BY {order}"""
_SEALED = _IN_ORDER.format(table="log", order="position", leaf="hash")
_UNSEALED = _IN_ORDER.format(table="outbox", order="id", leaf="NULL")


class Placed(NamedTuple):
    """An entry of the log, or of the outbox, which has no leaf."""

    position: int
    leaf: bytes
    stream: str
    seq: int
    row: Row | None


async def in_order(connection: Connection, *, sealed: bool) -> AsyncIterator[list[Placed]]:
    """The log by position, or the outbox in the order in which it will be sealed."""
    last = -1
    while page := await rows(connection, _SEALED if sealed else _UNSEALED, (last, PAGE)):
        yield [Placed(r[0], r[1], r[2], r[3], Row(*r[2:]) if r[6] is not None else None) for r in page]
        last = page[-1][0]


def projected(events: Sequence[Event], *, sealed: bool) -> list[Statement]:
    """What these events did to the read tables when they were appended and, if they were, sealed."""
    statements: list[Statement] = [change for event in events for change in current.changes(event)]
    return [*statements, *(audit.changes(events) if sealed else ())]
