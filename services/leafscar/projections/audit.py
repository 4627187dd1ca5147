"""The tables that audits and dashboards read. They need records alone, so erasure leaves them whole."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from leafscar.harness.state import version_of
from leafscar.projections import Change
from leafscar.v1.events_pb2 import Event

TABLES = ("exposures", "prunes", "totals")

_EXPOSURES = "INSERT INTO exposures SELECT * FROM json_populate_recordset(NULL::exposures, %s::json)"
_PRUNES = (
    "INSERT INTO prunes SELECT * FROM json_populate_recordset(NULL::prunes, %s::json) ON CONFLICT DO NOTHING"
)
# A run that only fuses rollouts returns what they returned, which is counted already.
_TOTALS = """
    INSERT INTO totals AS t
    SELECT policy, c.name, sum(c.value)
    FROM json_to_recordset(%s::json) AS c (run text COLLATE "C", name text, value bigint),
         LATERAL (SELECT policy FROM runs WHERE name = c.run LIMIT 1) r
    WHERE NOT EXISTS (SELECT FROM runs WHERE rollout_of = c.run)
    GROUP BY policy, c.name
    ON CONFLICT (policy, name) DO UPDATE SET value = t.value + excluded.value
"""


def changes(events: Sequence[Event]) -> Iterator[Change]:
    exposures, prunes = [], []
    totals: Counter[tuple[str, str]] = Counter()
    for event in events:
        run = event.stream
        match event.WhichOneof("fact"):
            case "run_started":
                exposures.append(_exposure(run, shown=event.run_started.fork.shown))
            case "tool_call_finished":
                result = event.tool_call_finished
                shown = [chunk.id for chunk in result.shown]
                exposures.append(_exposure(run, candidates=result.candidates[:], shown=shown))
                totals[run, "chunks_seen"] += len(shown)
            case "chunks_pruned":
                pruned = event.chunks_pruned
                exposures.append(_exposure(run, shown=pruned.chunks, pruned=pruned.chunks))
                prunes += [{"run": run, "chunk": chunk, "turn": pruned.turn} for chunk in pruned.chunks]
                totals[run, "chunks_pruned"] += len(pruned.chunks)
                totals[run, "tokens_freed"] += pruned.tokens_freed
            case "run_completed":
                returned = [result.chunk.id for result in event.run_completed.results]
                exposures.append(_exposure(run, shown=returned, returned=returned))
                totals[run, "chunks_returned"] += len(returned)
                totals[run, "suspect_prunes"] += len(event.run_completed.suspects)
    exposures = [exposure for exposure in exposures if exposure["shown"] or exposure["passed_over"]]
    counts = [{"run": run, "name": name, "value": value} for (run, name), value in totals.items()]
    for statement, rows in ((_EXPOSURES, exposures), (_PRUNES, prunes), (_TOTALS, counts)):
        if rows:
            yield statement, (orjson.dumps(rows).decode(),)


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
