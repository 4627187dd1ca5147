"""Each run ends once, each call has one result, and both are what the callers were told."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.faults.checker.evidence import Evidence, Row, facts
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.told import Told

_ENDINGS = ("runCompleted", "runFailed", "runCancelled")
_MOST_RESUMPTIONS = 4  # Each has a fault for its cause, and no run lives through more.


def check(told: Told, evidence: Evidence) -> Iterator[Violation]:
    for name, rows in evidence.runs.items():
        yield from _run(name, rows)
    for (name,) in evidence.rows(
        "SELECT name FROM runs WHERE state = 'running' UNION SELECT run FROM leases"
    ):
        yield Kind.STUCK, f"{name} reads as running"
    yield from _requests(told, evidence.runs)
    yield from _answers(told, evidence.runs)


def _run(name: str, rows: Sequence[Row]) -> Iterator[Violation]:
    ends = [row.seq for row in rows if any(ending in row.record for ending in _ENDINGS)]
    if not ends:
        yield Kind.STUCK, f"{name} has no end"
    elif ends != [rows[-1].seq]:
        yield Kind.SECOND, f"{name} goes on after its end"
    if len(facts(rows, "runResumed")) > _MOST_RESUMPTIONS:
        yield Kind.STUCK, f"{name} is resumed again and again"
    results = Counter(call["callId"] for call in facts(rows, "toolCallFinished"))
    results += Counter(f"turn {response['turn']}" for response in facts(rows, "modelResponded"))
    yield from ((Kind.SECOND, f"{name} {what}") for what, count in results.items() if count > 1)
    finished = set()
    for row in rows:
        if (call := row.record.get("toolCallStarted")) and call["callId"] in finished:
            yield Kind.SECOND, f"{name} started {call['callId']} after its result"
        finished.add(row.record.get("toolCallFinished", {}).get("callId"))


def _requests(told: Told, runs: Mapping[str, Sequence[Row]]) -> Iterator[Violation]:
    yield from ((Kind.STUCK, request) for request in told.unanswered)
    for said in (told.runs, told.events, told.endings, told.results):
        yield from ((Kind.SECOND, f"{key} was told two things") for key in said if len(said[key]) > 1)
    named = {name for names in told.runs.values() for name in names}
    yield from ((Kind.LOST, name) for name in named - runs.keys())

    # Only a guest's search or a fork can be refused once its run has begun.
    unnamed = {name: runs[name][0].record for name in runs.keys() - named}
    excused = [
        name
        for name, first in unnamed.items()
        if first["actor"] in told.guests or "fork" in first.get("runStarted", {})
    ]
    for name in unnamed.keys() - set(sorted(excused)[: len(told.in_doubt)]):
        yield Kind.SECOND, f"{name} belongs to no request"


def _answers(told: Told, runs: Mapping[str, Sequence[Row]]) -> Iterator[Violation]:
    hashes = {(name, row.seq): row.hash for name, rows in runs.items() for row in rows}
    yield from ((Kind.LOST, f"{key}") for key, said in told.events.items() if hashes.get(key) not in said)
    for name, endings in told.endings.items():
        last = runs[name][-1].record if name in runs else {}
        results = tuple(result["chunk"]["id"] for result in last.get("runCompleted", {}).get("results", ()))
        if results not in endings:
            yield Kind.LOST, f"the answer of {name}"
    for name, said in told.results.items():
        finished = facts(runs.get(name, ()), "toolCallFinished")
        stored = {
            (call["callId"], tuple(chunk["id"] for chunk in call.get("shown", ()))) for call in finished
        }
        if stored != said:
            yield Kind.LOST if len(finished) < 2 else Kind.SECOND, f"the call of {name}"
