"""Each corpus's own embedder, and the vectors that it lacks."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from psycopg import sql

from leafscar.corpus import storage
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.text.context import embedded
from leafscar.corpus.vectors import Embedder, Vectors
from leafscar.errors import FailedPrecondition
from leafscar.ledger import Ledger, passages
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.record.format import fact_of

Load = Callable[[str, str], Embedder | None]
"""Loads an embedder from its name and its recorded source, if any. It may block."""

_RETRY_SECONDS = 30
_TEXTS_AT_ONCE = 128
_LACKING = """
    FROM versions JOIN chunks c USING (version) WHERE corpus = %s
    AND NOT EXISTS (SELECT FROM {vectors} v WHERE (v.version, v.chunk) = (c.version, c.chunk))"""
_PAGE = f"SELECT version, chunk {_LACKING} AND (version, chunk) > (%s, %s) ORDER BY version, chunk LIMIT 64"
_STILL = f"SELECT version, chunk {_LACKING} AND (version, chunk) BETWEEN (%s, %s) AND (%s, %s)"


class Embedders:
    """The service's embedder, the candidate's, and the earlier ones that corpora use until they are reindexed."""

    def __init__(
        self, ledger: Ledger, present: Embedder, source: str, load: Load, candidate: Embedder | None = None
    ) -> None:
        self._ledger, self.present, self.source, self._load = ledger, present, source, load
        self.candidate = candidate
        self._earlier: dict[str, Embedder] = {}
        self._tried: dict[str, float] = {}
        self._loading = asyncio.Lock()

    async def of(self, corpus: Corpus) -> Embedder:
        if self.candidate and corpus.embedder == self.candidate.name:
            return self.candidate
        if corpus.embedder != self.present.name and corpus.embedder not in self._earlier:
            async with self._loading:
                await self._try_to_load(corpus)
        embedder = self._earlier.get(corpus.embedder, self.present)
        corpus.check_embedder(embedder)
        return embedder

    async def under_candidate(self, corpus: Corpus) -> Corpus:
        if not self.candidate:
            return corpus
        return corpus.under(self.candidate.name, await self.candidate.dimensions())

    async def close(self) -> None:
        for embedder in self._earlier.values():
            await embedder.close()

    async def _try_to_load(self, corpus: Corpus) -> None:
        name, now = corpus.embedder, time.monotonic()
        if name in self._earlier or now < self._tried.get(name, now):
            return
        async with self._ledger.database.connection() as connection:  # From the event, which has a MAC.
            event = await self._ledger.event(connection, corpus.id, corpus.settings_seq)
        self._tried[name] = now + _RETRY_SECONDS
        with suppress(FailedPrecondition):
            recorded = fact_of(event)
            embedder = await asyncio.to_thread(self._load, recorded.embedder, recorded.embedder_source)
            if embedder and embedder.name == name:
                self._earlier[name] = embedder
            elif embedder:
                await embedder.close()


async def embed(
    corpus: Corpus, embedder: Embedder, texts: Sequence[str], into: dict[str, Vectors]
) -> AsyncIterator[int]:
    """Embeds the texts in batches. Before each batch, yields how many are done."""
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        yield start
        some = texts[start : start + _TEXTS_AT_ONCE]
        into.update(zip(some, await embedder.embed_passages(some), strict=True))
        corpus.check_vector(into[some[0]][0])


async def lacking(connection: Connection, corpus: Corpus) -> int:
    """How many of the corpus's chunks have no vector."""
    return int(await value(connection, _on(corpus, f"SELECT count(*) {_LACKING}"), (corpus.id,)))


async def fill(ledger: Ledger, corpus: Corpus, embedder: Embedder) -> AsyncIterator[int]:
    """Embeds the chunks that have no vector, and yields how many each step did. Each step commits alone."""
    last: Sequence[int] = (0, 0)
    while keys := await ledger.database.rows(_on(corpus, _PAGE), (corpus.id, *last)):
        async with ledger.database.connection() as connection:
            page = (
                await passages.named(connection, [f"{version}_{chunk}" for version, chunk in keys])
            ).values()
        texts, last = [embedded(each.open(ledger.keys).passage) for each in page], keys[-1]
        if not texts:
            continue  # They have just been erased.
        vectors = await embedder.embed_passages(texts)
        corpus.check_vector(vectors[0][0])
        async with ledger.database.transaction(corpus.id) as connection:
            # An erasure, or a concurrent `fill`, may have changed the chunks meanwhile.
            still = set(await rows(connection, _on(corpus, _STILL), (corpus.id, *keys[0], *last)))
            found = ((each.version, each.chunk, vector) for each, vector in zip(page, vectors, strict=True))
            await storage.write_vectors(connection, corpus, (each for each in found if each[:2] in still))
        yield len(page)


def _on(corpus: Corpus, query: str) -> sql.Composed:
    return sql.SQL(query).format(vectors=corpus.vectors)
