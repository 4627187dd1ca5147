"""The tables that commands check."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC
from itertools import islice
from typing import Any

from leafscar.harness.fold import ENDINGS
from leafscar.harness.state import version_of
from leafscar.ledger.postgres import Statement
from leafscar.ledger.postgres.statements import deleting, inserting, updating
from leafscar.ledger.projections import documents, tables
from leafscar.ledger.projections.tables import corpora, runs
from leafscar.record.format import is_note
from leafscar.v1.common_pb2 import ROLE_DELEGATE
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import GrantChanged

TABLES = (
    *("corpora", "versions", "runs", "requests", "callers", "grants", "api_keys"),
    *("users", "citations", "notes", "holds", "erasures", "draws", "verdicts", "judged", "recoveries"),
    *("key_names", "barred_texts", "restricted_documents"),
)
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W_\u0e00-\u0eff\u2e80-\u9fff]{1,60}")


def changes(event: Event) -> Iterator[Statement]:
    return _run(event) if event.stream.startswith("runs/") else _command(event)


def changes_of_all(events: Iterable[Event]) -> list[Statement]:
    """Sets each corpus's version only once: in one transaction, each update of a row slows the next."""
    others, versions_set = [], {}
    for event in events:
        for change in changes(event):
            if change[0] is documents.set_version.text:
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


def words_of(query: str) -> list[str]:
    """As the table `runs` holds them. In a script without spaces, each character is a word."""
    return sorted({word[0] for word in islice(_WORD.finditer(query.casefold()), 100)})


_add_request = inserting(tables.requests)
_add_note = inserting(tables.notes)


def _command(event: Event) -> Iterator[Statement]:
    match event.stream.split("/"):
        case ["corpora", _]:
            yield from documents.changes(event)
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


_start_run = inserting(runs)
_end_run = updating(runs, "state", "ended", "suspects", by="name")
_end_lease = deleting(tables.leases, "run")


def _run(event: Event) -> Iterator[Statement]:
    """The SQL function `commit_runs` writes the same rows."""
    if row := started_row(event):
        yield _start_run(**row)
    elif row := ended_row(event):
        yield _end_run(**row)
        yield _end_lease(run=event.stream)


def started_row(event: Event) -> dict[str, Any] | None:
    """The row that an event adds to `runs`, if it starts one."""
    if not event.HasField("run_started"):
        return None
    run = event.run_started
    return {
        "name": event.stream,
        "corpus": run.corpus,
        "actor": event.actor,
        "policy": run.policy,
        "created": event.time.ToDatetime(UTC),
        "fork_of": run.fork.run or None,
        "rollout_of": run.rollout_of or None,
        "state": "running",
        "ended": None,
        "suspects": 0,
        "erased": None,
        "user_id": event.user or None,
        "labels": labels_of(run.content.labels) or None,
        "words": words_of(run.content.query) or None,
    }


def ended_row(event: Event) -> dict[str, Any] | None:
    """What an event changes in its run's row, if it ends the run."""
    if (fact := str(event.WhichOneof("fact"))) not in ENDINGS:
        return None
    return {
        "name": event.stream,
        "state": fact.removeprefix("run_"),
        "ended": event.time.ToDatetime(UTC),
        "suspects": len(event.run_completed.suspects),
    }


_place_hold = inserting(tables.holds)
_release_hold = deleting(tables.holds, "id")
_set_retention = updating(corpora, "retention_days", by="id")

_ADD_DRAWS = "INSERT INTO draws SELECT unnest(%s::text[]), unnest(%s::text[]), %s"
_ADD_JUDGED = "INSERT INTO judged SELECT %s, unnest(%s::text[]) ON CONFLICT DO NOTHING"
_SET_VERDICTS = """INSERT INTO verdicts SELECT %s, unnest(%s::text[]), %s
                   ON CONFLICT (run, chunk) DO UPDATE SET relevant = excluded.relevant"""


def _about_corpus(event: Event, corpus: str) -> Iterator[Statement]:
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
            yield _ADD_DRAWS, (list(drawn.runs), list(drawn.chunks), drawn.sample)
        case "judgment_recorded":
            judged = event.judgment_recorded
            yield _ADD_JUDGED, (judged.run, list(judged.chunks))
            if judged.sample:
                yield _SET_VERDICTS, (judged.run, list(judged.chunks), judged.relevant)


_add_caller = inserting(tables.callers)
_add_user = inserting(tables.users)
_add_citation = inserting(tables.citations)
_grant = inserting(tables.grants)
_revoke = deleting(tables.grants, "principal_key", "corpus", "role")
_add_api_key = inserting(tables.api_keys)
_revoke_api_key = deleting(tables.api_keys, "id")
_add_recovery = inserting(tables.recoveries)

_NAME_KEY = (
    "INSERT INTO key_names VALUES (%s, %s) ON CONFLICT (name) DO UPDATE SET generation = excluded.generation"
)


def _service(event: Event) -> Iterator[Statement]:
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
            yield _NAME_KEY, (new.content.name, new.generation)
        case "api_key_revoked":
            yield _revoke_api_key(id=event.api_key_revoked.id)
        case "log_recovered":
            yield _add_recovery(epoch=event.log_recovered.epoch)
            yield documents.BAR_TEXTS, (list(event.log_recovered.barred),)
