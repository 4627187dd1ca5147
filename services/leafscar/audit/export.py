"""Proofs from the stored tree, and the bundles that carry them."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.corpus import originals
from leafscar.corpus.catalog import Corpus
from leafscar.errors import Erased, InvalidArgument, NotFound, PermissionDenied
from leafscar.governance.access.reading import Reader
from leafscar.harness.state import governing, version_of
from leafscar.ledger import Ledger, Sealer, log, passages, stored, tree
from leafscar.ledger.checkpoints import Checkpointer, Signed, Stamper
from leafscar.ledger.checkpoints.stamper import Stamps
from leafscar.ledger.passages import StoredPassage
from leafscar.ledger.postgres import Connection, int_array, rows, value
from leafscar.ledger.stored import Place, StoredEvent
from leafscar.proof.merkle import consistency_ranges, inclusion_ranges
from leafscar.record import bundle, certificate
from leafscar.record.bundle import Withheld
from leafscar.record.format import Broken, NotYet, chunks_of, name_of, snapshots_in
from leafscar.v1.audit_pb2 import ProveConsistencyResponse, ProveInclusionResponse
from leafscar.v1.events_pb2 import Event

PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class Evidence:
    """All that a run's bundle holds, as of one snapshot."""

    run: str
    events: Sequence[Event]
    rows: Sequence[StoredEvent]
    passages: Collection[StoredPassage]
    originals: Sequence[StoredEvent]
    erasures: Sequence[Place]
    withheld: Withheld
    readable: Collection[int]
    """The versions that its reader could read."""


class Anchor(NamedTuple):
    """The checkpoint and time stamps that one export's proofs lead to."""

    signed: Signed
    stamps: Stamps


@dataclass(frozen=True)
class Prover:
    ledger: Ledger
    sealer: Sealer
    checkpointer: Checkpointer
    stamper: Stamper

    async def inclusion(self, stream: str, seq: int) -> ProveInclusionResponse:
        signed = await self.checkpointer.checkpoint()
        size = signed.checkpoint.size
        async with self.ledger.database.connection() as connection:
            for position, leaf in (await log.entries(connection, [(stream, seq)], size)).values():
                proof = await tree.hashes(connection, inclusion_ranges(position, size))
                return ProveInclusionResponse(
                    checkpoint=signed.note, position=position, leaf_hash=leaf, proof=proof
                )
            if seq and await stored.of_stream(connection, stream, after=seq - 1, limit=1):
                raise _unsealed(stream, seq)
        raise NotFound(f"The log has no event {seq} of {stream[:100]!r}.")

    async def consistency(self, old_size: int) -> ProveConsistencyResponse:
        with suppress(Broken):  # A forged event is never sealed, and must not keep checkpoints from auditors.
            await self.sealer.catch_up()
        signed = await self.checkpointer.checkpoint()
        size = signed.checkpoint.size
        if old_size > size:
            raise InvalidArgument(f"The log has {size} events, so it cannot extend a log of {old_size}.")
        async with self.ledger.database.connection() as connection:
            proof = await tree.hashes(connection, consistency_ranges(old_size, size) if old_size else [])
        return ProveConsistencyResponse(checkpoint=signed.note, proof=proof)

    async def export(self, run: str, reader: Reader, *, everything_read: bool) -> AsyncIterator[bytes]:
        """Yields a bundle in pieces. Everything is read in one snapshot, and only then put under a checkpoint."""
        evidence = await self.evidence(run, reader, everything_read=everything_read)
        data = await self.bundle(evidence, await self.anchor())
        for start in range(0, len(data), PIECE_BYTES):
            async with self.ledger.database.connection() as connection:
                erasures = await _erasures_reaching(connection, evidence.events)
                lost = await reader.hidden(connection, evidence.readable)
            if erasures != evidence.erasures:
                raise Erased("Text of this run was erased during the export. Export it again.", run=run)
            if lost:
                raise PermissionDenied(
                    "A document's readers changed during the export. Export it again.", run=run
                )
            yield data[start : start + PIECE_BYTES]

    async def evidence(
        self, run: str, reader: Reader, *, everything_read: bool, under: Signed | None = None
    ) -> Evidence:
        """Reads a bundle's contents. With `under`, leaves out the events that this checkpoint does not cover."""
        async with self.ledger.database.transaction() as connection:
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            record = await reader.run(self.ledger, connection, run)
            chunks = [chunk for event in record.events for chunk in chunks_of(event)]
            readable = {version_of(chunk.id) for chunk in chunks if not chunk.withheld}
            if not everything_read:
                record.withhold_unreturned()
            events = list(record.events)
            if under:
                sealed = await _positions(connection, events, under)
                events = [event for event in events if (event.stream, event.seq) in sealed]
            withheld = Withheld.of(events)
            shown = {chunk.id for event in events for chunk in chunks_of(event)}
            found = await passages.named(connection, shown - withheld.passages.keys())
            erasures = await _erasures_reaching(connection, events)
            given = [
                row.without_content() if name_of(row.stream, row.seq) in withheld.contents else row
                for row in await _rows(connection, events, erasures)
            ]
            files = await originals.rows_of(connection, set(map(version_of, found)), snapshots_in(events))
            return Evidence(run, events, given, found.values(), files, erasures, withheld, readable)

    async def anchor(self) -> Anchor:
        signed = await self.checkpointer.checkpoint()
        return Anchor(signed, Stamps(self.stamper, self.ledger.database, signed))

    async def bundle(self, evidence: Evidence, anchor: Anchor) -> bytes:
        """The bundle's bytes, with the earliest stamp of each run's end and of each answer and rating."""
        lines, positions = await self._event_lines(evidence.rows, anchor.signed)
        ends = {
            (row.stream, 0 if row.stream.startswith("runs/") else row.seq): position
            for row, position in zip(evidence.rows, positions, strict=True)
            if bundle.is_dated(row.stream)
        }
        stamps = await anchor.stamps.covering(ends.values())
        stamps = stamps[: bundle.MOST_STAMPS - 1] + stamps[bundle.MOST_STAMPS - 1 :][-1:]
        withheld = evidence.withheld.signed(evidence.run, self.ledger.keys.signer)
        files, _ = await self._event_lines(evidence.originals, anchor.signed)
        header = bundle.header_line(evidence.run, anchor.signed.note, withheld, stamps, files)
        return b"".join((header, *lines, *map(StoredPassage.bundle_line, evidence.passages)))

    async def certificate(self, corpus: Corpus, erasure_id: str) -> bytes:
        """The erasure's event, and those that name its corpus and whoever asked for it."""
        async with self.ledger.database.connection() as connection:
            query = "SELECT seq FROM erasures WHERE (id, corpus) = (%s, %s)"
            if not (seq := await value(connection, query, (erasure_id, corpus.id))):
                raise NotFound(f"There is no erasure {erasure_id[:40]!r} in {corpus.name}.")
            [erasure] = await stored.of_stream(connection, corpus.id, after=seq - 1, limit=1)
            streams = corpus.id, erasure.open(self.ledger.keys).actor
            naming = [
                row for stream in streams for row in await stored.of_stream(connection, stream, limit=1)
            ]
        signed, stamps = await self.anchor()
        lines, positions = await self._event_lines([erasure, *naming], signed)
        header = certificate.header_line(erasure_id, signed.note, await stamps.covering(positions[:1]))
        return b"".join((header, *lines))

    async def _event_lines(
        self, wanted: Sequence[StoredEvent], signed: Signed
    ) -> tuple[list[bytes], list[int]]:
        """A bundle's line for each event, and each event's position in the log."""
        async with self.ledger.database.connection() as connection:
            sealed = await _positions(connection, wanted, signed)
            if late := next((row for row in wanted if (row.stream, row.seq) not in sealed), None):
                raise _unsealed(late.stream, late.seq)
            positions = [sealed[row.stream, row.seq].position for row in wanted]
            proofs = [inclusion_ranges(position, signed.checkpoint.size) for position in positions]
            ranges = list({each for proof in proofs for each in proof})  # Neighbours share most of theirs.
            hashes = dict(zip(ranges, await tree.hashes(connection, ranges), strict=True))
        lines = [
            row.bundle_line(position, [hashes[each] for each in proof])
            for row, position, proof in zip(wanted, positions, proofs, strict=True)
        ]
        return lines, positions


