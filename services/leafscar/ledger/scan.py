"""Reads of the whole ledger, a page at a time, so that memory does not grow with it."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import (
    FromClause,
    Integer,
    Text,
    bindparam,
    null,
    select,
    true,
    tuple_,
)

from leafscar.ledger import tables
from leafscar.ledger.postgres.database import Connection, Statement, execute_all, rows
from leafscar.ledger.postgres.statements import ONE, Template
from leafscar.ledger.projections import audit, current
from leafscar.ledger.store import Row
from leafscar.ledger.tables import at, contents, log, outbox
from leafscar.v1.events_pb2 import Event

PAGE = 500
LAST_SEQ = 2**31 - 1


def _look_up(table: FromClause, event: FromClause) -> FromClause:
    return select(table).where(at(table, event.c.stream, event.c.seq)).limit(ONE).lateral()


@cache
def _page_in_order(sealed: bool, with_content: bool) -> Template:
    order, leaf = (log.c.position, log.c.hash) if sealed else (outbox.c.id, null())
    entry = order.table
    event, content = _look_up(tables.events, entry), _look_up(contents, entry)
    salted = (content.c.salt, content.c.body) if with_content else (null(), null())
    joined = entry.outerjoin(event, true())
    return Template(
        select(order, leaf, entry.c.stream, entry.c.seq, event.c.key_id, event.c.mac, event.c.record, *salted)
        .select_from(joined.outerjoin(content, true()) if with_content else joined)
        .where(order > bindparam("after"))
        .order_by(order)
        .limit(bindparam("size"))
    )


def _page_by_stream() -> Template:
    key = tables.events.c.stream, tables.events.c.seq
    page = (
        select(tables.events)
        .where(tuple_(*key) > tuple_(bindparam("stream", type_=Text), bindparam("seq", type_=Integer)))
        .where(tables.events.c.seq.between(bindparam("first_seq"), bindparam("last_seq")))
        .order_by(*key)
        .limit(bindparam("size"))
        .subquery()
    )
    content, entry = _look_up(contents, page), _look_up(log, page)
    return Template(
        select(entry.c.position, entry.c.hash, page, content.c.salt, content.c.body)
        .select_from(page.outerjoin(content, true()).outerjoin(entry, true()))
        .order_by(page.c.stream, page.c.seq)
    )


_by_stream = _page_by_stream()


class Placed(NamedTuple):
    """An entry of the log, or of the outbox, which has no leaf."""

    position: int
    leaf: bytes
    stream: str
    seq: int
    row: Row | None


class Stored(NamedTuple):
    """An event, and its entry in the log if it has one."""

    position: int | None
    leaf: bytes | None
    row: Row


async def in_order(
    connection: Connection, *, sealed: bool, with_content: bool = True
) -> AsyncIterator[list[Placed]]:
    """The log by position, or the outbox in the order in which it will be sealed."""
    query, last = _page_in_order(sealed, with_content), -1
    while page := await rows(connection, *query(after=last, size=PAGE)):
        yield [Placed(r[0], r[1], r[2], r[3], None if r[6] is None else Row(*r[2:])) for r in page]
        last = page[-1][0]


async def by_stream(
    connection: Connection, first_seq: int = 1, last_seq: int = LAST_SEQ
) -> AsyncIterator[list[Stored]]:
    query, stream, seq = partial(_by_stream, first_seq=first_seq, last_seq=last_seq, size=PAGE), "", 0
    while page := await rows(connection, *query(stream=stream, seq=seq)):
        yield [Stored(position, leaf, Row(*row)) for position, leaf, *row in page]
        stream, seq = page[-1][2:4]


async def replay(connection: Connection, read: Callable[[Row], Event | None]) -> int:
    """Applies each event that `read` gives to the read tables, and returns how many.

    It goes by each stream's order and not by the log's, which release 0.1.0 could get wrong. A stream's
    events need no more of another than its first, which makes the corpus or the run, so those come first.
    """
    replayed = 0
    for first_seq, last_seq in ((1, 1), (2, LAST_SEQ)):
        async for page in by_stream(connection, first_seq, last_seq):
            events = [(event, each.position is not None) for each in page if (event := read(each.row))]
            await execute_all(connection, projected_each(events))
            replayed += len(events)
    return replayed


def projected_each(events: Sequence[tuple[Event, bool]]) -> list[Statement]:
    """`projected`, for events that each come with whether they were sealed."""
    alike = groupby(events, key=itemgetter(1))
    return [each for sealed, some in alike for each in projected([event for event, _ in some], sealed=sealed)]


def projected(events: Sequence[Event], *, sealed: bool) -> list[Statement]:
    """What these events did to the read tables when they were appended and, if they were, sealed."""
    statements: list[Statement] = [*current.changes_of_all(events)]
    return [*statements, *(audit.changes(events) if sealed else ())]
