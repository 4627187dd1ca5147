"""Moves runs from Postgres to the archive, a segment at a time.

A marker claims the segment's number, its files follow, and one transaction ends the move. So a segment that has a
marker and no row was interrupted, or came after the backup that was restored. Either way it is finished from the files
that it has, and no run is written twice.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

import structlog
from psycopg.rows import TupleRow

from leafscar.errors import LedgerBroken
from leafscar.harness.fold import ENDINGS
from leafscar.ledger import tree
from leafscar.ledger.archive import tables
from leafscar.ledger.archive.files import Archive
from leafscar.ledger.archive.reading import (
    KINDS,
    STREAM,
    Row,
    Segment,
    alone,
    archive_of,
    is_taken,
    run_of_stream,
)
from leafscar.ledger.checkpoints import Published, Signed, in_store_thread
from leafscar.ledger.postgres import Connection, as_json, rows, value
from leafscar.ledger.store import Ledger
from leafscar.ledger.stored import StoredEvent
from leafscar.ledger.writer import Author
from leafscar.record import archive as files
from leafscar.record.format import Broken, check_link
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import ArchivedFile, RunsArchived

MOST_EVENTS, MOST_BYTES = 25_000, 40 << 20
"""A segment ends with the run that reaches either."""

_RUNS_AT_ONCE = 200
_MARKER = re.compile(r"segments/(\d{8})\.(\d{4}-\d\d-\d\d)")
# The log holds only what has not been archived, so this never reads the years that have.
_OLDEST = """
    SELECT position, name, timezone('UTC', created)::date, ended, created >= %(before)s FROM (
        SELECT position, stream FROM log WHERE position > %(after)s AND seq = 1 AND starts_with(stream, 'runs/')
        ORDER BY position LIMIT %(most)s) firsts
    JOIN runs ON name = stream ORDER BY position"""
_EVENTS = """
    SELECT e.* FROM unnest(%s::text[] COLLATE "C") AS wanted (name), LATERAL (
        SELECT position, hash, stream, seq, key_id, mac, record, salt, body
        FROM events LEFT JOIN log USING (stream, seq) LEFT JOIN contents USING (stream, seq)
        WHERE stream = name ORDER BY seq OFFSET 0) e"""
_ERASED = "SELECT name, erased FROM runs WHERE name = ANY (%s) AND erased IS NOT NULL"

logger = structlog.get_logger()


class Moved(NamedTuple):
    after: int
    """The log position to go on from."""
    fact: RunsArchived | None = None
    broken: int = 0


async def unfinished(connection: Connection) -> Segment:
    """The next segment. It has a day of its own only if it has been begun."""
    number = 1 + int(await value(connection, "SELECT coalesce(max(number), 0) FROM segments"))
    archive = archive_of(connection)

    def marker() -> re.Match[str] | None:
        with archive.reaching():
            names = (file.name for file in archive.store.files("segments/", after=f"segments/{number:08}"))
            return next(filter(None, map(_MARKER.fullmatch, names)), None)

    found = await in_store_thread(marker)
    if found and int(found[1]) != number:
        raise LedgerBroken(f"The archive has segment {int(found[1])}, and lacks segment {number}.")
    return Segment(number, date.fromisoformat(found[2]) if found else date.max)


@dataclass(frozen=True)
class Mover:
    ledger: Ledger
    """With the erasing role."""
    published: Published
    signed: Signed
    """Only events that this checkpoint covers are moved."""
    author: Author

    async def move(self, before: datetime | None, after: int) -> Moved:
        """Finishes the segment that was begun, or else moves the oldest runs that ended before that time."""
        async with alone(self.ledger.database) as connection:
            archive, segment, taking = (
                archive_of(connection),
                await unfinished(connection),
                _Taking(self, connection),
            )
            await self._check_ours(connection, archive, segment)
            if segment.day != date.max:
                name = files.name_of("events", segment.day, segment.number)
                if await in_store_thread(archive.has, name):
                    found = await archive.whole(segment, with_text=False)
                    await taking.take(list(dict.fromkeys(run_of_stream(row.stream) for row in found)))
            elif before:
                segment, after = await taking.oldest(segment, before, after)
            if segment.day == date.max:
                return Moved(after, broken=taking.broken)
            return Moved(after, await self._finish(connection, archive, segment, taking), taking.broken)

    async def _check_ours(self, connection: Connection, archive: Archive, segment: Segment) -> None:
        """An empty mount point, or another ledger's archive, must not take the next segment."""
        for (day,) in await rows(
            connection, "SELECT day FROM segments WHERE number = %s", (segment.number - 1,)
        ):
            await in_store_thread(archive.text_of, Segment(segment.number - 1, day))
        published = await in_store_thread(
            lambda: next(
                self.published.store.files("archive/", files.manifest_name(segment.number)[:-1]), None
            )
        )
        if published and segment.day == date.max:
            raise LedgerBroken(f"The checkpoints list segment {segment.number}, which {archive.store} lacks.")

    async def _finish(
        self, connection: Connection, archive: Archive, segment: Segment, taking: "_Taking"
    ) -> RunsArchived:
        names = {
            table: files.name_of(table, segment.day, segment.number)
            for table in (*files.WRITE_ONCE, files.CONTENTS)
        }
        ours, events = taking.in_order()

        def write_once(name: str, data: bytes) -> None:
            with archive.reaching():
                archive.store.write_once(name, data)

        await in_store_thread(write_once, f"segments/{segment.number:08}.{segment.day}", b"")
        if not await in_store_thread(archive.has, names["events"]):
            size = self.signed.checkpoint.size
            proofs = await _proofs(connection, sorted(row.position for row in ours), size)
            await in_store_thread(
                write_once, names["events"], tables.of_events(ours, events, proofs, self.signed.note, size)
            )
        if not await in_store_thread(archive.has, names[files.CONTENTS]):
            await in_store_thread(archive.write_text, segment, ours)
        found = await archive.whole(segment, with_text=True)
        if found != ours:
            events = [StoredEvent(*row[1:6]).open(self.ledger.keys) for row in found]
        for table, data in tables.typed(events).items():
            await in_store_thread(write_once, names[table], data)
        hashes = {
            names[t]: sha256(await in_store_thread(archive.read, names[t])).digest() for t in files.WRITE_ONCE
        }
        note = self.ledger.keys.signer.sign(files.manifest(segment.number, hashes)).encode()
        await in_store_thread(self.published.store.write_once, files.manifest_name(segment.number), note)
        return await self._remove(connection, segment, _matching(found, ours), len(found), hashes)

    async def _remove(
        self,
        connection: Connection,
        segment: Segment,
        moved: Sequence[Row],
        in_files: int,
        hashes: Mapping[str, bytes],
    ) -> RunsArchived:
        places = defaultdict[str, dict[str, object]](
            lambda: {"segment": segment.number, "answers": 0, "feedback": 0}
        )
        for row in moved:
            kind, place = row.stream.partition("/")[0], places[run_of_stream(row.stream)]
            place["events" if kind == "runs" else kind] = row.seq
            if kind == "runs" and row.seq == 1:
                place |= {"run": row.stream, "first_position": row.position}
        fact = RunsArchived(
            segment=segment.number,
            day=segment.day.isoformat(),
            runs=len(places),
            events=len(moved),
            first_position=min((row.position for row in moved), default=0),
            last_position=max((row.position for row in moved), default=0),
            files=[ArchivedFile(name=name, sha256=digest) for name, digest in hashes.items()],
            strangers=in_files - len(moved),
        )
        await self.ledger.write(connection, STREAM, self.author, event := Event(runs_archived=fact))
        described = Segment.of(event)._asdict() | {"has_strangers": bool(fact.strangers)}
        await connection.execute(
            "SELECT move_to_archive(%s, %s)", (as_json(described), as_json([*places.values()]))
        )
        return fact


