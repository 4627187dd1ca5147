"""The read tables that commands check. They change in the same transaction as the append."""

from collections.abc import Iterable, Iterator
from datetime import UTC
from typing import Any

from leafscar.harness.fold import ENDINGS
from leafscar.harness.state import governing, version_of
from leafscar.ledger.postgres import Statement
from leafscar.ledger.postgres.statements import delete, insert, update
from leafscar.ledger.projections import documents
from leafscar.ledger.projections.spelling import caseless, labels_of, words_of
from leafscar.record.answers import is_unsupported
from leafscar.record.format import fact_of, is_note
from leafscar.v1.common_pb2 import ASSESSMENT_RIGHT, ROLE_DELEGATE
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import GrantChanged, JudgmentRecorded


def changes(event: Event) -> Iterator[Statement]:
    return _run(event) if event.stream.startswith("runs/") else _command(event)


def changes_of_all(events: Iterable[Event]) -> list[Statement]:
    """Sets each corpus's version only once: in one transaction, each update of a row slows the next."""
    others, versions_set = [], {}
    for event in events:
        for change in changes(event):
            if change[0] is documents.SET_VERSION:
                versions_set[event.stream] = change
            else:
                others.append(change)
    return [*others, *versions_set.values()]


def vouches_for_any(grant: GrantChanged) -> bool:
    return grant.role == ROLE_DELEGATE and not (grant.only_listed or grant.content.groups)


def _command(event: Event) -> Iterator[Statement]:
    match event.stream.split("/"):
        case ["corpora", _]:
            yield from documents.changes(event)
        case ["corpora", corpus_id, _]:
            yield from _about_corpus(event, f"corpora/{corpus_id}")
        case ["answers" | "feedback", _]:
            yield from _about_run(event)
        case _:
            yield from _service(event)
    if is_note(event):
        own = event.stream if event.HasField("glossary_set") else event.stream.rpartition("/retention")[0]
        corpus = event.user_seen.corpus or event.record_read.corpus or own
        yield insert("notes", stream=event.stream, seq=event.seq, corpus=corpus or None)
    if event.HasField("request"):
        yield insert("requests", key=event.request.key, stream=event.stream, seq=event.seq)


def _run(event: Event) -> Iterator[Statement]:
    """The SQL function `commit_runs` writes the same rows."""
    if row := started_row(event):
        yield insert("runs", **row)
    elif row := ended_row(event):
        yield update("runs", "name", **row)
        yield delete("leases", run=event.stream)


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
        "words": sorted(set(words_of(run.content.query))) or None,
        "weak": False,
        "other_corpora": governing(run)[1:] or None,
        "conversation": run.conversation.first or None,
        "follows": list(run.conversation.follows) or None,
        "backtest": run.trial.backtest or None,
        "repeats": run.trial.repeats or None,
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
        "weak": event.run_completed.weak,
    }


def _about_run(event: Event) -> Iterator[Statement]:
    match event.WhichOneof("fact"):
        case "answer_recorded":
            answer, time = event.answer_recorded, event.time.ToDatetime(UTC)
            for version in {version_of(each.chunk) for each in answer.citations if each.chunk}:
                yield insert("citations", version=version, run=answer.run, seq=event.seq, created=time)
            yield insert("answers", run=answer.run, seq=event.seq, unsupported=is_unsupported(answer))
        case "feedback_recorded":
            rated = event.feedback_recorded
            yield delete("ratings", run=rated.run, answer=rated.answer)
            yield insert("ratings", run=rated.run, answer=rated.answer, rating=rated.rating)
        case "answer_reviewed":
            review = event.answer_reviewed
            yield delete("assessments", run=review.run, answer=review.answer)
            if review.assessment:
                is_right = review.assessment == ASSESSMENT_RIGHT
                yield insert("assessments", run=review.run, answer=review.answer, is_right=is_right)


_DRAW_ANSWERS = (
    "INSERT INTO drawn_answers SELECT unnest(%s::text[]), unnest(%s::int[]) ON CONFLICT DO NOTHING"
)
_ADD_DRAWS = "INSERT INTO draws SELECT unnest(%s::text[]), unnest(%s::text[]), %s"
_RELEASE = "UPDATE hold_history SET released_seq = %s WHERE id = %s AND released_seq IS NULL"


