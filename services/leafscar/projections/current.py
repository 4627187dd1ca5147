"""The tables that commands check."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC
from hashlib import sha256
from itertools import islice

from sqlalchemy import Table, Text, any_, bindparam, case, delete, false, func, null, select, true, update
from sqlalchemy.dialects.postgresql import insert

from leafscar.harness.state import version_of
from leafscar.projections import Change, tables
from leafscar.projections.facets import document_facets
from leafscar.projections.statements import Template, given
from leafscar.projections.tables import INTEGERS, TEXTS, corpora, draws, runs, verdicts, versions
from leafscar.record.format import is_note, place_of
from leafscar.v1.common_pb2 import ROLE_DELEGATE
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import DocumentAdded, GrantChanged, Owner

TABLES = (
    *("corpora", "versions", "runs", "requests", "callers", "grants", "api_keys"),
    *("users", "citations", "notes", "holds", "erasures", "draws", "verdicts", "judged", "recoveries"),
    *("key_names", "barred_texts"),
)
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W_\u0e00-\u0eff\u2e80-\u9fff]{1,60}")


def _insert(table: Table, *columns: str) -> Template:
    """Of these columns, or else of all."""
    return Template(insert(table).values(given(*columns or table.c.keys())))


def _update(table: Table, *columns: str, by: str) -> Template:
    return Template(update(table).values(given(*columns)).filter_by(**given(by)))


def _delete(table: Table, *key: str) -> Template:
    return Template(delete(table).filter_by(**given(*key)))


def changes(event: Event) -> Iterator[Change]:
    return _run(event) if event.stream.startswith("runs/") else _command(event)


def changes_of_all(events: Iterable[Event]) -> list[Change]:
    """Sets each corpus's version only once: in one transaction, each update of a row slows the next."""
    others, versions_set = [], {}
    for event in events:
        for change in changes(event):
            if change[0] is _set_version.text:
                versions_set[event.stream] = change
            else:
                others.append(change)
    return [*others, *versions_set.values()]


