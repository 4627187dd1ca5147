"""Corpora and documents as one reader may see them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from leafscar.corpus.catalog import COLUMNS, Corpus
from leafscar.corpus.documents import Version, document_key, select_versions
from leafscar.corpus.sources import Sources
from leafscar.governance.access.reading import MAY_READ, Reader
from leafscar.ledger import Ledger
from leafscar.v1 import corpus_pb2
from leafscar.v1.common_pb2 import Origin
from leafscar.v1.corpus_pb2 import DocumentVersion

Fingerprint = corpus_pb2.ListFingerprintsResponse.Fingerprint


@dataclass(frozen=True)
class Listings:
    ledger: Ledger

    async def describe(self, corpus: Corpus, reader: Reader) -> corpus_pb2.Corpus:
        """Describes a corpus, counting only the documents that the reader may read."""
        query = f"""SELECT count(*), coalesce(sum(chunks), 0) FROM versions
                    WHERE corpus = %(corpus)s AND valid_to IS NULL AND {MAY_READ}"""
        parameters = reader.parameters | {"corpus": corpus.id}
        [(documents, chunks)] = await self.ledger.database.rows(query, parameters)
        described = corpus_pb2.Corpus(
            name=corpus.name,
            resource_name=corpus.id,
            embedder=corpus.embedder,
            analyzer=corpus.analyzer,
            version=corpus.version,
            documents=documents,
            chunks=chunks,
            chunk_tokens=corpus.chunk_tokens,
        )
        described.create_time.FromDatetime(corpus.created)
        return described

    async def corpora(self, keys: Collection[str] | None, after: str, limit: int) -> list[Corpus]:
        """The live corpora on which these principals have a role; all, for None."""
        query = f"""SELECT {COLUMNS} FROM corpora WHERE NOT deleted AND name > %s AND (%s OR EXISTS (
                        SELECT FROM grants WHERE principal_key = ANY (%s) AND corpus IN (corpora.id, '*')))
                    ORDER BY name LIMIT %s"""
        found = await self.ledger.database.rows(query, (after, keys is None, list(keys or ()), limit))
        return [Corpus(*row) for row in found]

    async def documents(
        self, corpus: Corpus, reader: Reader, after: int, limit: int, *, restricted: bool = False
    ) -> list[Version]:
        """The current versions that the reader may read."""
        condition = f"""corpus = %(corpus)s AND version > %(after)s AND valid_to IS NULL AND {MAY_READ}
                        AND (NOT %(restricted)s OR readers <> '{{}}' OR walls <> '{{}}')
                        ORDER BY version LIMIT %(limit)s"""
        parameters = {"corpus": corpus.id, "after": after, "restricted": restricted, "limit": limit}
        async with self.ledger.database.connection() as connection:
            parameters |= reader.parameters
            return await select_versions(connection, self.ledger.keys, condition, parameters)

    async def fingerprints(
        self, corpus: Corpus, reader: Reader, origins: Sequence[Origin], after: int, limit: int
    ) -> list[Fingerprint]:
        """A version that a restore has touched has none, so that it is ingested again."""
        query = f"""
            SELECT version, fingerprint FROM versions, LATERAL (
                SELECT fingerprint FROM originals WHERE version = versions.version ORDER BY seq DESC LIMIT 1) last
            WHERE corpus = %(corpus)s AND source = ANY (%(sources)s) AND version > %(after)s AND valid_to IS NULL
            AND (readers, walls, outdated) = (own_readers, own_walls, false) AND fingerprint <> '' AND {MAY_READ}
            ORDER BY version LIMIT %(limit)s"""
        sources = [Sources(self.ledger.keys, corpus).owner_of(origin).source for origin in origins]
        parameters = {"corpus": corpus.id, "sources": sources, "after": after, "limit": limit}
        found = await self.ledger.database.rows(query, parameters | reader.parameters)
        return [Fingerprint(version=version, value=value) for version, value in found]

    async def withhold(self, reader: Reader, versions: Sequence[DocumentVersion]) -> None:
        """Clears the title, metadata and source of each version that the reader may not read."""
        async with self.ledger.database.connection() as connection:
            hidden = await reader.hidden(connection, [each.version for each in versions])
        for each in versions:
            if each.version in hidden:
                each.title, each.withheld = "", True
                each.ClearField("metadata")
                each.ClearField("source")

    async def is_hidden(self, reader: Reader, version: int) -> bool:
        async with self.ledger.database.connection() as connection:
            return bool(await reader.hidden(connection, [version]))

    async def hidden(
        self, corpus: Corpus, clearance: Sequence[str], document_ids: Sequence[str]
    ) -> list[str]:
        """The ids of the given documents, current or deleted, that this clearance does not open."""
        ids = {document_key(self.ledger.keys, corpus, id_): id_ for id_ in document_ids}
        query = """SELECT document_key FROM (
                       SELECT DISTINCT ON (document_key) * FROM versions WHERE document_key = ANY (%s)
                       ORDER BY document_key, erased, version DESC) latest
                   WHERE NOT may_read(latest, %s::text[], true)"""
        return [ids[key] for (key,) in await self.ledger.database.rows(query, (list(ids), list(clearance)))]
