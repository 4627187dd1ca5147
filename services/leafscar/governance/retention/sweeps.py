"""Previews or carries out a plan with many subjects, a batch at a time. Blocked subjects are kept."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafscar.corpus.catalog import Corpus
from leafscar.errors import FailedPrecondition
from leafscar.governance.retention.erasure import Eraser, Outcome
from leafscar.governance.retention.history import History
from leafscar.governance.retention.items import Found
from leafscar.governance.retention.plan import Order, PlanChanged, Subject, check_unchanged, fingerprint
from leafscar.ledger import Author
from leafscar.v1.retention_pb2 import Erasure, Hold, Item

Update = Item | Erasure | str
"""Each batch yields its items and then its erasure. A preview ends with its fingerprint."""


class Batch(NamedTuple):
    corpus: Corpus
    found: Sequence[Found]
    left_out: Sequence[Item] = ()

    @property
    def subjects(self) -> list[Subject]:
        return [each.subject for each in self.found]

    def updates(self, outcome: Outcome, holds: Mapping[str, Hold]) -> Iterator[Update]:
        for (item, _), step in zip(self.found, outcome.plan.steps, strict=True):
            item.blocked_by, item.within_retention = step.obstacle.cause, step.obstacle.within_retention
            item.holds.extend(holds[id_] for id_ in step.obstacle.holds)
            yield item
        going = {thing for step in outcome.plan.going for thing in step.extent.things}
        for item in self.left_out:
            item.left_out, item.goes_anyway = True, (item.version or item.run) in going
            yield item
        yield outcome.erasure


@dataclass(frozen=True)
class Sweep:
    eraser: Eraser
    order: Order
    batches: AsyncIterable[Batch]

    async def preview(self) -> AsyncIterator[Update]:
        digests = []
        async for batch in self.batches:
            outcome = await self.eraser.preview(batch.corpus, self.order, batch.subjects)
            digests.append(outcome.plan.digest)
            for update in batch.updates(outcome, await self._holds(batch, outcome)):
                yield update
        yield fingerprint(self.order, digests)

    async def carry_out(self, author: Author, previewed: str) -> AsyncIterator[Update]:
        """Each batch is atomic, so an interrupted sweep can be run again."""
        has_begun = False
        async for batch, part in self._as_previewed(previewed):
            try:
                outcome = await self.eraser.erase(author, batch.corpus, self.order, batch.subjects, part)
            except PlanChanged:
                if has_begun:
                    raise FailedPrecondition(
                        "The plan changed while it was carried out, so the rest was not erased. Preview it again."
                    ) from None
                raise
            has_begun |= bool(outcome.erasure.id)
            await self.eraser.settle(batch.corpus)
            for update in batch.updates(outcome, await self._holds(batch, outcome)):
                yield update

    async def _holds(self, batch: Batch, outcome: Outcome) -> dict[str, Hold]:
        history = History(self.eraser.ledger)
        return {id_: await history.in_brief(batch.corpus, id_) for id_ in outcome.plan.obstacle.holds}

    async def _as_previewed(self, previewed: str) -> AsyncIterator[tuple[Batch, str]]:
        """Yields each batch with its own fingerprint, after checking that the whole plan matches the preview."""
        planned = []
        async for batch in self.batches:
            if previewed:
                outcome = await self.eraser.preview(batch.corpus, self.order, batch.subjects)
                planned.append((batch, outcome.plan.digest))
            else:
                yield batch, ""
        if previewed:
            check_unchanged(self.order, [digest for _, digest in planned], previewed)
        for batch, digest in planned:
            yield batch, fingerprint(self.order, [digest])