def caseless(text: str) -> str:
    """A name or a label as selectors compare it: in no case, and in one Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


def labels_of(labels: Mapping[str, str]) -> list[str]:
    """As the table `runs` holds them."""
    return sorted({json.dumps([*map(caseless, pair)]) for pair in labels.items()})


def vouches_for_any(grant: GrantChanged) -> bool:
    return grant.role == ROLE_DELEGATE and not (grant.only_listed or grant.content.groups)


def name_digest(document_id: str) -> str:
    """Stands for the file of a version that has no origin."""
    return sha256(document_id.rpartition("/")[2].encode()).hexdigest()


def words_of(query: str) -> list[str]:
    """As the table `runs` holds them. In a script without spaces, each character is a word."""
    return sorted({word[0] for word in islice(_WORD.finditer(query.casefold()), 100)})


_add_request = _insert(tables.requests)
_add_note = _insert(tables.notes)


def _command(event: Event) -> Iterator[Change]:
    match event.stream.split("/"):
        case ["corpora", _]:
            yield from _corpus(event)
        case ["corpora", corpus_id, _]:
            yield from _about_corpus(event, f"corpora/{corpus_id}")
        case _:
            yield from _service(event)
    if is_note(event):
        corpus = (
            event.user_seen.corpus or event.record_read.corpus or event.stream.rpartition("/retention")[0]
        )
        yield _add_note(stream=event.stream, seq=event.seq, corpus=corpus or None)
    if event.HasField("request"):
        yield _add_request(key=event.request.key, stream=event.stream, seq=event.seq)


_start_run = _insert(
    runs,
    "name",
    "corpus",
    "actor",
    "policy",
    "created",
    "fork_of",
    "rollout_of",
    "user_id",
    "labels",
    "words",
)
_end_run = _update(runs, "state", "ended", "suspects", by="name")
_end_lease = _delete(tables.leases, "run")


def _run(event: Event) -> Iterator[Change]:
    match event.WhichOneof("fact"):
        case "run_started":
            run = event.run_started
            yield _start_run(
                name=event.stream,
                corpus=run.corpus,
                actor=event.actor,
                policy=run.policy,
                created=event.time.ToDatetime(UTC),
                fork_of=run.fork.run or None,
                rollout_of=run.rollout_of or None,
                user_id=event.user or None,
                labels=labels_of(run.content.labels) or None,
                words=words_of(run.content.query) or None,
            )
        case "run_completed" | "run_failed" | "run_cancelled" as fact:
            yield _end_run(
                name=event.stream,
                state=fact.removeprefix("run_"),
                ended=event.time.ToDatetime(UTC),
                suspects=len(event.run_completed.suspects),
            )
            yield _end_lease(run=event.stream)


_add_corpus = _insert(corpora, "id", "name", "embedder", "dimensions", "analyzer", "chunk_tokens", "created")
_set_up = _update(
    corpora, "embedder", "dimensions", "analyzer", "chunk_tokens", "vectors", "settings_seq", by="id"
)
_set_chunks = _update(versions, "first_chunk", "chunks", "chunk_tokens", "changed", by="version")
_set_deleted = _update(corpora, "deleted", by="id")
_set_version = _update(corpora, "version", by="id")
_add_version = _insert(versions)
_set_owner = _update(versions, "source", "file", "inode", "restricted", "likeness", by="version")
_of_document = update(versions).filter_by(**given("document_key"))
_set_readers = Template(_of_document.where(~versions.c.erased).values(given("readers")))
_supersede = Template(
    _of_document.where(~versions.c.erased).values(given("readers")).values(outdated=false())
)
_mark_outdated = Template(_of_document.values(outdated=true()))
_mark_deleted = Template(_of_document.values(deleted=true()))
_end_validity = Template(
    _of_document.where(versions.c.valid_to.is_(None)).values(
        valid_to=bindparam("seq"), changed=bindparam("seq")
    )
)


def _corpus(event: Event) -> Iterator[Change]:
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
            yield _set_readers(document_key=closed.document_key, readers=list(closed.content.readers))
        case "erasure_applied":
            yield from _erasure(event)
    yield _set_version(id=corpus, version=seq)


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
_add_erasure = _insert(tables.erasures)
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
_bar_texts = Template(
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
    yield _bar_texts(keys=[text.text_key for text in erasure.barred])


_place_hold = _insert(tables.holds)
_release_hold = _delete(tables.holds, "id")
_set_retention = _update(corpora, "retention_days", by="id")
_each_run, _each_chunk = (func.unnest(bindparam(name, type_=TEXTS)) for name in ("runs", "chunks"))
_add_draws = Template(
    insert(draws).from_select(
        ["run", "chunk", "sample"], select(_each_run, _each_chunk, bindparam("sample", type_=Text))
    )
)
_new_verdicts = insert(verdicts).from_select(
    ["run", "chunk", "relevant"], select(bindparam("run", type_=Text), _each_chunk, bindparam("relevant"))
)
_set_verdicts = Template(
    _new_verdicts.on_conflict_do_update(
        index_elements=["run", "chunk"], set_={"relevant": _new_verdicts.excluded.relevant}
    )
)
_add_judged = Template(
    insert(tables.judged)
    .from_select(["run", "chunk"], select(bindparam("run", type_=Text), _each_chunk))
    .on_conflict_do_nothing()
)


def _about_corpus(event: Event, corpus: str) -> Iterator[Change]:
    match event.WhichOneof("fact"):
        case "hold_placed":
            hold = event.hold_placed
            yield _place_hold(
                id=hold.hold,
                corpus=corpus,
                document_key=hold.document_key or None,
                run=hold.run or None,
                seq=event.seq,
                scoped=hold.scoped,
                with_runs=hold.with_runs,
            )
        case "hold_released":
            yield _release_hold(id=event.hold_released.hold)
        case "retention_set":
            yield _set_retention(id=corpus, retention_days=event.retention_set.days)
        case "prunes_sampled":
            drawn = event.prunes_sampled
            yield _add_draws(sample=drawn.sample, runs=list(drawn.runs), chunks=list(drawn.chunks))
        case "judgment_recorded":
            judged = event.judgment_recorded
            yield _add_judged(run=judged.run, chunks=list(judged.chunks))
            if judged.sample:
                yield _set_verdicts(run=judged.run, chunks=list(judged.chunks), relevant=judged.relevant)


_add_caller = _insert(tables.callers)
_add_user = _insert(tables.users)
_add_citation = _insert(tables.citations)
_grant = _insert(tables.grants)
_revoke = _delete(tables.grants, "principal_key", "corpus", "role")
_add_api_key = _insert(tables.api_keys)
_name_key = Template(
    insert(tables.key_names)
    .values(given("name", "generation"))
    .on_conflict_do_update(index_elements=["name"], set_=given("generation"))
)
_revoke_api_key = _delete(tables.api_keys, "id")
_add_recovery = _insert(tables.recoveries)


def _service(event: Event) -> Iterator[Change]:
    match event.WhichOneof("fact"):
        case "caller_seen":
            name = event.caller_seen.content.name
            yield _add_caller(actor=event.stream, name=name, caseless=caseless(name))
        case "user_seen":
            name, corpus = event.user_seen.content.name, event.user_seen.corpus
            yield _add_user(
                id=event.stream, corpus=corpus, name=name or None, caseless=caseless(name) or None
            )
        case "answer_recorded":
            answer, time = event.answer_recorded, event.time.ToDatetime(UTC)
            for version in {version_of(each.chunk) for each in answer.citations if each.chunk}:
                yield _add_citation(version=version, run=answer.run, seq=event.seq, created=time)
        case "grant_changed":
            grant = event.grant_changed
            key = {"principal_key": grant.principal_key, "corpus": grant.corpus, "role": grant.role}
            yield _revoke(**key)
            if grant.granted:
                yield _grant(
                    **key,
                    principal=grant.content.principal,
                    groups=list(grant.content.groups),
                    any_group=vouches_for_any(grant),
                )
        case "api_key_created":
            new = event.api_key_created
            yield _add_api_key(
                id=new.id,
                secret_key=new.secret_key,
                name=new.content.name,
                groups=list(new.content.groups),
                created=event.time.ToDatetime(UTC),
                expires=new.expire_time.ToDatetime(UTC) if new.HasField("expire_time") else None,
            )
            yield _name_key(name=new.content.name, generation=new.generation)
        case "api_key_revoked":
            yield _revoke_api_key(id=event.api_key_revoked.id)
        case "log_recovered":
            yield _add_recovery(epoch=event.log_recovered.epoch)
            yield _bar_texts(keys=list(event.log_recovered.barred))
