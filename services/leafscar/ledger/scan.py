"""Reads the whole ledger in batches that can be checked independently, a page at a time, in constant memory."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from leafscar.errors import LedgerBroken
from leafscar.ledger import log
from leafscar.ledger.archive import reading
from leafscar.ledger.archive.reading import Segment
from leafscar.ledger.checkpoints.stores import in_store_thread
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection, Database, Statement, execute_all, int_array, rows
from leafscar.ledger.projections import audit, current
from leafscar.ledger.stored import LAST_SEQ, StoredEvent
from leafscar.operations.turns import in_thread
from leafscar.record.format import Broken, NotYet
from leafscar.v1.events_pb2 import Event

BATCH, PAGE = 10_000, 500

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

_TEXTS_OF_VERSIONS = """SELECT version, chunk, body FROM passages WHERE version = ANY (%s::int[])
                        AND (version, chunk) > (%s, %s) ORDER BY version, chunk LIMIT 500"""
_TEXTS_OF_STREAMS = """SELECT stream, seq, body FROM unnest(%s::text[] COLLATE "C") AS wanted (stream)
                       JOIN contents USING (stream) WHERE (stream, seq) > (%s, %s) ORDER BY stream, seq LIMIT 200"""
_WITH_LATER_TEXT = """SELECT run FROM contents JOIN archived ON run = run_of(stream) COLLATE "C"
                      WHERE starts_with(stream, 'answers/') OR starts_with(stream, 'feedback/')"""
_SEGMENTS_OF = """SELECT number, day, size FROM segments JOIN (
    SELECT segment, count(*) AS size FROM archived JOIN runs ON name = run WHERE is_governed_by(runs, %s) GROUP BY 1
    ) its ON segment = number ORDER BY number"""
_FORGET_PROGRESS = "DELETE FROM progress USING archived WHERE archived.run = progress.run"

Texts = list[tuple[Any, int, dict[str, Any]]]
"""Each is a version and a chunk, or a stream and a seq, and then the fields that are stored there."""


class Scanned(NamedTuple):
    """An event, and its entry in the log if it has one."""

    position: int | None
    leaf: bytes | None
    row: StoredEvent


class EventRange(NamedTuple):
    """A range of one stream's events."""

    stream: str
    first: int
    last: int

    def widened(self) -> "EventRange":
        """Widens a run's range to the whole run, because each prompt depends on all earlier events."""
        return EventRange(self.stream, 1, LAST_SEQ) if self.stream.startswith("runs/") else self


Batch = Sequence[EventRange] | Segment


async def of_everything(
    connection: Connection, *, firsts: bool = False, archived: bool = True
) -> AsyncIterator[Batch]:
    """Every event once, each stream in its order. With `firsts`, at least the first of each stream."""
    for segment in await reading.segments(connection) if archived else ():
        yield segment
    stream, seq = "", 0
    while found := await rows(connection, _BY_KEY, (stream, seq, 1 if firsts else LAST_SEQ, BATCH)):
        batch = [EventRange(*row) if firsts else EventRange(*row).widened() for row in found]
        yield batch
        stream, _, seq = batch[-1]


async def of_positions(connection: Connection, span: range, *, is_a_stride: bool) -> AsyncIterator[Batch]:
    """A segment is read whole. Of the strides of a walk through the log, only one reads it."""
    for segment in await reading.segments(connection, span):
        if not is_a_stride or segment.first_position in span:
            yield segment
    for start in span[::BATCH]:
        found = await rows(connection, _BY_POSITION, (start, min(start + BATCH, span.stop)))
        yield [EventRange(*row).widened() for row in found]


async def read(connection: Connection, batch: Batch) -> AsyncIterator[list[Scanned]]:
    """Reads a batch a page at a time. Needs a transaction."""
    if isinstance(batch, Segment):
        found = await reading.of_segment(connection, batch)
        if len(found) != batch.events:
            raise Broken(
                reading.STREAM, batch.seq, f"its files have {len(found):,} of its {batch.events:,} events"
            )
        for some in (found[at : at + 2 * PAGE] for at in range(0, len(found), 2 * PAGE)):
            leaves = await log.kept_leaves(connection, (row.position for row in some))
            yield [
                Scanned(row.position, leaves.get(row.position, b""), StoredEvent(*row[1:])) for row in some
            ]
        return
    bounds = [s.stream for s in batch], int_array(s.first for s in batch), int_array(s.last for s in batch)
    async with connection.cursor("scan", binary=True) as cursor:
        await cursor.execute(_WITHIN, bounds)
        while page := await cursor.fetchmany(2 * PAGE):
            yield [Scanned(row[0], row[1], StoredEvent._make(row[2:])) for row in page]


async def before(connection: Connection, row: StoredEvent) -> Scanned | None:
    """The nearest earlier event of its stream."""
    found = await rows(connection, _BEFORE, (row.stream, row.seq)) if row.seq > 1 else []
    if row.seq > 1 and not found:
        archived = (await reading.of_streams(connection, [row.stream])).get(row.stream, [])
        found = [(each.position, None, *each[1:]) for each in archived if each.seq < row.seq][-1:]
    return next((Scanned(position, leaf, StoredEvent(*rest)) for position, leaf, *rest in found), None)


