"""Names what a search of a corpus depends on, for the record."""

from collections.abc import Iterable
from dataclasses import dataclass

from leafscar.corpus.glossary import Glossaries
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.scope import Snapshot
from leafscar.v1.common_pb2 import Indexed


@dataclass(frozen=True)
class Indexing:
    indexer: Indexer
    glossaries: Glossaries

    async def of(self, snapshots: Iterable[Snapshot]) -> list[Indexed]:
        return [
            Indexed(
                embedder=corpus.embedder,
                layout=await self.indexer.layout_of(corpus),
                glossary=(await self.glossaries.in_force(corpus, at)).version,
            )
            for corpus, at in snapshots
        ]
