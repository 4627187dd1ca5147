"""Reading and deleting documents."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import LiteralString

from leafscar.corpus import catalog, originals
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.sources import Sources, is_file
from leafscar.errors import InvalidArgument, NotFound
from leafscar.ledger import Author, Keyring, Ledger, passages, requested, stored
from leafscar.ledger.postgres import Connection, Parameters, int_array, rows
from leafscar.ledger.projections.spelling import denied_by, unicode_forms, walls_of
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.corpus_pb2 import DeleteDocumentsRequest, Document, DocumentVersion
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import DocumentAdded, DocumentDeleted, Owner


@dataclass(frozen=True)
class Version:
    key: str
    digest: bytes
    described: DocumentVersion
    content: DocumentAdded.Content
    owner: Owner | None
    """None for a version of release 0.1.0 or 0.2.0 that no ingest has claimed."""


def document_key(keys: Keyring, corpus: Corpus, document_id: str) -> str:
    return keys.hide("document", corpus.id, document_id)


def not_found(corpus: Corpus, document_id: str) -> NotFound:
    return NotFound(f"There is no document {document_id[:200]!r} in {corpus.name}.", field="document_id")


async def select_versions(
    connection: Connection, keys: Keyring, condition: LiteralString, parameters: Parameters
) -> list[Version]:
    """`condition` follows WHERE in a query on `versions`."""
    query = f"""SELECT corpus, valid_from, valid_to, readers, walls, first_chunk, chunks,
                       source, file, inode, restricted
                FROM (SELECT * FROM versions WHERE {condition}) v ORDER BY version"""
    found = await rows(connection, query, parameters)
    events, versions = await stored.at(connection, [row[:2] for row in found]), []
    for corpus, seq, valid_to, readers, walls, first_chunk, chunks, source, file, inode, restricted in found:
        if (corpus, seq) not in events:
            continue  # Verification reports it.
        event = events[corpus, seq].open(keys)
        added = event.document_added
        described = DocumentVersion(
            id=added.content.id,
            version=added.version,
            title=added.content.title,
            metadata=added.content.metadata,
            readers=readers,
            own_readers=added.content.readers,
            own_denied=added.content.denied,
            denied=[*added.content.denied, *denied_by(sorted({*walls} - {*walls_of(added.content.denied)}))],
            first_chunk=first_chunk,
            chunks=chunks,
            create_time=event.time,
            valid_from=event.seq,
            valid_to=valid_to,
            erased=event.erased,
            origin=added.content.origin if added.content.HasField("origin") else None,
        )
        owner = None if restricted is None else Owner(source=source, file=file, inode=inode)
        versions.append(Version(added.document_key, added.content.digest, described, added.content, owner))
    return versions


async def current_versions(
    connection: Connection, keys: Keyring, wanted: Collection[str]
) -> dict[str, Version]:
    found = await select_versions(
        connection, keys, "document_key = ANY (%s) AND valid_to IS NULL", (list(wanted),)
    )
    return {version.key: version for version in found}


async def mark_deleted(
    connection: Connection, keys: Keyring, corpus: Corpus, versions: Sequence[DocumentVersion]
) -> None:
    """Sets `delete_time` on each version that a deletion ended."""
    ended = {(corpus.id, each.valid_to): each for each in versions if each.valid_to}
    for place, row in (await stored.at(connection, ended)).items():
        if (event := row.open(keys)).HasField("document_deleted"):
            ended[place].delete_time.CopyFrom(event.time)


@dataclass(frozen=True)
class Documents:
    ledger: Ledger

    async def get(self, corpus: Corpus, document_id: str, version: int = 0) -> Version | None:
        """That version, or with 0 the latest, even if it was deleted or erased."""
        condition = "document_key = %s AND %s IN (version, 0) ORDER BY version DESC LIMIT 1"
        parameters = document_key(self.ledger.keys, corpus, document_id), version
        async with self.ledger.database.connection() as connection:
            found = await select_versions(connection, self.ledger.keys, condition, parameters)
            await originals.add_to(connection, self.ledger.keys, [each.described for each in found])
        return found[0] if found else None

    async def chunks(self, version: DocumentVersion, start: int, limit: int) -> list[Chunk]:
        indexes = range(max(start, version.first_chunk), version.first_chunk + version.chunks)
        ids = [f"{version.version}_{index}" for index in indexes[:limit]]
        async with self.ledger.database.connection() as connection:
            found = await passages.named(connection, ids)
        return [found[chunk_id].open(self.ledger.keys) for chunk_id in ids if chunk_id in found]

    async def history(self, corpus: Corpus, document_id: str, after: int, limit: int) -> list[Version]:
        condition = "document_key = %s AND version > %s ORDER BY version LIMIT %s"
        key = document_key(self.ledger.keys, corpus, document_id)
        async with self.ledger.database.connection() as connection:
            found = await select_versions(connection, self.ledger.keys, condition, (key, after, limit))
            described = [each.described for each in found]
            await mark_deleted(connection, self.ledger.keys, corpus, described)
            await originals.add_to(connection, self.ledger.keys, described)
        if not found and not after:
            raise not_found(corpus, document_id)
        return found

    async def numbers(self, corpus: Corpus, document_id: str) -> list[int]:
        """The document's version numbers, oldest first."""
        query = "SELECT version FROM versions WHERE document_key = %s ORDER BY version"
        if not (
            found := await self.ledger.database.rows(
                query, (document_key(self.ledger.keys, corpus, document_id),)
            )
        ):
            raise not_found(corpus, document_id)
        return [version for (version,) in found]

    async def are_erased(self, versions: Iterable[int]) -> bool:
        query = "SELECT FROM versions WHERE version = ANY (%s::int[]) AND NOT erased LIMIT 1"
        return not await self.ledger.database.rows(query, (int_array(versions),))

    async def numbered(self, versions: Iterable[int]) -> dict[int, DocumentVersion]:
        async with self.ledger.database.connection() as connection:
            found = await select_versions(
                connection, self.ledger.keys, "version = ANY (%s::int[])", (int_array(versions),)
            )
        return {each.described.version: each.described for each in found}

    async def respell(self, corpus: Corpus, documents: Sequence[Document]) -> None:
        """Gives each file the id that the corpus knows it by, if its name has come in another Unicode form."""
        files = [each for each in documents if is_file(each) and not each.id.isascii()]
        forms = [unicode_forms(each.id) for each in files]
        keys = {id_: document_key(self.ledger.keys, corpus, id_) for ids in forms for id_ in ids}
        if not keys:
            return
        query = """SELECT document_key, bool_or(valid_to IS NULL) FROM versions
                   WHERE document_key = ANY (%s) GROUP BY 1"""
        is_current: dict[str, bool] = dict(await self.ledger.database.rows(query, (list(keys.values()),)))
        for file, ids in zip(files, forms, strict=True):
            known = [id_ for id_ in ids if keys[id_] in is_current]
            file.id = max(known, key=lambda id_: is_current[keys[id_]], default=file.id)

    async def delete(self, author: Author, corpus: Corpus, request: DeleteDocumentsRequest) -> list[str]:
        """Deletes documents, and returns the ids that a sync keeps because they belong to other sources."""
        if not request.document_ids:
            raise InvalidArgument("Name the documents to delete.")
        wanted = {document_key(self.ledger.keys, corpus, id_): id_ for id_ in request.document_ids}
        sources = Sources(self.ledger.keys, corpus)
        may_delete = sources.reach_of_sync(request.sources, allow_takeover=request.allow_takeover)
        async with self.ledger.database.transaction(corpus.id) as connection:
            is_repeat = await self.ledger.repeated(connection, author) is not None
            writer = await self.ledger.writer(connection, corpus.id, author)
            current = await current_versions(connection, self.ledger.keys, wanted)
            kept = {
                key: wanted[key]
                for key, held in current.items()
                if request.sources and not may_delete(held.owner or sources.owner_before(held.content))
            }
            if is_repeat:
                return list(kept.values())
            await catalog.live(connection, corpus.id)
            for at, key in enumerate(key for key in wanted if key not in kept):
                if key not in current:
                    raise not_found(corpus, wanted[key])
                event = Event(document_deleted=DocumentDeleted(document_key=key))
                writer.add(event if at else requested(event, author))
            if not request.dry_run:
                await writer.flush(connection)
            return list(kept.values())
