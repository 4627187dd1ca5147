"""One search: BM25 and dense retrieval side by side, fused, then reranked."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from leafscar.corpus.glossary import MOST_MATCHES, Glossaries
from leafscar.corpus.index.opensearch import Refused
from leafscar.corpus.scope import Scope
from leafscar.corpus.vectors import Vectors
from leafscar.errors import Unavailable
from leafscar.harness.state import document_of, version_of
from leafscar.harness.tools import EXCERPT_HITS, SEARCH_HITS, Candidate, Focus, Found
from leafscar.harness.view import passage_text
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import DatabaseUnavailable
from leafscar.operations.telemetry import Telemetry
from leafscar.search.models.rerankers import Reranker
from leafscar.search.retrieval.dense import Dense
from leafscar.search.retrieval.fusion import Retrieved, Scores, fuse, in_turns
from leafscar.search.retrieval.lexical import Lexical
from leafscar.search.retrieval.passages import Proposals
from leafscar.search.retrieval.query_vectors import QueryVectors
from leafscar.v1 import common_pb2 as common
from leafscar.v1.run_facts_pb2 import Echo

T = TypeVar("T")

DEPTH, DEPTH_AMONG_COPIES = 25, 200
"""Candidates from each retriever, and how many when most of those were copies."""
MOST_PARTIES = 4
_CHUNKS_OF_A_DOCUMENT = 4
_NONE: Scores = {}
MOST_ELSEWHERE = 0.15
"""If more of the best matches than this only mention a name, the name is a topic and not a document's name."""


@dataclass(frozen=True)
class Ranking(Found):
    """Candidates, with the vectors and similarities that the search computed, for scoring to reuse."""

    vectors: Mapping[str, Vectors] = field(default_factory=dict)
    """By embedder."""
    similarities: Scores = field(default_factory=dict)


