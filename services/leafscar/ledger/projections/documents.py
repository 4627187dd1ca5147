"""What a corpus's own stream changes in the current tables: its settings, its versions and its erasures."""

from collections.abc import Iterator
from datetime import UTC
from hashlib import sha256
from typing import Any

from google.protobuf.message import Message

from leafscar.ledger.postgres import Statement
from leafscar.ledger.postgres.statements import insert, update
from leafscar.ledger.projections.facets import document_facets
from leafscar.ledger.projections.spelling import walls_of, words_of
from leafscar.record.format import place_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import DocumentAdded, Owner


def name_digest(document_id: str) -> str:
    """Stands for the file of a version that has no origin."""
    return sha256(document_id.rpartition("/")[2].encode()).hexdigest()


_SETTINGS = "embedder", "dimensions", "analyzer"
_RESTRICT = """
    UPDATE versions SET readers = %s, walls = ARRAY(SELECT DISTINCT unnest(walls || %s::text[]) ORDER BY 1)
    WHERE document_key = %s AND NOT erased"""
SET_VERSION = "UPDATE corpora SET version = %s WHERE id = %s"
_SUPERSEDE = """
    UPDATE versions SET readers = %s, walls = ARRAY(SELECT DISTINCT unnest(own_walls || %s::text[]) ORDER BY 1),
        outdated = false WHERE document_key = %s AND NOT erased"""
_END_VALIDITY = "UPDATE versions SET valid_to = %s, changed = %s WHERE document_key = %s AND valid_to IS NULL"
_MARK_DELETED = "UPDATE versions SET deleted = true WHERE document_key = %s"
_MARK_OUTDATED = "UPDATE versions SET outdated = true WHERE document_key = %s"
_NOTE_LOST = """
    INSERT INTO restricted_documents VALUES (%s, %s, %s) ON CONFLICT (document_key)
    DO UPDATE SET had_readers = excluded.had_readers, had_denied = excluded.had_denied"""


def changes(event: Event) -> Iterator[Statement]:
    corpus, seq, time = event.stream, event.seq, event.time.ToDatetime(UTC)
    match event.WhichOneof("fact"):
        case "corpus_created":
            new = event.corpus_created
            size = new.chunk_tokens or 512  # Release 0.1.0 recorded none.
            yield insert(
                "corpora",
                **_fields(new, *_SETTINGS),
                chunk_tokens=size,
                id=corpus,
                name=new.content.name,
                created=time,
            )
        case "corpus_reindexed":
            yield update(
                "corpora",
                "id",
                **_fields(event.corpus_reindexed, *_SETTINGS, "chunk_tokens", "vectors"),
                id=corpus,
                settings_seq=seq,
            )
        case "glossary_set":
            yield update("corpora", "id", id=corpus, glossary_seq=seq)
        case "document_rechunked":
            yield update(
                "versions",
                "version",
                **_fields(event.document_rechunked, "version", "first_chunk", "chunks", "chunk_tokens"),
                changed=seq,
            )
        case "corpus_deleted":
            yield update("corpora", "id", id=corpus, deleted=True)
        case "document_added":
            added = event.document_added
            key, readers = added.document_key, list(added.content.readers)
            walls = walls_of(added.content.denied)
            yield _END_VALIDITY, (seq, seq, key)
            yield _SUPERSEDE, (readers, walls, key)
            yield insert(
                "versions",
                version=added.version,
                corpus=corpus,
                document_key=key,
                chunks=added.chunks,
                created=time,
                valid_from=seq,
                valid_to=None,
                changed=seq,
                readers=readers,
                own_readers=readers,
                walls=walls,
                own_walls=walls,
                facets=document_facets(added.content.id, added.content.metadata),
                title_words=" ".join(words_of(added.content.title)),
                id_words=" ".join(words_of(added.content.id)),
                erased=False,
                first_chunk=0,
                chunk_tokens=added.chunk_tokens,
                deleted=False,
                outdated=False,
                **(_owned(added.owner) if added.HasField("owner") else _unowned(added.content)),
            )
        case "original_recorded":
            original = event.original_recorded
            yield insert(
                "originals", version=original.version, seq=seq, fingerprint=original.content.fingerprint
            )
        case "documents_claimed":
            for claim in event.documents_claimed.claims:
                yield update("versions", "version", version=claim.version, **_owned(claim.owner))
        case "document_deleted":
            yield _END_VALIDITY, (seq, seq, event.document_deleted.document_key)
            yield _MARK_DELETED, (event.document_deleted.document_key,)
        case "document_outdated":
            yield _MARK_OUTDATED, (event.document_outdated.document_key,)
        case "document_restricted" if event.document_restricted.HasField("content"):
            closed = event.document_restricted
            yield (
                _RESTRICT,
                (list(closed.content.readers), walls_of(closed.content.denied), closed.document_key),
            )
        case "document_restricted":
            lost = event.document_restricted
            yield _NOTE_LOST, (lost.document_key, lost.had_readers, lost.had_denied)
        case "erasure_applied":
            yield from _erasure(event)
    yield SET_VERSION, (seq, corpus)


