"""Moves a corpus to another embedder, chunk size or analyzer while it stays searchable.

Each stage reads its remaining work from what is stored, so an interrupted reindex simply runs again.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from leafscar.corpus import catalog, embedding, storage
from leafscar.corpus.catalog import Catalog, Corpus
from leafscar.corpus.drafts import Draft
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.graphs import Graphs
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.text.clauses import WHOLE_TOKENS
from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.ledger import Author, Ledger, changes, passages
from leafscar.ledger.postgres import rows
from leafscar.operations.turns import in_thread
from leafscar.record.format import passages_hash
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.corpus_pb2 import ReindexCorpusResponse as Progress
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import CorpusReindexed, DocumentRechunked

# A document of one chunk stays one, unless that chunk is larger than any would now be.
_TO_CUT = f"""
    SELECT version, first_chunk, chunks, chunk_tokens FROM versions WHERE corpus = %(corpus)s AND valid_to IS NULL
    AND (chunks > 1 OR chunk_tokens > greatest(%(size)s, {WHOLE_TOKENS})) ORDER BY version"""


@dataclass(frozen=True)
class Reindexer:
    ledger: Ledger
    catalog: Catalog
    embedders: Embedders
    indexer: Indexer
    graphs: Graphs

    async def reindex(
        self, author: Author, corpus: Corpus, analyzer: str, chunk_tokens: int
    ) -> AsyncIterator[Progress]:
        wanted = await self._wanted(corpus, analyzer, chunk_tokens)
        async for progress in self._embed(wanted, partial(self._switch, author, wanted)):
            yield progress
        to_cut = await self.ledger.database.rows(_TO_CUT, {"corpus": corpus.id, "size": wanted.chunk_tokens})
        for done, (version, first, chunks, size) in enumerate(to_cut, 1):
            if await self._cut_again(author, wanted, version, range(first, first + chunks), size):
                yield Progress(stage=Progress.STAGE_CHUNKING, done=done, total=len(to_cut))
        async for done, total in self.indexer.build_beside(author, wanted):
            yield Progress(stage=Progress.STAGE_INDEXING, done=done, total=total)
        await self.indexer.catch_up(await self.catalog.refreshed(corpus))

    async def embed_for_candidate(self, corpus: Corpus) -> AsyncIterator[Progress]:
        """Fills the table that a reindex with that embedder would, and switches nothing."""
        if not self.embedders.candidate:
            raise FailedPrecondition("The candidate has no embedder. Set LEAFSCAR_CANDIDATE_EMBEDDER.")
        wanted = await self.embedders.under_candidate(corpus)
        catalog.check_dimensions(wanted.dimensions)
        async for progress in self._embed(wanted, partial(self._lacking, wanted)):
            yield progress

    async def _wanted(self, corpus: Corpus, analyzer: str, chunk_tokens: int) -> Corpus:
        dimensions = await self.catalog.check(analyzer, chunk_tokens)
        wanted = replace(
            corpus, analyzer=analyzer or corpus.analyzer, chunk_tokens=chunk_tokens or corpus.chunk_tokens
        )
        return wanted.under(self.embedders.present.name, dimensions)

    async def _embed(self, wanted: Corpus, count: Callable[[], Awaitable[int]]) -> AsyncIterator[Progress]:
        """Fills and indexes a table of vectors beside the one in use, until `count` finds none missing."""
        database, done = self.ledger.database, 0
        async with database.transaction(wanted.id) as connection:  # So that an erasure knows of the table.
            await connection.execute(
                "SELECT create_vectors(%s, %s)", (wanted.vectors_name, wanted.dimensions)
            )
        while True:
            if lacking := await self._lacking(wanted):
                total = done + lacking
                async for step in embedding.fill(self.ledger, wanted, await self.embedders.of(wanted)):
                    done += step
                    yield Progress(stage=Progress.STAGE_EMBEDDING, done=done, total=max(total, done))
            await self.graphs.build(wanted.vectors_name)
            if not await count():
                return

    async def _lacking(self, wanted: Corpus) -> int:
        async with self.ledger.database.connection() as connection:
            return await embedding.lacking(connection, wanted)

    async def _switch(self, author: Author, wanted: Corpus) -> int:
        """Returns how many vectors are missing. If none is, switches the corpus to the wanted settings."""
        kept = {wanted.vectors_name, (await self.embedders.under_candidate(wanted)).vectors_name}
        async with self.ledger.database.transaction(wanted.id) as connection:
            if lacking := await embedding.lacking(connection, wanted):
                return lacking
            if not wanted.is_set_up_like(before := await catalog.live(connection, wanted.id)):
                fact = CorpusReindexed(
                    embedder=wanted.embedder,
                    embedder_source=self.embedders.source,
                    dimensions=wanted.dimensions,
                    analyzer=wanted.analyzer,
                    chunk_tokens=wanted.chunk_tokens,
                    vectors=wanted.vectors_name,
                )
                await self.ledger.write(connection, wanted.id, author, Event(corpus_reindexed=fact))
                await changes.write(
                    self.ledger, connection, author, wanted.id, _parts(before), _parts(wanted)
                )
            for table in set(await storage.vector_tables(connection, wanted)) - kept:
                await connection.execute("SELECT drop_vectors(%s)", (table,))
            return 0

    async def _cut_again(self, author: Author, corpus: Corpus, version: int, old: range, size: int) -> bool:
        """Returns whether it did. At the same size, it does so only for tables that an earlier release cut up."""
        keys = self.ledger.keys
        async with self.ledger.database.connection() as connection:
            before = [row.open(keys).passage async for row in passages.of_version(connection, version, old)]
        is_sized = size == corpus.chunk_tokens
        if not before or (is_sized and any(passage.table for passage in before)):
            return False  # It has been erased, or needs nothing.
        draft = await in_thread(Draft.again, before, corpus.chunk_tokens)
        if is_sized and not any(each.read(Passage).table for each in draft.passages):
            return False
        async with self.ledger.database.connection() as connection:
            vectors = await storage.vectors_by_text(connection, corpus, version)
        new = [text for text in dict.fromkeys(draft.texts) if text not in vectors]
        async for _ in embedding.embed(corpus, self.embedders.present, new, into=vectors):
            pass
        async with self.ledger.database.transaction(corpus.id) as connection:
            if not corpus.is_set_up_like(await catalog.live(connection, corpus.id)):
                raise Unavailable("Another reindex has changed the corpus's settings. Run this one again.")
            query = "SELECT first_chunk FROM versions WHERE version = %s AND valid_to IS NULL"
            if await rows(connection, query, (version,)) != [(old.start,)]:
                return False  # It was replaced, erased or cut again meanwhile.
            await storage.unindex(connection, await storage.vector_tables(connection, corpus), [version])
            await storage.write_chunks(connection, keys, corpus, [(version, old.stop, draft)], vectors)
            fact = DocumentRechunked(
                version=version,
                first_chunk=old.stop,
                chunks=len(draft.passages),
                passages_hash=passages_hash(draft.passages),
                chunk_tokens=corpus.chunk_tokens,
            )
            await self.ledger.write(connection, corpus.id, author, Event(document_rechunked=fact))
        return True


def _parts(corpus: Corpus) -> changes.Parts:
    return {"embedder": corpus.embedder, "chunk size": str(corpus.chunk_tokens)}
