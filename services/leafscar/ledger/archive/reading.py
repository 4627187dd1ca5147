"""Reads archived events as Postgres would give them, with no text that has been erased."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

from leafscar.errors import FailedPrecondition
from leafscar.ledger.postgres import Connection, Database, lock, rows
from leafscar.record.format import Broken, envelope, is_opening
from leafscar.v1.events_pb2 import Event

if TYPE_CHECKING:
    from leafscar.ledger.archive.files import Archive

STREAM = "archive"
KINDS = "runs", "answers", "feedback"
"""Of a run's streams."""

_IDLE_SECONDS = 300
_SEGMENT = "number, day, seq, events, first_position, last_position"
# `public.`, because a verification hides `runs` behind a table that it is still filling.
_WHERE = """SELECT run, a.events, answers, feedback, (SELECT erased FROM public.runs WHERE name = run), number, day
            FROM archived a JOIN segments ON number = segment WHERE run = ANY (%s::text[])"""


_PURGED = """SELECT run, erased FROM archived JOIN public.runs ON name = run WHERE segment = %s AND erased IS NOT NULL
             AND NOT EXISTS (SELECT FROM public.erasures WHERE id NOT IN (SELECT erasure FROM public.purged))"""


class Segment(NamedTuple):
    number: int
    day: date
    seq: int = 0
    events: int = 0
    first_position: int = 0
    last_position: int = 0

    @classmethod
    def of(cls, event: Event) -> "Segment":
        fact = event.runs_archived
        day = date.fromisoformat(fact.day)
        return cls(fact.segment, day, event.seq, fact.events, fact.first_position, fact.last_position)


class Row(NamedTuple):
    """An archived event. After `position`, it has the fields of a `StoredEvent`."""

    position: int
    stream: str
    seq: int
    key_id: int
    mac: bytes
    record: bytes
    salt: bytes | None = None
    body: bytes | None = None


class _Archived(NamedTuple):
    segment: Segment
    lengths: Mapping[str, int]
    """By kind of stream."""
    erased: str | None


def run_of_stream(stream: str) -> str:
    """The run that a stream is of or about. Empty for any other stream."""
    kind, _, id_ = stream.partition("/")
    return f"runs/{id_}" if kind in KINDS else ""


def archive_of(connection: Connection) -> "Archive":
    if not connection.archive:
        raise FailedPrecondition(
            "This needs the archive, and the replica has none. Set LEAFSCAR_ARCHIVE_URL."
        )
    return connection.archive.archive


@asynccontextmanager
async def alone(database: Database) -> AsyncIterator[Connection]:
    """A transaction in which nobody else writes to the archive."""
    async with database.session() as connection, connection.transaction():
        await connection.allow_idling(_IDLE_SECONDS)
        await lock(connection, "archive files")
        yield connection


async def of_streams(connection: Connection, streams: Iterable[str]) -> dict[str, list[Row]]:
    """The archived events of each stream that has any. Ask Postgres first, so that a move hides nothing."""
    wanted = set(streams)
    found = await _where(connection, set(map(run_of_stream, wanted)) - {""})
    by_segment = defaultdict[Segment, set[str]](set)
    for stream in wanted:
        if (place := found.get(run_of_stream(stream))) and place.lengths[stream.partition("/")[0]]:
            by_segment[place.segment].add(stream)
    events: dict[str, list[Row]] = {}
    for segment, its in by_segment.items():
        events |= {stream: [] for stream in its}
        for row in _ours(await archive_of(connection).of_runs(segment, set(map(run_of_stream, its))), found):
            if row.stream in its:
                events[row.stream].append(row)
    for stream, its_rows in events.items():
        if len(its_rows) != found[run_of_stream(stream)].lengths[stream.partition("/")[0]]:
            raise Broken(stream, len(its_rows) + 1, "the archive lacks the event")
    return events


async def of_segment(connection: Connection, segment: Segment, *, with_text: bool = True) -> list[Row]:
    """Each stream in its order."""
    found = await archive_of(connection).whole(segment, with_text=with_text)
    places = await _where(connection, {run_of_stream(row.stream) for row in found})
    return _ours(found, {run: each for run, each in places.items() if each.segment.number == segment.number})


async def has_purged_text(connection: Connection, segment: Segment) -> bool:
    """It has if an older copy of its text was put back. While a purge is pending, that cannot be told."""
    erased: dict[str, str] = dict(await rows(connection, _PURGED, (segment.number,)))
    found = await archive_of(connection).whole(segment, with_text=True) if erased else ()
    return any(row.body is not None and is_taken(row, erased.get(run_of_stream(row.stream))) for row in found)


async def segments(connection: Connection, span: range | None = None) -> list[Segment]:
    """Those that may have an event at these log positions, or else all."""
    query = f"SELECT {_SEGMENT} FROM segments WHERE %s OR (last_position >= %s AND first_position < %s) ORDER BY number"
    bounds = (True, 0, 0) if span is None else (False, span.start, span.stop)
    return [Segment(*row) for row in await rows(connection, query, bounds)]


def is_taken(row: Row, erased: str | None) -> bool:
    """Whether the erasure of its run removes an event's text."""
    if erased != "redacted" or not row.stream.startswith("runs/"):
        return bool(erased)
    with suppress(Broken):
        return row.seq > 1 and not is_opening(envelope(row.stream, row.seq, row.record, None))
    return True


async def _where(connection: Connection, runs: Collection[str]) -> dict[str, _Archived]:
    return {
        run: _Archived(Segment(number, day), dict(zip(KINDS, lengths, strict=True)), erased)
        for run, *lengths, erased, number, day in (
            await rows(connection, _WHERE, (list(runs),)) if runs else ()
        )
    }


def _ours(found: Iterable[Row], places: Mapping[str, _Archived]) -> list[Row]:
    """A file may also have events that a restore lost."""
    kept = []
    for row in found:
        kind, _, id_ = row.stream.partition("/")
        if (place := places.get(f"runs/{id_}")) and row.seq <= place.lengths.get(kind, 0):
            kept.append(
                row._replace(salt=None, body=None) if place.erased and is_taken(row, place.erased) else row
            )
    return kept