async def _positions(
    connection: Connection, events: Sequence[Event | StoredEvent], signed: Signed
) -> dict[tuple[str, int], log.Entry]:
    """The log entry of each of these events that the checkpoint covers."""
    return await log.entries(connection, ((each.stream, each.seq) for each in events), signed.checkpoint.size)


async def _rows(
    connection: Connection, events: Sequence[Event], erasures: Sequence[Place]
) -> list[StoredEvent]:
    """The stored rows of the events, of the events that name their corpora, callers and users, and of the erasures."""
    lengths = {event.stream: event.seq for event in events}
    named = sorted({stream for event in events for stream in bundle.named_by(event)})
    wanted = [
        row
        for stream, n in (lengths | dict.fromkeys(named, 1)).items()
        for row in await stored.of_stream(connection, stream, limit=n)
    ]
    for corpus, seq in erasures:
        wanted += await stored.of_stream(connection, corpus, after=seq - 1, limit=1)
    return wanted


async def _erasures_reaching(connection: Connection, events: Sequence[Event]) -> list[Place]:
    query = """SELECT corpus, seq FROM erasures WHERE corpus = ANY (%s)
               AND (runs && %s OR versions && %s::int[] OR notes && %s::text[]) ORDER BY corpus, seq"""
    versions = {version_of(chunk.id) for event in events for chunk in chunks_of(event)}
    users = {name_of(event.user, 1) for event in events if event.user}
    streams = {event.stream for event in events}
    asked = governing(events[0].run_started), list(streams), int_array(versions), list(users)
    return await rows(connection, query, asked)


def _unsealed(stream: str, seq: int) -> NotYet:
    return NotYet(f"Event {seq} of {stream} is not in the log yet. Try again; `leafscar doctor` says why.")
