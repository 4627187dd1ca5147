"""Proofs from the stored tree, and the bundles that carry them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from leafscar.errors import Erased, InvalidArgument, NotFound
from leafscar.harness.state import version_of
from leafscar.ledger import tree
from leafscar.ledger.database import Connection, Statement, int_array, rows
from leafscar.ledger.notary import Notary
from leafscar.ledger.passages import passages
from leafscar.ledger.store import Ledger, Row, stored
from leafscar.proof.merkle import consistency_ranges, inclusion_ranges
from leafscar.record import bundle
from leafscar.record.format import SERVICE, Broken, NotYet, Salted, chunks_of
from leafscar.v1.audit_pb2 import ProveConsistencyResponse, ProveInclusionResponse
from leafscar.v1.events_pb2 import Event

_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class Prover:
    ledger: Ledger
    notary: Notary

    async def inclusion(self, stream: str, seq: int) -> ProveInclusionResponse:
        signed = await self.notary.checkpoint()
        size = signed.checkpoint.size
        async with self.ledger.database.connection() as connection:
            query = "SELECT position, hash FROM log WHERE (stream, seq) = (%s, %s) AND position < %s"
            for position, leaf in await rows(connection, query, (stream, seq, size)):
                proof = await tree.hashes(connection, inclusion_ranges(position, size))
                return ProveInclusionResponse(
                    checkpoint=signed.note, position=position, leaf_hash=leaf, proof=proof
                )
            if seq and await stored(connection, stream, after=seq - 1, limit=1):
                raise _unsealed(stream, seq)
        raise NotFound(f"The log has no event {seq} of {stream[:100]!r}.")

    async def consistency(self, old_size: int) -> ProveConsistencyResponse:
        with suppress(Broken):  # A forged event is never sealed, and must not keep checkpoints from auditors.
            await self.notary.sealer.catch_up()
        signed = await self.notary.checkpoint()
        size = signed.checkpoint.size
        if old_size > size:
            raise InvalidArgument(f"The log has {size} events, so it cannot extend a log of {old_size}.")
        async with self.ledger.database.connection() as connection:
            proof = await tree.hashes(connection, consistency_ranges(old_size, size) if old_size else [])
        return ProveConsistencyResponse(checkpoint=signed.note, proof=proof)

    async def export(self, run: str) -> AsyncIterator[bytes]:
        """A bundle, in pieces. All is read in one snapshot, and only then put under a checkpoint."""
        async with self.ledger.database.transaction() as connection:
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            events = await self._runs(connection, run)
            found = await passages(connection, {chunk.id for event in events for chunk in chunks_of(event)})
            erasures = await rows(connection, *(reaching := _erasures_reaching(events)))
            wanted = await self._rows(connection, events, [seq for (seq,) in erasures])
        async for line in self._lines(run, wanted, found):
            for start in range(0, len(line), _PIECE_BYTES):
                if await self.ledger.database.rows(*reaching) != erasures:
                    raise Erased("Text of this run was erased during the export. Export it again.", run=run)
                yield line[start : start + _PIECE_BYTES]

    async def _lines(
        self, run: str, wanted: Sequence[Row], found: Mapping[str, Salted]
    ) -> AsyncIterator[bytes]:
        signed = await self.notary.checkpoint()
        yield bundle.header_line(run, signed.note)
        for row in wanted:
            yield await self._event_line(row, signed.checkpoint.size)
        for chunk_id, passage in found.items():
            yield bundle.passage_line(chunk_id, passage)

    async def _runs(self, connection: Connection, run: str) -> list[Event]:
        events = await self.ledger.history(connection, run)
        for rollout in next(event for event in events if event.stream == run).run_started.rollouts:
            events += await self.ledger.history(connection, rollout)
        return events

    async def _rows(
        self, connection: Connection, events: Sequence[Event], erasure_seqs: Sequence[int]
    ) -> list[Row]:
        """The runs' events, the events that name their corpus and callers, and the erasures that touch them."""
        lengths = {event.stream: event.seq for event in events}
        corpus = events[0].run_started.corpus
        names = dict.fromkeys([corpus, *(event.actor for event in events if event.actor != SERVICE)], 1)
        wanted = [
            row
            for stream, n in (lengths | names).items()
            for row in await stored(connection, stream, limit=n)
        ]
        for seq in erasure_seqs:
            wanted += await stored(connection, corpus, after=seq - 1, limit=1)
        return wanted

    async def _event_line(self, row: Row, size: int) -> bytes:
        async with self.ledger.database.connection() as connection:
            query = "SELECT position FROM log WHERE (stream, seq) = (%s, %s) AND position < %s"
            for (position,) in await rows(connection, query, (row.stream, row.seq, size)):
                proof = await tree.hashes(connection, inclusion_ranges(position, size))
                return bundle.event_line(row.record, row.content, position, proof)
        raise _unsealed(row.stream, row.seq)


def _erasures_reaching(events: Sequence[Event]) -> Statement:
    query = (
        "SELECT seq FROM erasures WHERE corpus = %s AND (runs && %s OR versions && %s::int[]) ORDER BY seq"
    )
    versions = {version_of(chunk.id) for event in events for chunk in chunks_of(event)}
    return query, (
        events[0].run_started.corpus,
        list({event.stream for event in events}),
        int_array(versions),
    )


def _unsealed(stream: str, seq: int) -> NotYet:
    return NotYet(f"Event {seq} of {stream} is not in the log yet. Try again; `leafscar doctor` says why.")
