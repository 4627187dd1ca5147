"""A segment's write-once files: its events, and typed tables of them. docs/archive.md describes the columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa

from leafscar.harness.state import snapshots_of, version_of
from leafscar.ledger.archive.files import table_of, to_parquet
from leafscar.ledger.archive.reading import Row, run_of_stream
from leafscar.record import archive
from leafscar.record.format import chunks_of
from leafscar.v1.events_pb2 import Event

_TEXT, _INTEGER, _LONG, _FLAG, _TIME = pa.string(), pa.int32(), pa.int64(), pa.bool_(), pa.timestamp("us")
_EVENTS = pa.schema(
    {"run": _TEXT, "stream": _TEXT, "seq": _INTEGER, "position": _LONG, "time": _TIME, "fact": _TEXT}
    | {"record": _TEXT, "key_id": _INTEGER, "mac": pa.binary(), "proof": pa.binary()}
)
_RUNS = pa.schema(
    {
        "run": _TEXT,
        "corpora": pa.list_(_TEXT),
        "actor": _TEXT,
        "user_id": _TEXT,
        "policy": _TEXT,
        "model": _TEXT,
    }
    | {
        "started": _TIME,
        "ended": _TIME,
        "state": _TEXT,
        "weak": _FLAG,
        "turns": _INTEGER,
        "input_tokens": _LONG,
    }
    | {
        "output_tokens": _LONG,
        "fork_of": _TEXT,
        "rollout_of": _TEXT,
        "conversation": _TEXT,
        "backtest": _TEXT,
    }
)
_EXPOSURES = pa.schema({"run": _TEXT, "version": _INTEGER, "pruned": _FLAG, "returned": _FLAG})
_PRUNES = pa.schema({"run": _TEXT, "turn": _INTEGER, "version": _INTEGER, "chunk": _TEXT, "suspect": _FLAG})
_GROUP = 1 << 20


def of_events(
    rows: Sequence[Row], events: Sequence[Event], proofs: Mapping[int, bytes], note: str, size: int
) -> bytes:
    """`proofs` are by the position that each leads up to, and the checkpoint's size stands for the end."""
    listed = [
        (
            *(run_of_stream(row.stream), row.stream, row.seq, row.position, event.time.ToMicroseconds()),
            *(event.WhichOneof("fact"), row.record, row.key_id, row.mac, proofs.get(row.position)),
        )
        for row, event in zip(rows, events, strict=True)
    ]
    about = {archive.CHECKPOINT: note.encode(), archive.LAST_PROOF: proofs.get(size, b"").hex().encode()}
    return to_parquet(table_of(_EVENTS.with_metadata(about), listed))


def typed(events: Sequence[Event]) -> dict[str, bytes]:
    runs = [
        list(its) for stream, its in groupby(events, lambda event: event.stream) if stream.startswith("runs/")
    ]
    tables = {
        "runs": table_of(_RUNS, [_run(each) for each in runs]),
        "exposures": table_of(_EXPOSURES, [row for each in runs for row in _exposures(each)]),
        "prunes": table_of(_PRUNES, [row for each in runs for row in _prunes(each)]),
    }
    return {name: to_parquet(table, _GROUP) for name, table in tables.items()}


def _run(events: Sequence[Event]) -> tuple[Any, ...]:
    first, last, started = events[0], events[-1], events[0].run_started
    usages = [event.model_responded.usage for event in events if event.HasField("model_responded")]
    links = started.fork.run, started.rollout_of, started.conversation.first, started.trial.backtest
    return (
        *(first.stream, list(snapshots_of(started)), first.actor, first.user or None, started.policy),
        *(started.model or None, first.time.ToMicroseconds(), last.time.ToMicroseconds()),
        *(str(last.WhichOneof("fact")).removeprefix("run_"), last.run_completed.weak, len(usages)),
        *(sum(each.input_tokens for each in usages), sum(each.output_tokens for each in usages)),
        *(link or None for link in links),
    )


def _exposures(events: Sequence[Event]) -> Iterator[tuple[Any, ...]]:
    shown = {*events[0].run_started.fork.shown, *(chunk.id for event in events for chunk in chunks_of(event))}
    pruned = {version_of(chunk) for event in events for chunk in event.chunks_pruned.chunks}
    returned = {version_of(chunk.id) for chunk in chunks_of(events[-1])}
    for version in sorted({*map(version_of, shown), *pruned}):
        yield events[0].stream, version, version in pruned, version in returned


def _prunes(events: Sequence[Event]) -> Iterator[tuple[Any, ...]]:
    suspects = {each.chunk for each in events[-1].run_completed.suspects}
    for event in events:
        for chunk in event.chunks_pruned.chunks:
            yield event.stream, event.chunks_pruned.turn, version_of(chunk), chunk, chunk in suspects
