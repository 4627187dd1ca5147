"""One search: the documents that it names, then BM25 and dense retrieval side by side, fused, then reranked."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from leafscar.corpus.index.opensearch import Refused
from leafscar.corpus.scope import Scope
from leafscar.corpus.vectors import Vectors
from leafscar.errors import Unavailable
from leafscar.harness.state import document_of, version_of
from leafscar.harness.tools import SEARCH_HITS, Candidate, Focus, Found
from leafscar.harness.view import passage_text
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import DatabaseUnavailable
from leafscar.operations.telemetry import Telemetry
from leafscar.search.models.rerankers import Reranker
from leafscar.search.retrieval.dense import Dense
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.fusion import Scores, fuse
from leafscar.search.retrieval.lexical import Lexical
from leafscar.search.retrieval.passages import permitted
from leafscar.search.retrieval.query_vectors import QueryVectors
from leafscar.v1 import common_pb2 as common
from leafscar.v1.run_facts_pb2 import Echo

T = TypeVar("T")

DEPTH = 25
"""Candidates from each retriever."""
MOST_ELSEWHERE = 0.15
"""If more of the best matches than this only mention a name, the name is a topic and not a document's name."""


@dataclass(frozen=True)
class Ranking(Found):
    """Candidates, with the vector and similarities that the search computed, for scoring to reuse."""

    vector: Vectors | None = None
    similarities: Scores = field(default_factory=dict)


@dataclass
class _Search:
    allow_degraded: bool
    degradations: list[common.Degradation.ValueType] = field(default_factory=list)
    vector: Vectors | None = None

    async def or_degrade(
        self, skipped: common.Degradation.ValueType, step: Callable[[], Awaitable[T]], instead: T
    ) -> T:
        try:
            return await step()
        except (Unavailable, Refused) as error:
            neither = skipped != common.DEGRADATION_RERANK_SKIPPED and set(self.degradations) - {skipped}
            if not self.allow_degraded or neither or isinstance(error, DatabaseUnavailable):
                raise
            self.degradations += [skipped] if skipped not in self.degradations else []
            return instead


@dataclass(frozen=True)
class Hybrid:
    ledger: Ledger
    focuser: Focuser
    lexical: Lexical
    dense: Dense
    query_vectors: QueryVectors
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
        being_read: Collection[str] = (),
        allow_degraded: bool,
    ) -> Ranking:
        """The retrievers fetch extra results instead of filtering out the excluded chunks, which gives the echoes.

        Only the first `showable` candidates come with their passages. The rest are for the record. Once the named
        documents have nothing new to show, the whole corpus is searched.
        """
        search, depth = _Search(allow_degraded), DEPTH + headroom
        focus = await self.focuser.focus(scope, query) if scope.version is None else None
        by_meaning, by_words = await self._retrieve(search, scope, query, focus, depth + len(excluded))
        is_spent = all(id_ in excluded or document_of(id_) in being_read for id_ in (*by_words, *by_meaning))
        if focus and (is_spent or _mostly_elsewhere(focus, by_words)):
            focus = None
            by_meaning, by_words = await self._retrieve(search, scope, query, focus, depth + len(excluded))
        ranking = fuse(by_words, by_meaning)
        echoes = [
            Echo(chunk=id_, rank=rank) for rank, id_ in enumerate(ranking[:SEARCH_HITS], 1) if id_ in excluded
        ]
        lexical_ranks, dense_ranks = (_ranks(each, excluded) for each in (by_words, by_meaning))
        unseen = [id_ for id_ in ranking if id_ not in excluded][: 2 * DEPTH + headroom]
        candidates = [
            Candidate(chunk, lexical_ranks.get(chunk.id, 0), dense_ranks.get(chunk.id, 0))
            for chunk in await permitted(self.ledger, scope, unseen, read=None if self.reranker else showable)
        ]
        rerank = partial(self._rerank, focus.rest if focus else query, candidates)
        reranked = await search.or_degrade(common.DEGRADATION_RERANK_SKIPPED, rerank, candidates)
        return Ranking(reranked or candidates, echoes, search.degradations, focus, search.vector, by_meaning)

    async def _retrieve(
        self, search: _Search, scope: Scope, query: str, focus: Focus | None, limit: int
    ) -> list[Scores]:
        query, among = (focus.rest, replace(scope, versions=focus.versions)) if focus else (query, scope)
        return await all_or_none(
            search.or_degrade(
                common.DEGRADATION_DENSE_SKIPPED, partial(self._dense, search, among, query, limit), {}
            ),
            search.or_degrade(
                common.DEGRADATION_LEXICAL_SKIPPED, partial(self._lexical, scope, query, limit, focus), {}
            ),
        )

    async def _lexical(self, scope: Scope, query: str, limit: int, focus: Focus | None) -> Scores:
        with self.telemetry.stage("retrieval", "lexical"):
            return await self.lexical.scored(scope, query, limit, focus)

    async def _dense(self, search: _Search, scope: Scope, query: str, limit: int) -> Scores:
        with self.telemetry.stage("embedding", scope.corpus.embedder):
            search.vector = vector = await self.query_vectors.of(scope.corpus, query)
        with self.telemetry.stage("retrieval", "dense"):
            return await self.query_vectors.scaled(
                scope.corpus, await self.dense.scored(scope, vector, limit)
            )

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


def _mostly_elsewhere(focus: Focus, by_words: Scores) -> bool:
    best = list(by_words)[:DEPTH]
    return sum(version_of(id_) not in focus.versions for id_ in best) > max(MOST_ELSEWHERE * len(best), 2)


def _ranks(scores: Scores, excluded: Collection[str]) -> dict[str, int]:
    return {id_: rank for rank, id_ in enumerate((id_ for id_ in scores if id_ not in excluded), 1)}
