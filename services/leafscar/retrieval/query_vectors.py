"""A query's vector, which is the slowest part of a search and so is begun early where that is safe."""

import asyncio

from leafscar.models.embedders import Embedder, OnnxEmbedder, Vectors

_KEPT_SECONDS = 0.1


class QueryVectors:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._early: dict[str, asyncio.Task[Vectors]] = {}

    async def expect(self, query: str) -> None:
        """Begins on a new run's query while that run's first events commit.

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
