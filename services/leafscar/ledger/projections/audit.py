"""The tables that audits and dashboards read. They derive from records alone, so erasure does not change them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from leafscar.harness.state import version_of
from leafscar.ledger.postgres import Statement, as_json
from leafscar.record.format import chunks_of, is_opening
from leafscar.v1.events_pb2 import Event

_TOTALLED = {"chunks_seen", "chunks_pruned", "tokens_freed", "chunks_returned", "suspect_prunes"}
_DAILY = {"runs": "runs", "prunes": "chunks_pruned", "suspects": "suspect_prunes"}
"""The columns of `days`, each with the count that it sums."""

# One statement for all six tables. Rows come as JSON, because psycopg would adapt lists item by item.
# In `totals`, a run that only fuses rollouts is left out: it returns what they returned, which is counted already.
# Test runs are in neither `totals` nor `days`.
_ADD = """WITH
    e AS (INSERT INTO exposures SELECT * FROM json_populate_recordset(NULL::exposures, %s)),
    p AS (INSERT INTO prunes SELECT DISTINCT ON (run, chunk) * FROM json_populate_recordset(NULL::prunes, %s) n
          WHERE NOT EXISTS (SELECT FROM prunes WHERE run = n.run AND chunk = n.chunk OFFSET 0)
          ORDER BY run, chunk, turn),
    s AS (INSERT INTO suspects SELECT * FROM json_populate_recordset(NULL::suspects, %s) ON CONFLICT DO NOTHING),
    g AS (INSERT INTO progress SELECT * FROM json_populate_recordset(NULL::progress, %s) ON CONFLICT DO NOTHING),
    t AS (INSERT INTO totals SELECT policy, c.name, sum(value)
          FROM json_to_recordset(%s) AS c (run text, name text, value bigint),
          LATERAL (SELECT policy FROM runs WHERE name = c.run AND backtest IS NULL LIMIT 1) r
          WHERE NOT EXISTS (SELECT FROM runs WHERE rollout_of = c.run) GROUP BY policy, c.name
          ON CONFLICT (policy, name) DO UPDATE SET value = totals.value + excluded.value)
    INSERT INTO days SELECT corpus, day, sum(runs), sum(prunes), sum(suspects), others
    FROM json_to_recordset(%s) AS c (run text, runs bigint, prunes bigint, suspects bigint),
    LATERAL (SELECT corpus, timezone('UTC', created)::date AS day, coalesce(other_corpora, '{}') AS others
             FROM runs WHERE name = c.run AND backtest IS NULL LIMIT 1) r
    GROUP BY corpus, day, others ON CONFLICT (corpus, day, other_corpora) DO UPDATE
    SET runs = days.runs + excluded.runs, prunes = days.prunes + excluded.prunes,
        suspects = days.suspects + excluded.suspects"""


def changes(events: Sequence[Event]) -> Iterator[Statement]:
    exposures, prunes, suspects, progress, days = [], [], [], [], []
    totals: Counter[tuple[str, str]] = Counter()
    for event in events:
        if not (counts := counts_in(event)):
            continue
        run = event.stream
        if (exposure := _exposure_in(event)) and (exposure["shown"] or exposure["passed_over"]):
            exposures.append(exposure)
        if "chunks_pruned" in counts:
            pruned = event.chunks_pruned
            prunes += [{"run": run, "chunk": chunk, "turn": pruned.turn} for chunk in pruned.chunks]
        if "suspect_prunes" in counts:
            suspected = event.run_completed.suspects
            suspects += [{"run": run, "chunk": each.chunk, "strength": each.score} for each in suspected]
        if "redactable" in counts or "fork_seq" in counts:
            progress.append(
                {"run": run, "seq": event.seq, **counts}
            )  # It keeps those that it has columns for.
        for name in _TOTALLED & counts.keys():
            totals[run, name] += counts[name]
        if any(map(counts.get, _DAILY.values())):
            days.append({"run": run} | {column: counts.get(name, 0) for column, name in _DAILY.items()})
    sums = [{"run": run, "name": name, "value": value} for (run, name), value in totals.items()]
    if any(batches := (exposures, prunes, suspects, progress, sums, days)):
        yield _ADD, [*map(as_json, batches)]


def counts_in(event: Event) -> dict[str, Any]:
    """What one event adds to its run's counts. `progress`, `totals` and `days` are all sums of these."""
    if (fact := event.WhichOneof("fact")) == "tool_call_started":  # The commonest, and it adds nothing.
        return {}
    step = {"redactable": bool(event.commitment) and not is_opening(event)}
    match fact:
        case "run_started":
            started = event.run_started
            fork = {"fork_seq": started.fork.seq} if started.HasField("fork") else {}
            return {"runs": 0 if started.rollout_of else 1, **fork}
        case "prompt_issued":
            return {**step, "turns": 1}
        case "model_attempt_failed" | "conversation_recalled":
            return step
        case "model_responded":
            usage = event.model_responded.usage
            return step | {
                name: getattr(usage, name) for name in ("input_tokens", "output_tokens", "cached_tokens")
            }
        case "tool_call_finished":
            shown = [chunk.id for chunk in event.tool_call_finished.shown]
            return {**step, "shown": shown, "chunks_seen": len(shown)}
        case "chunks_pruned":
            count, freed = len(event.chunks_pruned.chunks), event.chunks_pruned.tokens_freed
            return {**step, "pruned": count, "chunks_pruned": count, "tokens_freed": freed}
        case "chunks_restored":
            return {**step, "pruned": -len(event.chunks_restored.chunks)}
        case "run_completed":
            completed = event.run_completed
            return {"chunks_returned": len(completed.results), "suspect_prunes": len(completed.suspects)}
    return {}


def _exposure_in(event: Event) -> dict[str, Any] | None:
    match event.WhichOneof("fact"):
        case "run_started":
            return _exposure(event.stream, shown=event.run_started.fork.shown)
        case "tool_call_finished":
            shown, candidates = [], event.tool_call_finished.candidates[:]
            for chunk in chunks_of(event):
                shown.append(chunk.id)
                candidates += chunk.copies
            return _exposure(event.stream, candidates, shown)
        case "chunks_pruned":
            return _exposure(
                event.stream, shown=event.chunks_pruned.chunks, pruned=event.chunks_pruned.chunks
            )
        case "run_completed":
            returned = [chunk.id for chunk in chunks_of(event)]
            return _exposure(event.stream, shown=returned, returned=returned)
    return None


def _exposure(
    run: str,
    candidates: Iterable[str] = (),
    shown: Iterable[str] = (),
    pruned: Iterable[str] = (),
    returned: Iterable[str] = (),
) -> dict[str, Any]:
    row = {"shown": _versions(shown), "pruned": _versions(pruned), "returned": _versions(returned)}
    return {
        "run": run,
        "passed_over": sorted(set(map(version_of, candidates)).difference(row["shown"])),
        **row,
    }


def _versions(chunk_ids: Iterable[str]) -> list[int]:
    return sorted(set(map(version_of, chunk_ids)))
