"""A query's vector, which is the slowest part of a search and so is begun early where that is safe."""

import asyncio
from collections.abc import Mapping
from statistics import fmean

from leafscar.corpus.vectors import Embedder, Vectors
from leafscar.search.models.embedders import OnnxEmbedder

_KEPT_SECONDS = 0.1
_UNRELATED = ("The lease ends in March.", "Otters eat fish and crabs.", "Whisk the eggs until pale.")


class QueryVectors:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.name = embedder.name
        self._floor: float | None = None
        self._early: dict[str, asyncio.Task[Vectors]] = {}

    async def expect(self, query: str) -> None:
        """Begins on a query while the gate checks its request, and its run's first events commit.

        Only in this process, where it is arithmetic on the caller's own words: no index is touched and
        nothing goes out. And only one at a time, so that a flood of refused requests buys little work.
        """
        if isinstance(self._embedder, OnnxEmbedder) and not self._early:
            self._early[query] = task = asyncio.create_task(self._embedder.embed_query(query))
            task.add_done_callback(
                lambda _: task.get_loop().call_later(_KEPT_SECONDS, self._early.pop, query, None)
            )
            await asyncio.sleep(0)  # Hands it to its thread.

    async def of(self, query: str) -> Vectors:
        early = self._early.pop(query, None)
        return await (early or self._embedder.embed_query(query))

    async def scaled(self, cosines: Mapping[str, float]) -> dict[str, float]:
        """From 0, for texts that have nothing in common, to 1. Some models give even those a cosine of 0.7."""
        if self._floor is None:
            question = await self._embedder.embed_query("How far is Jupiter from the sun?")
            others = await self._embedder.embed_passages(_UNRELATED)
            self._floor = min(max(fmean(float(each[0] @ question) for each in others), 0), 0.9)
        return {id_: (cosine - self._floor) / (1 - self._floor) for id_, cosine in cosines.items()}
