"""Scores the chunks that a turn found by how well they fit the run's question."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import FIFOCache

from leafscar.corpus.scope import Scope
from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.harness.state import Run
from leafscar.ledger.postgres import Database
from leafscar.search.retrieval.dense import Dense
from leafscar.search.retrieval.fit import Fit
from leafscar.search.retrieval.focus import Focuser
from leafscar.search.retrieval.hybrid import Ranking
from leafscar.search.retrieval.query_vectors import QueryVectors
from leafscar.v1.common_pb2 import Chunk, Gap


@dataclass(frozen=True)
class Scorer:
    database: Database
    focuser: Focuser
    dense: Dense
    query_vectors: QueryVectors
    _fits: FIFOCache[tuple[str, ...], Fit] = field(default_factory=lambda: FIFOCache(1024))
    """By run and embedders."""

    async def score(
        self, run: Run, scope: Scope, chunks: Sequence[Chunk], own: Ranking | None
    ) -> Sequence[Gap]:
        """Returns the names and periods that were not found. `own` is this turn's search for the question itself."""
        key = run.name, *(each.corpus.embedder for each in scope.snapshots)
        if (fit := self._fits.get(key)) is None:
            fit = self._fits[key] = (
                Fit(run.sought, own.focus, own.vectors, own.glossary) if own else await self._fit(run, scope)
            )
        similarities = _similarities(own, chunks) if own else {}
        for part in scope.parts if fit.vectors and not similarities else ():
            cosines = await self.dense.similarities(
                part, fit.vectors[part.corpus.embedder], {c.id for c in chunks}
            )
            similarities |= await self.query_vectors.scaled(part.corpus, cosines)
        return await fit.score(self.database, scope, chunks, similarities)

    async def _fit(self, run: Run, scope: Scope) -> Fit:
        focus, vectors = await self.focuser.focus(scope, run.sought), {}
        with suppress(Unavailable, FailedPrecondition):  # Grep and read need no embedder. Wording must do.
            for part in scope.parts:
                await self.query_vectors.scaled(part.corpus, {})
            vectors = await self.query_vectors.by_embedder(scope, focus.rest if focus else run.sought)
        return Fit(run.sought, focus, vectors)


def _similarities(found: Ranking, chunks: Sequence[Chunk]) -> dict[str, float]:
    """What dense retrieval did not propose is no closer than the last that it did."""
    least = min(found.similarities.values(), default=0)
    return {chunk.id: found.similarities.get(chunk.id, least) for chunk in chunks if found.similarities}
