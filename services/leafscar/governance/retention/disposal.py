"""Erases what is past the retention period and not held, a batch at a time."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sqlalchemy import func

from leafscar.corpus.catalog import Corpus
from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.governance import selection
from leafscar.governance.access.filters import check_filters
from leafscar.governance.access.reading import EVERYTHING, Reader
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.holds import reason_of
from leafscar.governance.retention.items import Found, Inventory, notes
from leafscar.governance.retention.plan import Order, Subject, time_of
from leafscar.governance.retention.sweeps import Batch, Sweep
from leafscar.ledger import Author, Ledger, Sealer
from leafscar.ledger.projections import tables
from leafscar.record.format import name_of
from leafscar.v1.retention_pb2 import DisposeRequest, DisposeResponse, Due, Erasure, Item
from leafscar.v1.service_facts_pb2 import ErasureApplied

_DUE = """
    SELECT CASE WHEN deleted THEN id ELSE name END,
           (SELECT count(*) FROM runs WHERE is_governed_by(runs, c.id) AND created <= cutoff AND backtest IS NULL
            AND erased IS DISTINCT FROM 'whole' AND (other_corpora IS NULL OR kept_until(runs) <= now())),
           (SELECT count(*) FROM versions WHERE corpus = c.id AND created <= cutoff
            AND valid_to IS NOT NULL AND NOT erased)
    FROM corpora c, LATERAL (SELECT now() - make_interval(hours => 24 * retention_days) AS cutoff) period
    WHERE retention_days > 0 AND id = coalesce(%s, id) ORDER BY name"""


@dataclass(frozen=True)
class Disposal:
    ledger: Ledger
    sealer: Sealer
    eraser: Eraser

    async def dispose(
        self, author: Author, corpus: Corpus, request: DisposeRequest, reader: Reader
    ) -> AsyncIterator[DisposeResponse]:
        if not corpus.retention_days:
            raise FailedPrecondition(
                f"{corpus.name} has no retention period, so nothing is due. Set one with `leafscar retention`."
            )
        if request.keep_current and request.include_current:
            raise InvalidArgument("Keep the current versions, or include them. Not both.")
        time = time_of(request.previewed)
        order = Order(
            ErasureApplied(
                disposal=True,
                previewed=request.previewed,
                content=None if request.preview else reason_of(request.reason),
            ),
            min(time, request.due_by.ToDatetime(UTC)) if request.HasField("due_by") else time,
        )
        await check_filters(self.ledger.database, [corpus], EVERYTHING, request.documents.filters)
        await self.sealer.catch_up(corpus.id)
        inventory = Inventory(self.ledger, corpus, reader)
        batches = (Batch(corpus, due) async for due in self._due(inventory, request, order.time) if due)
        sweep = Sweep(self.eraser, order, batches)
        async for update in (
            sweep.preview() if request.preview else sweep.carry_out(author, request.previewed)
        ):
            match update:
                # A user who still searches is not due for disposal.
                case Item() if not (update.blocked_by and update.kind == Item.KIND_USER):
                    yield DisposeResponse(item=update)
                case Erasure() if update.id:
                    yield DisposeResponse(erasure=update)
                case str():
                    yield DisposeResponse(fingerprint=update)

    async def count(self, corpus: Corpus | None) -> list[Due]:
        found = await self.ledger.database.rows(_DUE, (corpus and corpus.id,))
        return [Due(corpus=name, runs=runs, versions=versions) for name, runs, versions in found]

    async def _due(
        self, inventory: Inventory, request: DisposeRequest, by: datetime
    ) -> AsyncIterator[list[Found]]:
        corpus = inventory.corpus
        period = timedelta(days=corpus.retention_days)
        if by - datetime.min.replace(tzinfo=UTC) < period:
            return
        cutoff = by - period
        of_runs, of_documents = request.HasField("runs"), request.HasField("documents")

        def is_due(item: Item) -> bool:
            return item.create_time.ToDatetime(UTC) <= cutoff and (
                request.include_current or not item.current
            )

        if of_runs or not of_documents:
            selected = selection.run_conditions(self.ledger, corpus, request.runs, inventory.reader)
            is_past_all = tables.runs.c.other_corpora.is_(None) | (
                func.kept_until(tables.runs.table_valued()) <= by
            )
            async for runs in inventory.runs([tables.runs.c.created <= cutoff, is_past_all, *selected]):
                yield [Found(item, Subject(run=item.run, whole=True)) for item in runs]
        if of_documents or not of_runs:
            keys = await self._keys(corpus, request) if of_documents else None
            async for versions in inventory.versions():
                items = (item for item, version in versions if keys is None or version.key in keys)
                yield [Found(item, Subject(version=item.version)) for item in items if is_due(item)]
        if not (of_runs or of_documents):
            in_force = name_of(corpus.id, corpus.glossary_seq)
            async for noted in notes(self.ledger, corpus):
                due = (found for found, _ in noted if is_due(found.item) and found.item.event != in_force)
                yield [Found(each.item, each.subject._replace(after_runs=True)) for each in due]

    async def _keys(self, corpus: Corpus, request: DisposeRequest) -> set[str]:
        async with self.ledger.database.connection() as connection:
            return await selection.document_keys(self.ledger, connection, corpus, request.documents)
