"""One search: BM25 and dense retrieval side by side, fused by reciprocal rank, then reranked."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from leafscar.errors import Unavailable
from leafscar.harness.answers import reciprocal_rank_fusion
from leafscar.harness.tools import SEARCH_HITS, Candidate, Found
from leafscar.harness.view import passage_text
from leafscar.ledger.database import DatabaseUnavailable
from leafscar.ledger.store import Ledger
from leafscar.models.embedders import Embedder
from leafscar.models.rerankers import Reranker
from leafscar.retrieval.dense import Dense
from leafscar.retrieval.indexer import Indexer
from leafscar.retrieval.lexical import IndexMissing, Lexical, Refused
from leafscar.retrieval.passages import permitted
from leafscar.retrieval.query_vectors import QueryVectors
from leafscar.retrieval.scope import Scope
from leafscar.telemetry import Telemetry
from leafscar.v1 import common_pb2 as common
from leafscar.v1.run_facts_pb2 import Echo

T = TypeVar("T")

DEPTH = 25
"""Candidates from each retriever."""


@dataclass(frozen=True)
class Hybrid:
    ledger: Ledger
    lexical: Lexical
    indexer: Indexer
    embedder: Embedder
    reranker: Reranker | None
    telemetry: Telemetry

    async def search(
        self,
        scope: Scope,
        query: str,
        excluded: Collection[str],
        *,
        headroom: int = 0,
        showable: int | None = None,
        allow_degraded: bool,
    ) -> Found:
        """The retrievers look past the excluded chunks without leaving them out, which gives the echoes.

        Only the first `showable` candidates come with their passages. The rest are for the record.
        """
        degradations: list[common.Degradation.ValueType] = []

        async def unless_away(
            skipped: common.Degradation.ValueType, step: Callable[..., Awaitable[list[T]]], *arguments: object
        ) -> list[T]:
            try:
                return await step(*arguments)
            except (Unavailable, Refused) as error:
                neither = skipped != common.DEGRADATION_RERANK_SKIPPED and degradations
                if not allow_degraded or neither or isinstance(error, DatabaseUnavailable):
                    raise
                degradations.append(skipped)
                return []

        depth = DEPTH + headroom
        rankings = await all_or_none(
            unless_away(common.DEGRADATION_DENSE_SKIPPED, self._dense, scope, query, depth + len(excluded)),
            unless_away(
                common.DEGRADATION_LEXICAL_SKIPPED, self._lexical, scope, query, depth + len(excluded)
            ),
        )
        top = reciprocal_rank_fusion(rankings)[:SEARCH_HITS]
        echoes = [
            Echo(chunk=chunk_id, rank=rank) for rank, chunk_id in enumerate(top, 1) if chunk_id in excluded
        ]
        by_meaning, by_words = (
            _ranks([id_ for id_ in ids if id_ not in excluded][:depth]) for ids in rankings
        )
        fused = reciprocal_rank_fusion([by_words, by_meaning])[: 2 * DEPTH + headroom]
        candidates = [
            Candidate(chunk, by_words.get(chunk.id, 0), by_meaning.get(chunk.id, 0))
            for chunk in await permitted(self.ledger, scope, fused, read=None if self.reranker else showable)
        ]
        reranked = await unless_away(common.DEGRADATION_RERANK_SKIPPED, self._rerank, query, candidates)
        return Found(reranked or candidates, echoes, degradations)

    @cached_property
    def query_vectors(self) -> QueryVectors:
        return QueryVectors(self.embedder)

    @cached_property
    def _vectors(self) -> Dense:
        return Dense(self.ledger.database)

    async def _lexical(self, scope: Scope, query: str, limit: int) -> list[str]:
        with self.telemetry.stage("retrieval", "lexical"):
            index = await self.indexer.reach(scope.corpus, scope.at)
            try:
                return await self.lexical.search(index, scope, query, limit)
            except IndexMissing:
                await self.indexer.start_over(scope.corpus, lost=index)
                return await self.lexical.search(
                    await self.indexer.reach(scope.corpus, scope.at), scope, query, limit
                )

    async def _dense(self, scope: Scope, query: str, limit: int) -> list[str]:
        with self.telemetry.stage("embedding", self.embedder.name):
            vector = await self.query_vectors.of(query)
        scope.corpus.check_vector(vector)
        with self.telemetry.stage("retrieval", "dense"):
            return await self._vectors.nearest(scope, vector, limit)

    async def _rerank(self, query: str, candidates: Sequence[Candidate]) -> list[Candidate]:
        if self.reranker is None or not candidates:
            return []
        with self.telemetry.stage("rerank", self.reranker.name):
            scores = await self.reranker.score(query, [passage_text(c.chunk.passage) for c in candidates])
        order = sorted(range(len(candidates)), key=lambda at: -scores[at])
        return [replace(candidates[at], rerank_score=scores[at]) for at in order]


async def all_or_none(*steps: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but the first error cancels the rest."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _ranks(chunk_ids: Sequence[str]) -> dict[str, int]:
    return {chunk_id: rank for rank, chunk_id in enumerate(chunk_ids, 1)}
