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
from leafscar.v1.common_pb2 import Chunk


@dataclass(frozen=True)
class Scorer:
    database: Database
    focuser: Focuser
    dense: Dense
    query_vectors: QueryVectors
    _fits: FIFOCache[tuple[str, str], Fit] = field(default_factory=lambda: FIFOCache(1024))
    """By run and embedder."""

    async def score(self, run: Run, scope: Scope, chunks: Sequence[Chunk], own: Ranking | None) -> None:
        """`own` is this turn's search for the question itself, if it has one."""
        if (fit := self._fits.get(key := (run.name, scope.corpus.embedder))) is None:
            fit = self._fits[key] = (
                Fit(run.query, own.focus, own.vector) if own else await self._fit(run, scope)
            )
        similarities = dict(own.similarities if own else {})
        if similarities:  # What dense retrieval did not propose is no closer than the last that it did.
            least = min(similarities.values())
            similarities = {chunk.id: similarities.get(chunk.id, least) for chunk in chunks}
        elif fit.vector is not None:
            cosines = await self.dense.similarities(scope, fit.vector, {chunk.id for chunk in chunks})
            similarities = await self.query_vectors.scaled(scope.corpus, cosines)
        await fit.score(self.database, scope, chunks, similarities)

    async def _fit(self, run: Run, scope: Scope) -> Fit:
        focus, vector = await self.focuser.focus(scope, run.query), None
        with suppress(Unavailable, FailedPrecondition):  # Grep and read need no embedder. Wording must do.
            await self.query_vectors.scaled(scope.corpus, {})
            vector = await self.query_vectors.of(scope.corpus, focus.rest if focus else run.query)
        return Fit(run.query, focus, vector)
