"""The tables that audits and dashboards read. They need records alone, so erasure leaves them whole."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson
from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnClause,
    Date,
    Table,
    TableValuedAlias,
    Text,
    bindparam,
    cast,
    column,
    exists,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import Insert, insert

from leafscar.harness.state import version_of
from leafscar.ledger.postgres.statements import ONE, Template
from leafscar.ledger.projections import Change, tables
from leafscar.ledger.projections.tables import runs
from leafscar.record.format import is_opening
from leafscar.v1.events_pb2 import Event

TABLES = ("exposures", "prunes", "suspects", "totals", "days", "progress")


def _batch(*columns: ColumnClause[Any]) -> TableValuedAlias:
    """The parameter `rows`, a JSON array of objects, as a table. psycopg would adapt lists item by item."""
    rows = func.json_to_recordset(bindparam("rows", type_=JSON))
    return rows.table_valued(*columns).render_derived("batch", with_types=True)


def _insert_batch(table: Table) -> Insert:
    batch = _batch(*(column(each.name, each.type) for each in table.c))
    return insert(table).from_select(table.c.keys(), select(batch))


def _increase_totals() -> Insert:
    counts = _batch(column("run", Text), column("name", Text), column("value", BigInteger))
    run = select(runs.c.policy).where(runs.c.name == counts.c.run).limit(ONE).lateral("run")
    sums = (
        select(run.c.policy, counts.c.name, func.sum(counts.c.value))
        .join_from(counts, run, true())
        # A run that only fuses rollouts returns what they returned, which is counted already.
        .where(~exists().where(runs.c.rollout_of == counts.c.run))
        .group_by(run.c.policy, counts.c.name)
    )
    new = insert(tables.totals).from_select(["policy", "name", "value"], sums)
    return new.on_conflict_do_update(
        index_elements=["policy", "name"], set_={"value": tables.totals.c.value + new.excluded.value}
    )


def _increase_days() -> Insert:
    names = "runs", "prunes", "suspects"
    counts = _batch(column("run", Text), *(column(name, BigInteger) for name in names))
    day = cast(func.timezone(literal_column("'UTC'"), runs.c.created), Date).label("day")
    run = select(runs.c.corpus, day).where(runs.c.name == counts.c.run).limit(ONE).lateral("run")
    sums = (
        select(run, *(func.sum(counts.c[name]) for name in names))
        .join_from(counts, run, true())
        .group_by(*run.c)
    )
    new = insert(tables.days).from_select(tables.days.c.keys(), sums)
    return new.on_conflict_do_update(
        index_elements=["corpus", "day"],
        set_={name: tables.days.c[name] + new.excluded[name] for name in names},
    )


_add_days = Template(_increase_days())
_add_exposures = Template(_insert_batch(tables.exposures))
_add_prunes = Template(_insert_batch(tables.prunes).on_conflict_do_nothing())
_add_suspects = Template(_insert_batch(tables.suspects).on_conflict_do_nothing())
_add_totals = Template(_increase_totals())
_add_progress = Template(_insert_batch(tables.progress).on_conflict_do_nothing())


def changes(events: Sequence[Event]) -> Iterator[Change]:
    exposures, prunes, suspects, progress, days = [], [], [], [], []
    totals: Counter[tuple[str, str]] = Counter()
    for event in events:
        run = event.stream
        fact = event.WhichOneof("fact")
        if fact in ("run_started", "chunks_pruned", "run_completed") and (row := _of_its_day(event)):
            days.append(row)
        match fact:
            case "run_started" if event.run_started.HasField("fork"):
                fork = event.run_started.fork
                exposures.append(_exposure(run, shown=fork.shown))
                progress.append({"run": run, "seq": event.seq, "fork_seq": fork.seq})
            case "prompt_issued":
                progress.append(_progress(event, {"turns": 1}))
            case "model_attempt_failed":
                progress.append(_progress(event, {}))
            case "model_responded":
                usage = event.model_responded.usage
                tokens = {
                    "input_tokens": usage.input_tokens,
                    "output_tokens": usage.output_tokens,
                    "cached_tokens": usage.cached_tokens,
                }
                progress.append(_progress(event, tokens))
            case "tool_call_finished":
                result = event.tool_call_finished
                shown = [chunk.id for chunk in result.shown]
                exposures.append(_exposure(run, candidates=result.candidates[:], shown=shown))
                progress.append(_progress(event, {"shown": shown}))
                totals[run, "chunks_seen"] += len(shown)
            case "chunks_pruned":
                pruned = event.chunks_pruned
                exposures.append(_exposure(run, shown=pruned.chunks, pruned=pruned.chunks))
                prunes += [{"run": run, "chunk": chunk, "turn": pruned.turn} for chunk in pruned.chunks]
                progress.append(_progress(event, {"pruned": len(pruned.chunks)}))
                totals[run, "chunks_pruned"] += len(pruned.chunks)
                totals[run, "tokens_freed"] += pruned.tokens_freed
            case "chunks_restored":
                progress.append(_progress(event, {"pruned": -len(event.chunks_restored.chunks)}))
            case "run_completed":
                returned = [result.chunk.id for result in event.run_completed.results]
                exposures.append(_exposure(run, shown=returned, returned=returned))
                suspects += [
                    {"run": run, "chunk": each.chunk, "strength": each.score}
                    for each in event.run_completed.suspects
                ]
                totals[run, "chunks_returned"] += len(returned)
                totals[run, "suspect_prunes"] += len(event.run_completed.suspects)
    exposures = [exposure for exposure in exposures if exposure["shown"] or exposure["passed_over"]]
    counts = [{"run": run, "name": name, "value": value} for (run, name), value in totals.items()]
    batches = (
        (_add_exposures, exposures),
        (_add_prunes, prunes),
        (_add_suspects, suspects),
        (_add_totals, counts),
        (_add_days, days),
        (_add_progress, progress),
    )
    for add, rows in batches:
        if rows:
            yield add(rows=orjson.dumps(rows).decode())


def _of_its_day(event: Event) -> dict[str, Any] | None:
    begun = event.HasField("run_started") and not event.run_started.rollout_of
    counts = {
        "runs": int(begun),
        "prunes": len(event.chunks_pruned.chunks),
        "suspects": len(event.run_completed.suspects),
    }
    return {"run": event.stream, **counts} if any(counts.values()) else None


def _progress(event: Event, added: dict[str, Any]) -> dict[str, Any]:
    redactable = bool(event.commitment) and not is_opening(event)
    return {"run": event.stream, "seq": event.seq, "redactable": redactable, **added}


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