def _fields(fact: Message, *names: str) -> dict[str, Any]:
    return {name: getattr(fact, name) for name in names}


def _owned(owner: Owner) -> dict[str, str | bool | None]:
    return {
        "source": owner.source,
        "file": owner.file or None,
        "inode": owner.inode or None,
        "restricted": owner.restricted,
        "likeness": owner.likeness or None,
    }


def _unowned(content: DocumentAdded.Content) -> dict[str, str | bool | None]:
    """What releases 0.1.0 and 0.2.0 recorded in place of an owner. It is content, so an erasure takes it."""
    source, file = (name.replace("\0", "") for name in (content.origin.folder, content.origin.file))
    if content.id and not file:
        file = name_digest(content.id)
    return {
        "source": source or None,
        "file": file or None,
        "inode": None,
        "restricted": None,
        "likeness": None,
    }


# An owner is keyed hashes, which stay. Where `restricted` is null, `source` and `file` came from the content.
_ERASE_VERSIONS = """
    UPDATE versions SET erased = true, readers = '{}', own_readers = '{}', facets = '{}',
        walls = '{}', own_walls = '{}', title_words = '', id_words = '',
        source = CASE WHEN restricted IS NOT NULL THEN source END, valid_to = coalesce(valid_to, %s),
        file = CASE WHEN restricted IS NOT NULL THEN file END, changed = %s WHERE version = ANY (%s::int[])"""
_ERASE_ORIGINALS = "UPDATE originals SET fingerprint = '' WHERE version = ANY (%s::int[])"
_ERASE_RUNS = "UPDATE runs SET erased = 'whole', labels = NULL, words = NULL WHERE name = ANY (%s::text[])"
_REDACT_RUNS = "UPDATE runs SET erased = coalesce(erased, 'redacted') WHERE name = ANY (%s::text[])"
_ERASE_NAMES = "UPDATE users SET name = NULL, caseless = NULL WHERE id = ANY (%s::text[])"
BAR_TEXTS = "INSERT INTO barred_texts SELECT unnest(%s::text[]) ON CONFLICT DO NOTHING"


def _erasure(event: Event) -> Iterator[Statement]:
    erasure = event.erasure_applied
    erased, whole, redacted = list(erasure.versions), list(erasure.erased_runs), list(erasure.redacted_runs)
    yield insert(
        "erasures",
        id=erasure.id,
        corpus=event.stream,
        seq=event.seq,
        document_key=erasure.document_key or None,
        versions=erased,
        runs=whole + redacted,
        document_keys=[] if erasure.disposal else list(erasure.document_keys),
        notes=list(erasure.notes),
        created=event.time.ToDatetime(UTC),
        previewed=erasure.previewed or None,
    )
    yield _ERASE_VERSIONS, (event.seq, event.seq, erased)
    yield _ERASE_ORIGINALS, (erased,)
    yield _ERASE_RUNS, (whole,)
    yield _REDACT_RUNS, (redacted,)
    yield _ERASE_NAMES, ([place_of(note)[0] for note in erasure.notes],)
    yield BAR_TEXTS, ([text.text_key for text in erasure.barred],)
