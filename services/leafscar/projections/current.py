"""The tables that commands check."""

from collections.abc import Iterator
from datetime import UTC

from leafscar.projections import Change
from leafscar.projections.facets import facets_of
from leafscar.v1.events_pb2 import Event

TABLES = (
    *("corpora", "versions", "runs", "requests", "callers", "grants", "api_keys"),
    *("holds", "erasures", "draws", "verdicts", "recoveries"),
)


def changes(event: Event) -> Iterator[Change]:
    match event.stream.split("/"):
        case ["runs", _]:
            yield from _run(event)
            return
        case ["corpora", _]:
            yield from _corpus(event)
        case ["corpora", corpus_id, _]:
            yield from _about_corpus(event, f"corpora/{corpus_id}")
        case _:
            yield from _service(event)
    if event.HasField("request"):
        yield "INSERT INTO requests VALUES (%s, %s, %s)", (event.request.key, event.stream, event.seq)


def _run(event: Event) -> Iterator[Change]:
    match event.WhichOneof("fact"):
        case "run_started":
            run, time = event.run_started, event.time.ToDatetime(UTC)
            parents = run.fork.run or None, run.rollout_of or None
            row = event.stream, run.corpus, event.actor, run.policy, time, *parents
            yield "INSERT INTO runs VALUES (%s, %s, %s, %s, %s, %s, %s)", row
        case "run_completed" | "run_failed" | "run_cancelled" as fact:
            end = fact.removeprefix("run_"), event.time.ToDatetime(UTC), len(event.run_completed.suspects)
            yield (
                "UPDATE runs SET state = %s, ended = %s, suspects = %s WHERE name = %s",
                (*end, event.stream),
            )
            yield "DELETE FROM leases WHERE run = %s", (event.stream,)


def _corpus(event: Event) -> Iterator[Change]:
    corpus, seq, time = event.stream, event.seq, event.time.ToDatetime(UTC)
    end_validity = (
        "UPDATE versions SET valid_to = %s, changed = %s WHERE document_key = %s AND valid_to IS NULL"
    )
    match event.WhichOneof("fact"):
        case "corpus_created":
            new = event.corpus_created
            row = corpus, new.content.name, new.embedder, new.dimensions, new.analyzer, time
            yield "INSERT INTO corpora VALUES (%s, %s, %s, %s, %s, %s)", row
        case "corpus_deleted":
            yield "UPDATE corpora SET deleted = true WHERE id = %s", (corpus,)
        case "document_added":
            added = event.document_added
            key, readers = added.document_key, list(added.content.readers)
            yield end_validity, (seq, seq, key)
            yield "UPDATE versions SET readers = %s WHERE document_key = %s AND NOT erased", (readers, key)
            yield (
                "INSERT INTO versions VALUES (%s, %s, %s, %s, %s, %s, NULL, %s, %s, %s, %s)",
                (
                    added.version,
                    corpus,
                    key,
                    added.chunks,
                    time,
                    seq,
                    seq,
                    readers,
                    readers,
                    facets_of(added.content.metadata),
                ),
            )
        case "document_deleted":
            yield end_validity, (seq, seq, event.document_deleted.document_key)
        case "erasure_applied":
            yield from _erasure(event)
    yield "UPDATE corpora SET version = %s WHERE id = %s", (seq, corpus)


def _erasure(event: Event) -> Iterator[Change]:
    erasure, seq = event.erasure_applied, event.seq
    versions, whole, redacted = list(erasure.versions), list(erasure.erased_runs), list(erasure.redacted_runs)
    row = erasure.id, event.stream, seq, erasure.document_key or None, versions, whole + redacted
    yield "INSERT INTO erasures VALUES (%s, %s, %s, %s, %s, %s)", row
    yield (
        """UPDATE versions SET erased = true, readers = '{}', own_readers = '{}', facets = '{}',
           valid_to = coalesce(valid_to, %s), changed = %s WHERE version = ANY (%s)""",
        (seq, seq, versions),
    )
    yield "UPDATE runs SET erased = 'whole' WHERE name = ANY (%s)", (whole,)
    yield "UPDATE runs SET erased = coalesce(erased, 'redacted') WHERE name = ANY (%s)", (redacted,)


def _about_corpus(event: Event, corpus: str) -> Iterator[Change]:
    match event.WhichOneof("fact"):
        case "hold_placed":
            hold = event.hold_placed
            row = hold.hold, corpus, hold.document_key or None, hold.run or None, event.seq
            yield "INSERT INTO holds VALUES (%s, %s, %s, %s, %s)", row
        case "hold_released":
            yield "DELETE FROM holds WHERE id = %s", (event.hold_released.hold,)
        case "retention_set":
            yield "UPDATE corpora SET retention_days = %s WHERE id = %s", (event.retention_set.days, corpus)
        case "prunes_sampled":
            drawn = event.prunes_sampled
            yield (
                "INSERT INTO draws SELECT *, %s FROM unnest(%s::text[], %s::text[])",
                (drawn.sample, list(drawn.runs), list(drawn.chunks)),
            )
        case "judgment_recorded" if event.judgment_recorded.sample:
            judged = event.judgment_recorded
            yield (
                """INSERT INTO verdicts SELECT %s, unnest(%s::text[]), %s
                   ON CONFLICT (run, chunk) DO UPDATE SET relevant = excluded.relevant""",
                (judged.run, list(judged.chunks), judged.relevant),
            )


def _service(event: Event) -> Iterator[Change]:
    match event.WhichOneof("fact"):
        case "caller_seen":
            yield "INSERT INTO callers VALUES (%s, %s)", (event.stream, event.caller_seen.content.name)
        case "grant_changed":
            grant = event.grant_changed
            key = grant.principal_key, grant.corpus, grant.role
            yield "DELETE FROM grants WHERE (principal_key, corpus, role) = (%s, %s, %s)", key
            if grant.granted:
                yield "INSERT INTO grants VALUES (%s, %s, %s, %s)", (*key, grant.content.principal)
        case "api_key_created":
            new, time = event.api_key_created, event.time.ToDatetime(UTC)
            row = new.id, new.secret_key, new.content.name, list(new.content.groups), time
            yield "INSERT INTO api_keys VALUES (%s, %s, %s, %s, %s)", row
        case "api_key_revoked":
            yield "DELETE FROM api_keys WHERE id = %s", (event.api_key_revoked.id,)
        case "log_recovered":
            yield "INSERT INTO recoveries VALUES (%s)", (event.log_recovered.epoch,)
