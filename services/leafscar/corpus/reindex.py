"""Moves a corpus to another embedder, chunk size or analyzer while it stays searchable.

Each stage reads its remaining work from what is stored, so an interrupted reindex simply runs again.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from hashlib import sha256

from leafscar.corpus import catalog, embedding, storage
from leafscar.corpus.catalog import Catalog, Corpus
from leafscar.corpus.drafts import Draft
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.text.clauses import WHOLE_TOKENS
from leafscar.errors import Unavailable
from leafscar.ledger import Author, Ledger, passages
from leafscar.ledger.postgres import rows
from leafscar.operations.turns import in_thread
from leafscar.record.format import passages_hash, short_id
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

    async def reindex(
        self, author: Author, corpus: Corpus, analyzer: str, chunk_tokens: int
    ) -> AsyncIterator[Progress]:
        wanted = await self._wanted(corpus, analyzer, chunk_tokens)
        async for progress in self._embed_and_switch(author, wanted):
            yield progress
        to_cut = await self.ledger.database.rows(_TO_CUT, {"corpus": corpus.id, "size": wanted.chunk_tokens})
        for done, (version, first, chunks, size) in enumerate(to_cut, 1):
            if await self._cut_again(author, wanted, version, range(first, first + chunks), size):
                yield Progress(stage=Progress.STAGE_CHUNKING, done=done, total=len(to_cut))
        async for done, total in self.indexer.build_beside(wanted):
            yield Progress(stage=Progress.STAGE_INDEXING, done=done, total=total)
        await self.indexer.catch_up(await self.catalog.refreshed(corpus))

    async def _wanted(self, corpus: Corpus, analyzer: str, chunk_tokens: int) -> Corpus:
        dimensions, embedder = await self.catalog.check(analyzer, chunk_tokens), self.embedders.present.name
        wanted = replace(
            corpus, analyzer=analyzer or corpus.analyzer, chunk_tokens=chunk_tokens or corpus.chunk_tokens
        )
        if (embedder, dimensions) == (corpus.embedder, corpus.dimensions):
            return wanted
        table = f"{corpus.short_id}_{short_id(sha256(f'{embedder} {dimensions}'.encode()).digest())}"
        return replace(wanted, embedder=embedder, dimensions=dimensions, own_vectors=table)

    async def _embed_and_switch(self, author: Author, wanted: Corpus) -> AsyncIterator[Progress]:
        """Fills a new table of vectors beside the one in use, until it has caught up with ingests, and switches."""
        database, done = self.ledger.database, 0
        async with database.transaction(wanted.id) as connection:  # So that an erasure knows of the table.
            await connection.execute(
                "SELECT create_vectors(%s, %s)", (wanted.vectors_name, wanted.dimensions)
            )
        while lacking := await self._switch(author, wanted):
            total = done + lacking
            async for count in embedding.fill(self.ledger, wanted, self.embedders.present):
                done += count
                yield Progress(stage=Progress.STAGE_EMBEDDING, done=done, total=max(total, done))

    async def _switch(self, author: Author, wanted: Corpus) -> int:
        """Returns how many vectors are missing. If none is, switches the corpus to the wanted settings."""
        async with self.ledger.database.transaction(wanted.id) as connection:
            if lacking := await embedding.lacking(connection, wanted):
                return lacking
            if not wanted.is_set_up_like(await catalog.live(connection, wanted.id)):
                fact = CorpusReindexed(
                    embedder=wanted.embedder,
                    embedder_source=self.embedders.source,
                    dimensions=wanted.dimensions,
                    analyzer=wanted.analyzer,
                    chunk_tokens=wanted.chunk_tokens,
                    vectors=wanted.vectors_name,
                )
                await self.ledger.write(connection, wanted.id, author, Event(corpus_reindexed=fact))
            for table in set(await storage.vector_tables(connection, wanted)) - {wanted.vectors_name}:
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
            await storage.unindex(connection, [corpus.vectors_name], [version])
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
