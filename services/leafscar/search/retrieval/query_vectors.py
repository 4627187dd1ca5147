"""A query's vector, from its corpus's own embedder."""

import asyncio
import time
from collections.abc import Mapping
from statistics import fmean

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.scope import Scope
from leafscar.corpus.vectors import Vectors
from leafscar.search.models.embedders import OnnxEmbedder

_KEPT_SECONDS = 0.1
_UNRELATED = ("The lease ends in March.", "Otters eat fish and crabs.", "Whisk the eggs until pale.")


class QueryVectors:
    def __init__(self, embedders: Embedders) -> None:
        self._embedders = embedders
        self._floors: dict[str, float] = {}
        self._prefetched: dict[tuple[str, str], asyncio.Task[Vectors]] = {}
        """By embedder and query."""

    async def by_embedder(self, scope: Scope, query: str) -> dict[str, Vectors]:
        corpora = {each.corpus.embedder: each.corpus for each in scope.snapshots}
        return {embedder: await self._of(corpus, query) for embedder, corpus in corpora.items()}

    async def _of(self, corpus: Corpus, query: str) -> Vectors:
        embedder = await self._embedders.of(corpus)
        vector = await (self._prefetched.pop((embedder.name, query), None) or embedder.embed_query(query))
        corpus.check_vector(vector)
        return vector

    async def prefetch(self, corpus: Corpus, query: str) -> None:
        """Prefetches only with a local model, which touches no index and sends nothing. Runs one prefetch at a time, so
        that a flood of refused requests causes little work."""
        embedder, key = self._embedders.present, (corpus.embedder, query)
        if isinstance(embedder, OnnxEmbedder) and embedder.name == corpus.embedder and not self._prefetched:
            self._prefetched[key] = task = asyncio.create_task(embedder.embed_query(query))
            task.add_done_callback(
                lambda _: task.get_loop().call_later(_KEPT_SECONDS, self._prefetched.pop, key, None)
            )
            await asyncio.sleep(0)  # Hands it to its thread,
            time.sleep(0)  # which needs the GIL to begin.

    async def scaled(self, corpus: Corpus, cosines: Mapping[str, float]) -> dict[str, float]:
        """Rescales cosines from 0, for unrelated texts, to 1. Some models give even unrelated texts a cosine of 0.7."""
        if (floor := self._floors.get(corpus.embedder)) is None:
            embedder = await self._embedders.of(corpus)
            question = await embedder.embed_query("How far is Jupiter from the sun?")
            others = await embedder.embed_passages(_UNRELATED)
            floor = self._floors[corpus.embedder] = min(
                max(fmean(float(each[0] @ question) for each in others), 0), 0.9
            )
        return {id_: (cosine - floor) / (1 - floor) for id_, cosine in cosines.items()}