class _Taking:
    """Reads runs from Postgres, and keeps those that verify and are all under the checkpoint."""

    def __init__(self, mover: Mover, connection: Connection) -> None:
        self._keys, self._size, self._connection = mover.ledger.keys, mover.signed.checkpoint.size, connection
        self._runs: dict[str, list[tuple[Row, Event]]] = {}
        self._events = self._bytes = self.broken = 0

    async def oldest(self, segment: Segment, before: datetime, after: int) -> tuple[Segment, int]:
        """Takes the next runs that began on one day. Returns their segment, and the position to go on from."""
        most = 8
        while page := await rows(self._connection, _OLDEST, {"before": before, "after": after, "most": most}):
            for day, group in groupby(page, lambda row: row[2]):
                if self._runs and day != segment.day:
                    return segment, after
                some = list(group)
                await self.take([name for _, name, _, ended, _ in some if ended and ended < before])
                segment, after = segment._replace(day=day) if self._runs else segment, some[-1][0]
            if self._events >= MOST_EVENTS or self._bytes >= MOST_BYTES or all(row[-1] for row in page):
                break
            each = self._bytes // len(self._runs) if self._runs else MOST_BYTES // most
            most = max(min(MOST_BYTES // 8 // each, _RUNS_AT_ONCE), 1)
        return segment, after

    async def take(self, runs: Sequence[str]) -> None:
        streams = [f"{kind}/{run.removeprefix('runs/')}" for run in runs for kind in KINDS]
        found = await rows(self._connection, _EVENTS, (streams,))
        erased: dict[str, str] = dict(await rows(self._connection, _ERASED, (list(runs),)))
        for run, its in groupby(found, lambda row: run_of_stream(row[2])):
            try:
                taken = self._checked(its, erased.get(run))
            except Broken as broken:
                self.broken += 1
                logger.error("a run stays out of the archive", run=run, cause=str(broken))
                continue
            if any(event.WhichOneof("fact") in ENDINGS for _, event in taken):
                self._runs[run] = taken
                self._events += len(taken)
                self._bytes += sum(len(row.record) + len(row.body or b"") for row, _ in taken)

    def in_order(self) -> tuple[list[Row], list[Event]]:
        pairs = [pair for run in sorted(self._runs) for pair in self._runs[run]]
        return [row for row, _ in pairs], [event for _, event in pairs]

    def _checked(self, found: Iterable[TupleRow], erased: str | None) -> list[tuple[Row, Event]]:
        taken: list[tuple[Row, Event]] = []
        for position, leaf, *stored in found:
            if position is not None and position < self._size:
                row, event = Row(position, *stored), StoredEvent(*stored).open(self._keys)
                check_link(event, taken[-1][1] if taken and taken[-1][0].stream == row.stream else None)
                if leaf != event.hash:
                    raise Broken(row.stream, row.seq, "the log holds another hash for it")
                if event.erased and not is_taken(row, erased):
                    raise Broken(row.stream, row.seq, "text is missing, and no erasure accounts for it")
                taken.append((row, event))
        return taken


async def _proofs(connection: Connection, positions: Sequence[int], size: int) -> dict[int, bytes]:
    gaps = {
        at: nodes for at, nodes in zip([*positions, size], files.gaps(positions, size), strict=True) if nodes
    }
    hashes = await tree.nodes(connection, [node for nodes in gaps.values() for node in nodes])
    return {at: b"".join(map(hashes.__getitem__, nodes)) for at, nodes in gaps.items()}


def _matching(found: Sequence[Row], ours: Sequence[Row]) -> list[Row]:
    """What was read back just as Postgres has it: whole runs, and their first answers and ratings.

    A file may have text that has been erased since. It must lack none that Postgres has.
    """
    in_file = {(row.stream, row.seq): row for row in found}
    matching: list[Row] = []
    for _, its in groupby(ours, lambda row: run_of_stream(row.stream)):
        same: list[Row] = []
        for stream, events in groupby(its, lambda row: row.stream):
            for row in events:
                theirs = in_file.get((stream, row.seq))
                if not (theirs and (theirs == row or (row.body is None and theirs[:6] == row[:6]))):
                    same = [] if stream.startswith("runs/") else same
                    break
                same.append(row)
            if not same:
                break
        matching += same
    return matching
