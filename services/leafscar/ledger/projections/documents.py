"""What a corpus's own stream changes in the current tables: its settings, its versions and its erasures."""

from collections.abc import Iterator
from datetime import UTC
from hashlib import sha256

from sqlalchemy import any_, bindparam, case, false, func, null, select, true, update
from sqlalchemy.dialects.postgresql import insert

from leafscar.ledger.postgres.statements import Template, given, inserting, updating
from leafscar.ledger.projections import Change, tables
from leafscar.ledger.projections.facets import document_facets
from leafscar.ledger.projections.tables import INTEGERS, TEXTS, corpora, runs, versions
from leafscar.record.format import place_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import DocumentAdded, Owner


def name_digest(document_id: str) -> str:
    """Stands for the file of a version that has no origin."""
    return sha256(document_id.rpartition("/")[2].encode()).hexdigest()


_add_corpus = inserting(
    corpora, "id", "name", "embedder", "dimensions", "analyzer", "chunk_tokens", "created"
)
_set_up = updating(
    corpora, "embedder", "dimensions", "analyzer", "chunk_tokens", "vectors", "settings_seq", by="id"
)
_set_chunks = updating(versions, "first_chunk", "chunks", "chunk_tokens", "changed", by="version")
_set_deleted = updating(corpora, "deleted", by="id")
set_version = updating(corpora, "version", by="id")
_add_version = inserting(versions)
_set_owner = updating(versions, "source", "file", "inode", "restricted", "likeness", by="version")
_of_document = update(versions).filter_by(**given("document_key"))
_set_readers = Template(_of_document.where(~versions.c.erased).values(given("readers")))
_supersede = Template(
    _of_document.where(~versions.c.erased).values(given("readers")).values(outdated=false())
)
_note_restricted = Template(
    insert(tables.restricted_documents).values(given("document_key")).on_conflict_do_nothing()
)
_mark_outdated = Template(_of_document.values(outdated=true()))
_mark_deleted = Template(_of_document.values(deleted=true()))
_end_validity = Template(
    _of_document.where(versions.c.valid_to.is_(None)).values(
        valid_to=bindparam("seq"), changed=bindparam("seq")
    )
)


def changes(event: Event) -> Iterator[Change]:
    corpus, seq, time = event.stream, event.seq, event.time.ToDatetime(UTC)
    match event.WhichOneof("fact"):
        case "corpus_created":
            new = event.corpus_created
            yield _add_corpus(
                id=corpus,
                name=new.content.name,
                embedder=new.embedder,
                dimensions=new.dimensions,
                analyzer=new.analyzer,
                chunk_tokens=new.chunk_tokens,
                created=time,
            )
        case "corpus_reindexed":
            now = event.corpus_reindexed
            yield _set_up(
                id=corpus,
                embedder=now.embedder,
                dimensions=now.dimensions,
                analyzer=now.analyzer,
                chunk_tokens=now.chunk_tokens,
                vectors=now.vectors,
                settings_seq=seq,
            )
        case "document_rechunked":
            cut = event.document_rechunked
            yield _set_chunks(
                version=cut.version,
                first_chunk=cut.first_chunk,
                chunks=cut.chunks,
                chunk_tokens=cut.chunk_tokens,
                changed=seq,
            )
        case "corpus_deleted":
            yield _set_deleted(id=corpus, deleted=True)
        case "document_added":
            added = event.document_added
            key, readers = added.document_key, list(added.content.readers)
            yield _end_validity(document_key=key, seq=seq)
            yield _supersede(document_key=key, readers=readers)
            yield _add_version(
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
                facets=document_facets(added.content.id, added.content.metadata),
                erased=False,
                first_chunk=0,
                chunk_tokens=added.chunk_tokens,
                deleted=False,
                outdated=False,
                **(_owned(added.owner) if added.HasField("owner") else _unowned(added.content)),
            )
        case "documents_claimed":
            for claim in event.documents_claimed.claims:
                yield _set_owner(version=claim.version, **_owned(claim.owner))
        case "document_deleted":
            yield _end_validity(document_key=event.document_deleted.document_key, seq=seq)
            yield _mark_deleted(document_key=event.document_deleted.document_key)
        case "document_outdated":
            yield _mark_outdated(document_key=event.document_outdated.document_key)
        case "document_restricted":
            closed = event.document_restricted
            yield _note_restricted(document_key=closed.document_key)
            yield _set_readers(document_key=closed.document_key, readers=list(closed.content.readers))
        case "erasure_applied":
            yield from _erasure(event)
    yield set_version(id=corpus, version=seq)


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


_has_owner = versions.c.restricted.is_not(None)
_add_erasure = inserting(tables.erasures)
_erase_versions = Template(
    update(versions)
    .where(versions.c.version == any_(bindparam("versions", type_=INTEGERS)))
    .values(erased=true(), readers=[], own_readers=[], facets=[])
    .values(source=case((_has_owner, versions.c.source)), file=case((_has_owner, versions.c.file)))
    .values(valid_to=func.coalesce(versions.c.valid_to, bindparam("seq")), changed=bindparam("seq"))
)
_of_runs = update(runs).where(runs.c.name == any_(bindparam("runs", type_=TEXTS)))
_erase_runs = Template(_of_runs.values(erased="whole", labels=null(), words=null()))
_redact_runs = Template(_of_runs.values(erased=func.coalesce(runs.c.erased, "redacted")))
_erase_names = Template(
    update(tables.users)
    .where(tables.users.c.id == any_(bindparam("users", type_=TEXTS)))
    .values(name=null(), caseless=null())
)
bar_texts = Template(
    insert(tables.barred_texts)
    .from_select(["text_key"], select(func.unnest(bindparam("keys", type_=TEXTS))))
    .on_conflict_do_nothing()
)


def _erasure(event: Event) -> Iterator[Change]:
    erasure = event.erasure_applied
    erased, whole, redacted = list(erasure.versions), list(erasure.erased_runs), list(erasure.redacted_runs)
    yield _add_erasure(
        id=erasure.id,
        corpus=event.stream,
        seq=event.seq,
        document_key=erasure.document_key or None,
        versions=erased,
        runs=whole + redacted,
        document_keys=[] if erasure.disposal else list(erasure.document_keys),
        notes=list(erasure.notes),
    )
    yield _erase_versions(versions=erased, seq=event.seq)
    yield _erase_runs(runs=whole)
    yield _redact_runs(runs=redacted)
    yield _erase_names(users=[place_of(note)[0] for note in erasure.notes])
    yield bar_texts(keys=[text.text_key for text in erasure.barred])