def _about_corpus(event: Event, corpus: str) -> Iterator[Statement]:
    match event.WhichOneof("fact"):
        case "hold_placed":
            hold = event.hold_placed
            yield insert(
                "holds",
                id=hold.hold,
                corpus=corpus,
                document_key=hold.document_key or None,
                run=hold.run or None,
                seq=event.seq,
                scoped=hold.scoped,
                with_runs=hold.with_runs,
            )
            yield insert(
                "hold_history", corpus=corpus, seq=event.seq, id=hold.hold, created=event.time.ToDatetime(UTC)
            )
        case "hold_released":
            yield delete("holds", id=event.hold_released.hold)
            yield _RELEASE, (event.seq, event.hold_released.hold)
        case "retention_set":
            yield update("corpora", "id", id=corpus, retention_days=event.retention_set.days)
        case "prunes_sampled":
            drawn = event.prunes_sampled
            yield _ADD_DRAWS, (list(drawn.runs), list(drawn.chunks), drawn.sample)
        case "answers_sampled":
            yield _DRAW_ANSWERS, (list(event.answers_sampled.runs), list(event.answers_sampled.answers))
        case "judgment_recorded":
            yield from _judgment(event.judgment_recorded, event.seq)
        case "backtest_started" | "backtest_finished" | "backtest_approved":
            id_, is_start = fact_of(event).backtest, event.HasField("backtest_started")
            yield insert("backtests", corpus=corpus, seq=event.seq, id=id_, is_start=is_start)


def _judgment(judgment: JudgmentRecorded, seq: int) -> Iterator[Statement]:
    """`judged` has the standing judgment of each chunk, and `verdicts` the standing one that was given for a sample."""
    for chunk in dict.fromkeys(judgment.chunks):
        key = {"run": judgment.run, "chunk": chunk}
        yield delete("judged", **key)
        if not judgment.withdrawn:
            yield insert("judged", **key, seq=seq)
        if judgment.sample:
            yield delete("verdicts", **key)
        if judgment.sample and not judgment.withdrawn:
            yield insert("verdicts", **key, relevant=judgment.relevant, seq=seq)


_NAME_KEY = (
    "INSERT INTO key_names VALUES (%s, %s) ON CONFLICT (name) DO UPDATE SET generation = excluded.generation"
)


def _service(event: Event) -> Iterator[Statement]:
    match event.WhichOneof("fact"):
        case "caller_seen":
            name = event.caller_seen.content.name
            yield insert("callers", actor=event.stream, name=name, caseless=caseless(name))
        case "user_seen":
            name, corpus = event.user_seen.content.name, event.user_seen.corpus
            yield insert(
                "users", id=event.stream, corpus=corpus, name=name or None, caseless=caseless(name) or None
            )
        case "record_read" if event.record_read.method == "GetDocument":
            yield insert(
                "openings",
                stream=event.stream,
                seq=event.seq,
                document_key=event.record_read.document_key,
                version=event.record_read.version or None,
                user_id=event.user or None,
                created=event.time.ToDatetime(UTC),
            )
        case "grant_changed":
            grant = event.grant_changed
            key = {"principal_key": grant.principal_key, "corpus": grant.corpus, "role": grant.role}
            yield delete("grants", **key)
            if grant.granted:
                yield insert(
                    "grants",
                    **key,
                    principal=grant.content.principal,
                    groups=list(grant.content.groups),
                    any_group=vouches_for_any(grant),
                )
        case "api_key_created":
            new = event.api_key_created
            yield insert(
                "api_keys",
                id=new.id,
                secret_key=new.secret_key,
                name=new.content.name,
                groups=list(new.content.groups),
                created=event.time.ToDatetime(UTC),
                expires=new.expire_time.ToDatetime(UTC) if new.HasField("expire_time") else None,
            )
            yield _NAME_KEY, (new.content.name, new.generation)
        case "api_key_revoked":
            yield delete("api_keys", id=event.api_key_revoked.id)
        case "remains_purged":
            for erasure in event.remains_purged.erasures:
                yield insert("purged", erasure=erasure, time=event.time.ToDatetime(UTC))
        case "log_recovered":
            yield insert("recoveries", epoch=event.log_recovered.epoch)
            yield documents.BAR_TEXTS, (list(event.log_recovered.barred),)
