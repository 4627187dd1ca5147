"""Erasing many things at once, of which some may have to stay."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.corpus.catalog import Corpus
from leafscar.errors import Unavailable
from leafscar.ledger.notary import Notary
from leafscar.ledger.writer import Author
from leafscar.retention.erasure import Eraser
from leafscar.retention.items import Found
from leafscar.retrieval.indexer import Indexer
from leafscar.v1.retention_pb2 import Erasure
from leafscar.v1.service_facts_pb2 import ErasureApplied


@dataclass(frozen=True)
class Batches:
    eraser: Eraser
    notary: Notary
    indexer: Indexer

    async def erase(
        self, author: Author, corpus: Corpus, asked: ErasureApplied, batch: Sequence[Found], *, preview: bool
    ) -> Erasure:
        """Writes on each item that stays why it does."""
        subjects = [each.subject for each in batch]
        if preview:
            erasure, causes = await self.eraser.preview_each(corpus, asked, subjects)
        else:
            erasure, causes = await self.eraser.erase_each(author, corpus, asked, subjects)
            await self.settle(corpus)
        for (item, _), cause in zip(batch, causes, strict=True):
            item.blocked_by = cause
        return erasure

    async def settle(self, corpus: Corpus) -> None:
        """Returns once the corpus's erasures would outlast a restore, and have reached its index."""
        try:
            await self.notary.checkpoint()
            await self.indexer.catch_up(corpus)
        except Unavailable as error:
            raise Unavailable(
                f"The text is gone from Postgres, and the rest will follow unaided. {error}"
            ) from None
