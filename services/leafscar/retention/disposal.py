"""Erases what is past the retention period and not held, a batch at a time."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from leafscar import selection
from leafscar.corpus.catalog import Corpus
from leafscar.errors import FailedPrecondition
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.projections import tables
from leafscar.retention.batches import Batches
from leafscar.retention.holds import reason_of
from leafscar.retention.items import Found, Shelf, notes
from leafscar.retention.reach import Subject
from leafscar.retrieval.filters import check_filters
from leafscar.v1.retention_pb2 import DisposeRequest, DisposeResponse, Item
from leafscar.v1.service_facts_pb2 import ErasureApplied


@dataclass(frozen=True)
class Disposal:
    ledger: Ledger
    batches: Batches

    async def dispose(
        self, author: Author, corpus: Corpus, request: DisposeRequest
    ) -> AsyncIterator[DisposeResponse]:
        """One that is interrupted has left each batch whole, and can be run again."""
        if not corpus.retention_days:
            raise FailedPrecondition(
                f"{corpus.name} has no retention period, so nothing is due. Set one with `leafscar retention`."
            )
        asked = ErasureApplied(disposal=True, content=None if request.preview else reason_of(request.reason))
        await check_filters(self.ledger.database, corpus, None, request.documents.filters)
        await self.batches.notary.sealer.catch_up(corpus.id)
        async for batch in self._due(corpus, request):
            if not batch:
                continue
            erasure = await self.batches.erase(author, corpus, asked, batch, preview=request.preview)
            for item, _ in batch:
                # Someone who still searches is not due.
                if not (item.blocked_by and item.kind == Item.KIND_USER):
                    yield DisposeResponse(item=item)
            if erasure.id:
                yield DisposeResponse(erasure=erasure)

    async def _due(self, corpus: Corpus, request: DisposeRequest) -> AsyncIterator[list[Found]]:
        now = datetime.now(UTC)
        by = min(request.due_by.ToDatetime(UTC), now) if request.HasField("due_by") else now
        period = timedelta(days=corpus.retention_days)
        if by - datetime.min.replace(tzinfo=UTC) < period:
            return
        cutoff, shelf = by - period, Shelf(self.ledger, corpus)
        of_runs, of_documents = request.HasField("runs"), request.HasField("documents")

        def is_due(item: Item) -> bool:
            return item.create_time.ToDatetime(UTC) <= cutoff and not (item.current and request.keep_current)

        if of_runs or not of_documents:
            selected = selection.run_conditions(self.ledger, corpus, request.runs)
            async for runs in shelf.runs([tables.runs.c.created <= cutoff, *selected]):
                yield [Found(item, Subject(run=item.run, whole=True)) for item in runs]
        if of_documents or not of_runs:
            keys = await self._keys(corpus, request) if of_documents else None
            async for versions in shelf.versions():
                items = (item for item, version in versions if keys is None or version.key in keys)
                yield [Found(item, Subject(item.version)) for item in items if is_due(item)]
        if not (of_runs or of_documents):
            async for noted in notes(self.ledger, corpus):
                yield [found for found, _ in noted if is_due(found.item)]

    async def _keys(self, corpus: Corpus, request: DisposeRequest) -> set[str]:
        async with self.ledger.database.connection() as connection:
            return await selection.document_keys(self.ledger, connection, corpus, request.documents)
