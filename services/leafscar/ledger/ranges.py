"""The ledger cut into batches, each of which can be checked apart from the others."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from leafscar.ledger import tree
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres.database import Connection, int_array, rows
from leafscar.ledger.scan import LAST_SEQ, PAGE, Stored
from leafscar.ledger.store import Row
from leafscar.record.format import Broken, NotYet

BATCH = 10_000

_GROUPED = "SELECT stream, min(seq), max(seq) FROM ({}) AS some_events GROUP BY stream ORDER BY stream"
_BY_KEY = _GROUPED.format(
    "SELECT stream, seq FROM events WHERE (stream, seq) > (%s, %s) AND seq <= %s ORDER BY stream, seq LIMIT %s"
)
_BY_POSITION = _GROUPED.format("SELECT stream, seq FROM log WHERE position >= %s AND position < %s")
_JOINED = """
    SELECT position, hash, e.*, salt, body FROM ({}) e
    LEFT JOIN LATERAL (SELECT salt, body FROM contents c WHERE (c.stream, c.seq) = (e.stream, e.seq) LIMIT 1) c ON true
    LEFT JOIN LATERAL (SELECT position, hash FROM log l WHERE (l.stream, l.seq) = (e.stream, e.seq) LIMIT 1) l ON true
"""
_EVENTS = "SELECT stream, seq, key_id, mac, record FROM events"
_WITHIN = _JOINED.format(
    f"""SELECT e.* FROM unnest(%s::text[] COLLATE "C", %s::int[], %s::int[]) AS s (name, first, last),
        LATERAL ({_EVENTS} WHERE stream = name AND seq BETWEEN first AND last ORDER BY seq OFFSET 0) e"""
)
_BEFORE = _JOINED.format(f"{_EVENTS} WHERE stream = %s AND seq < %s ORDER BY seq DESC LIMIT 1")
_LOGGED = """
    SELECT position, e.* FROM (SELECT * FROM log WHERE position >= %s AND position < %s) l,
    LATERAL (SELECT stream, seq, key_id, mac, record FROM events e WHERE (e.stream, e.seq) = (l.stream, l.seq)) e"""


class EventRange(NamedTuple):
    """Events of one stream."""

    stream: str
    first: int
    last: int

    def widened(self) -> "EventRange":
        """A run is checked whole, for each of its prompts follows from all that came before."""
        return EventRange(self.stream, 1, LAST_SEQ) if self.stream.startswith("runs/") else self


async def of_everything(connection: Connection, *, firsts: bool = False) -> AsyncIterator[list[EventRange]]:
    """Every event once, each stream in its order. With `firsts`, only the first of each stream."""
    stream, seq = "", 0
    while found := await rows(connection, _BY_KEY, (stream, seq, 1 if firsts else LAST_SEQ, BATCH)):
        batch = [EventRange(*row) if firsts else EventRange(*row).widened() for row in found]
        yield batch
        stream, _, seq = batch[-1]


async def of_positions(connection: Connection, span: range) -> AsyncIterator[list[EventRange]]:
    for start in span[::BATCH]:
        found = await rows(connection, _BY_POSITION, (start, min(start + BATCH, span.stop)))
        yield [EventRange(*row).widened() for row in found]


async def read(connection: Connection, batch: Sequence[EventRange]) -> AsyncIterator[list[Stored]]:
    """A page at a time. It needs a transaction."""
    bounds = [s.stream for s in batch], int_array(s.first for s in batch), int_array(s.last for s in batch)
    async with connection.cursor("stretches", binary=True) as cursor:
        await cursor.execute(_WITHIN, bounds)
        while page := await cursor.fetchmany(2 * PAGE):
            yield [Stored(row[0], row[1], Row._make(row[2:])) for row in page]


async def before(connection: Connection, row: Row) -> Stored | None:
    """The nearest earlier event of its stream."""
    found = await rows(connection, _BEFORE, (row.stream, row.seq)) if row.seq > 1 else []
    return next((Stored(position, leaf, Row(*rest)) for position, leaf, *rest in found), None)


async def positions_of(
    connection: Connection, keys: Keyring, since: datetime | None, until: datetime | None
) -> range:
    """The stretch of the log that holds a period. An event whose time cannot be trusted counts as within it."""
    size = await tree.size(connection)

    async def times(start: int, stop: int) -> dict[int, datetime | None]:
        found = await rows(connection, _LOGGED, (start, stop))
        return {position: _time_of(keys, Row._make((*row, None, None))) for position, *row in found}

    async def first_from(moment: datetime, *, if_unknown: bool) -> int:
        low, high = 0, size
        while low < high:
            time = (await times(middle := (low + high) // 2, middle + 1)).get(middle)
            low, high = (low, middle) if (time >= moment if time else if_unknown) else (middle + 1, high)
        return low

    start = await first_from(since, if_unknown=True) if since else 0
    stop = await first_from(until, if_unknown=False) if until else size
    # The log's order is nearly that of the times, and not quite.
    while since and (
        early := [at for at, t in (await times(start - PAGE, start)).items() if not t or t >= since]
    ):
        start = min(early)
    while until and (
        late := [at for at, t in (await times(stop, stop + PAGE)).items() if not t or t < until]
    ):
        stop = max(late) + 1
    return range(start, max(start, stop))


def _time_of(keys: Keyring, row: Row) -> datetime | None:
    try:
        return row.open(keys).time.ToDatetime(UTC)
    except (Broken, NotYet):
        return None