@dataclass
class _Search:
    allow_degraded: bool
    glossary: Sequence[common.GlossaryMatch]
    proposals: Proposals
    reads_ahead: bool
    """Whether each retriever reads what it finds. That saves a round trip, if most of it will be needed."""
    degradations: list[common.Degradation.ValueType] = field(default_factory=list)
    vectors: dict[str, dict[str, Vectors]] = field(default_factory=dict)
    """By query, then by embedder."""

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
    glossaries: Glossaries
    lexical: Lexical
    dense: Dense
    query_vectors: QueryVectors
    reranker: Reranker | None
    telemetry: Telemetry

    async def search(
        self,
        scope: Scope,
        query: str,
        focus: Focus | None,
        *,
        excluded: Collection[str],
        folded: Collection[str] = (),
        headroom: int = 0,
        showable: int | None = None,
        being_read: Collection[str] = (),
        allow_degraded: bool,
    ) -> Ranking:
        """The retrievers fetch extra results instead of filtering out the excluded chunks, which gives the echoes.

        `folded` are the known copies of those. Only the first `showable` candidates come with their passages. The rest
        are for the record. Once the named documents have nothing new to show, the whole scope is searched.
        """
        glossaries = [await self.glossaries.in_force(*snapshot) for snapshot in scope.snapshots]
        matched = [(terms.version, match) for terms in glossaries for match in terms.of(query)][:MOST_MATCHES]
        reads_ahead = not (excluded or headroom or being_read or scope.per_document or scope.names_corpora)
        search = _Search(allow_degraded, [match for _, match in matched], Proposals(self.ledger), reads_ahead)
        for depth in (DEPTH, DEPTH_AMONG_COPIES):
            limit = depth + headroom + (0 if scope.per_document else len(excluded) + len(folded))
            found = await self._retrieve(search, scope, query, focus, limit)
            is_spent = all(
                id_ in excluded or id_ in folded or document_of(id_) in being_read for id_ in found.ranking
            )
            if focus and not focus.is_in_hand and (is_spent or _mostly_elsewhere(focus, found.by_words)):
                found = await self._retrieve(search, scope, query, focus := None, limit)
            unseen = [id_ for id_ in found.ranking if id_ not in excluded and id_ not in folded][
                : 2 * depth + headroom
            ]
            chunks = await search.proposals.distinct(
                scope, query, unseen, None if self.reranker else showable
            )
            if len(chunks) >= min(EXCERPT_HITS, len(unseen)) or len(found.ranking) < limit:
                break
            search.reads_ahead = False
        top = enumerate(found.ranking[:SEARCH_HITS], 1)
        echoes = [Echo(chunk=id_, rank=rank) for rank, id_ in top if id_ in excluded]
        lexical_ranks, dense_ranks = (_ranks(each, excluded) for each in (found.by_words, found.by_meaning))
        candidates = [
            Candidate(chunk, *_best_ranks(chunk, lexical_ranks, dense_ranks))
            for chunk in chunks[: 2 * DEPTH + headroom]
        ]
        rerank = partial(self._rerank, focus.rest if focus else query, candidates)
        reranked = await search.or_degrade(common.DEGRADATION_RERANK_SKIPPED, rerank, candidates)
        return Ranking(
            reranked or candidates,
            echoes,
            search.degradations,
            focus,
            search.glossary,
            matched[0][0] if matched else 0,
            vectors=search.vectors.get(focus.rest if focus else query, {}),
            similarities=found.by_meaning,
        )

    async def _retrieve(
        self, search: _Search, scope: Scope, query: str, focus: Focus | None, limit: int
    ) -> Retrieved:
        """Where the query names several parties, each gets its share of the ranks."""
        if focus and 1 < len(focus.parties) <= MOST_PARTIES:
            alone = (
                replace(
                    focus,
                    versions=party,
                    parties=(),
                    namesakes=(*focus.namesakes, *{*focus.versions} - {*party}),
                )
                for party in focus.parties
            )
            return in_turns([await self._retrieve(search, scope, query, each, limit) for each in alone])
        query, among = (focus.rest, replace(scope, versions=focus.versions)) if focus else (query, scope)
        dense = partial(
            self._dense, search, among, query, limit * (_CHUNKS_OF_A_DOCUMENT if scope.per_document else 1)
        )
        lexical = partial(self._lexical, search, scope, query, limit, focus)
        by_meaning, by_words = await all_or_none(
            search.or_degrade(common.DEGRADATION_DENSE_SKIPPED, dense, _NONE),
            search.or_degrade(common.DEGRADATION_LEXICAL_SKIPPED, lexical, _NONE),
        )
        return fuse(by_words, by_meaning, per_document=scope.per_document)

    async def _lexical(
        self, search: _Search, scope: Scope, query: str, limit: int, focus: Focus | None
    ) -> Scores:
        meanings = [meaning for match in search.glossary for meaning in match.meanings]
        with self.telemetry.stage("retrieval", "lexical"):
            scores = await self.lexical.scored(scope, query, limit, focus, meanings)
        if search.reads_ahead:
            await search.proposals.read_ahead(scope, list(scores))
        return scores

    async def _dense(self, search: _Search, scope: Scope, query: str, limit: int) -> Scores:
        if query not in search.vectors:
            with self.telemetry.stage("embedding", scope.corpus.embedder):
                search.vectors[query] = await self.query_vectors.by_embedder(scope, query)
        found: dict[str, float] = {}
        with self.telemetry.stage("retrieval", "dense"):
            for part in scope.parts:
                vector = search.vectors[query][part.corpus.embedder]
                cosines, passages = await self.dense.nearest(part, vector, limit, read=search.reads_ahead)
                search.proposals.take(passages)
                found |= await self.query_vectors.scaled(part.corpus, cosines)
        return dict(sorted(found.items(), key=lambda each: -each[1])[:limit])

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
    best = [] if focus.is_sure else list(by_words)[:DEPTH]
    return sum(version_of(id_) not in focus.versions for id_ in best) > max(MOST_ELSEWHERE * len(best), 2)


def _ranks(scores: Scores, excluded: Collection[str]) -> dict[str, int]:
    return {id_: rank for rank, id_ in enumerate((id_ for id_ in scores if id_ not in excluded), 1)}


def _best_ranks(chunk: common.Chunk, lexical: Mapping[str, int], dense: Mapping[str, int]) -> tuple[int, int]:
    """Of the chunk and its copies. 0 where a retriever proposed none of them."""
    own = chunk.id
    if not chunk.copies:
        return lexical.get(own, 0), dense.get(own, 0)
    ids = own, *chunk.copies
    by_words, by_meaning = (min(filter(None, map(ranks.get, ids)), default=0) for ranks in (lexical, dense))
    return by_words, by_meaning
