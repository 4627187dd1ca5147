"""Nobody tampers in a fault run, so no answer and no run may say that something is broken."""

from collections.abc import Iterator

from benchmarks.faults.checker.evidence import Evidence, facts
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.told import Told

# OpenSearch may be away for longer than a run's retries last.
_ANY_RUN = {"FAILURE_RETRIEVAL_UNAVAILABLE", "FAILURE_ERASED"}
_A_GUESTS_RUN = _ANY_RUN | {"FAILURE_ACCESS_LOST"}


def check(told: Told, evidence: Evidence) -> Iterator[Violation]:
    yield from ((Kind.ALARM, alarm) for alarm in told.alarms)
    for name, rows in evidence.runs.items():
        rightful = _A_GUESTS_RUN if rows[0].record["actor"] in told.guests else _ANY_RUN
        for failure in {end["failure"] for end in facts(rows, "runFailed")} - rightful:
            yield Kind.ALARM, f"{name} ended with {failure}"
        if any(end.get("cutShort") == "CUT_SHORT_TIME" for end in facts(rows, "runCompleted")):
            yield Kind.ALARM, f"{name} was cut short for time, of which it has more than any caller waits"
    for verified in facts(evidence.streams.get("verifications", ()), "ledgerVerified"):
        if "problems" in verified:
            yield Kind.ALARM, f"a verification found problems: {verified}"