async def logged(connection: Connection, span: range) -> AsyncIterator[list[tuple[int, StoredEvent]]]:
    """Pages of the events at these positions, in order and with no text. The last two segments are kept."""
    read: dict[Segment, dict[int, StoredEvent]] = {}
    for start in span[::PAGE]:
        page = range(start, min(start + PAGE, span.stop))
        found = {
            at: StoredEvent(*row) for at, *row in await rows(connection, _LOGGED, (page.start, page.stop))
        }
        for segment in sorted(await reading.segments(connection, page), key=lambda each: each not in read):
            if len(found) < len(page):
                if segment not in read:
                    its = await reading.of_segment(connection, segment, with_text=False)
                    read = {
                        **dict([*read.items()][-1:]),
                        segment: {r.position: StoredEvent(*r[1:]) for r in its},
                    }
                found |= {at: read[segment][at] for at in page if at in read[segment]}
        if lacking := set(page).difference(found):
            raise LedgerBroken(
                f"The event at log position {min(lacking)} is missing. Run `leafscar audit verify`."
            )
        yield sorted(found.items())


def passage_texts(database: Database, versions: Iterable[int]) -> AsyncIterator[Texts]:
    """For a search of all that is stored. Nothing is verified, so that tampering can hide nothing from it."""
    return _texts(database, _TEXTS_OF_VERSIONS, int_array(versions), least=0)


async def content_texts(database: Database, streams: Sequence[str]) -> AsyncIterator[Texts]:
    async for page in _texts(database, _TEXTS_OF_STREAMS, list(streams), least=""):
        yield page
    async with database.connection() as connection:
        archived = await reading.of_streams(connection, streams)
    bodies = (
        (row.stream, row.seq, orjson.loads(row.body)) for its in archived.values() for row in its if row.body
    )
    yield await in_thread(list, bodies)


async def archived_runs(
    database: Database, corpus: str, pattern: str, may_hold: Callable[[str], bool]
) -> AsyncIterator[tuple[int, set[str]]]:
    """For each segment of a corpus, how many runs it has, and those that may hold a text. First, those with later text.

    A stored text must match `pattern`, which is RE2 and is tried on a whole column at once, and then pass `may_hold`.
    """
    async with database.connection() as connection:
        if not (segments := await rows(connection, _SEGMENTS_OF, (corpus,))):
            return
        late, archive = await rows(connection, _WITH_LATER_TEXT), reading.archive_of(connection)
    yield 0, {run for (run,) in late}
    for number, day, size in segments:
        yield size, await in_store_thread(archive.runs_that_may_hold, Segment(number, day), pattern, may_hold)


async def replay(connection: Connection, keys: Keyring) -> int:
    """Applies every event to the read tables, and returns how many there are.

    It goes by each stream's order and not by the log's, which release 0.1.0 could get wrong. A stream's
    events need no more of another than its first, which makes the corpus or the run, so those come first.
    """
    replayed = 0
    for firsts in (True, False):
        async for batch in of_everything(connection, firsts=firsts):
            async for page in read(connection, batch):
                wanted = [each for each in page if firsts == (each.row.seq == 1)]
                for _, leaf, row in wanted if isinstance(batch, Segment) else ():
                    if leaf != row.hash:
                        raise Broken(row.stream, row.seq, "the log holds another hash for it")
                await execute_all(
                    connection, projected([(row.open(keys), at is not None) for at, _, row in wanted])
                )
                replayed += len(wanted)
    await forget_archived_progress(connection)
    return replayed


async def forget_archived_progress(connection: Connection) -> None:
    """An archived run's counts come from its events."""
    await connection.execute(_FORGET_PROGRESS)


def projected(events: Sequence[tuple[Event, bool]]) -> list[Statement]:
    """What these events did to the read tables. Each comes with whether it was sealed."""
    statements: list[Statement] = []
    for is_sealed, group in groupby(events, key=itemgetter(1)):
        some = [event for event, _ in group]
        statements += [*current.changes_of_all(some), *(audit.changes(some) if is_sealed else ())]
    return statements


async def positions_of(
    connection: Connection, keys: Keyring, since: datetime | None, until: datetime | None
) -> range:
    """The log positions that cover a period. An event whose time cannot be trusted counts as within the period."""
    size = await log.size(connection)

    async def times(start: int, stop: int) -> dict[int, datetime | None]:
        found = await rows(connection, _LOGGED, (start, stop))
        return {position: _time_of(keys, StoredEvent(*row)) for position, *row in found}

    async def first_from(moment: datetime, *, if_unknown: bool) -> int:
        low, high = 0, size
        while low < high:
            time = (await times(middle := (low + high) // 2, middle + 1)).get(middle)
            low, high = (low, middle) if (time >= moment if time else if_unknown) else (middle + 1, high)
        return low

    start = await first_from(since, if_unknown=True) if since else 0
    stop = await first_from(until, if_unknown=False) if until else size
    # The log is only roughly in time order, so widen the range to include stragglers.
    while since and (
        early := [at for at, t in (await times(start - PAGE, start)).items() if not t or t >= since]
    ):
        start = min(early)
    while until and (
        late := [at for at, t in (await times(stop, stop + PAGE)).items() if not t or t < until]
    ):
        stop = max(late) + 1
    return range(start, max(start, stop))


def _time_of(keys: Keyring, row: StoredEvent) -> datetime | None:
    try:
        return row.open(keys).time.ToDatetime(UTC)
    except (Broken, NotYet):
        return None


async def _texts(database: Database, query: str, owners: object, least: object) -> AsyncIterator[Texts]:
    after = least, -1
    while page := await database.rows(query.encode(), (owners, *after)):
        yield await in_thread(list, ((owner, at, orjson.loads(body)) for owner, at, body in page))
        after = page[-1][:2]
