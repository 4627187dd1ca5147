"""Prints what was done, and what was found."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from benchmarks.faults.checker.evidence import Evidence, Stores, facts
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.told import NEVER, Told
from benchmarks.faults.workload import Operation

_EXAMPLES = 5


def work(plan: Sequence[Operation], told: Told, stores: Stores) -> None:
    with stores.connect() as connection:
        evidence = Evidence(connection, stores)
        events = sum(map(len, evidence.streams.values()))
        [(archived, segments)] = evidence.rows("SELECT count(*), count(DISTINCT segment) FROM archived")
        rows = [row for rows in evidence.runs.values() for row in rows]
    completed = facts(rows, "runCompleted")
    cut_short = Counter(end["cutShort"] for end in completed if "cutShort" in end)
    failed = Counter(end["failure"] for end in facts(rows, "runFailed"))
    forks = sum("fork" in started for started in facts(rows, "runStarted"))
    takeovers = sum(resumed.get("takeover", False) for resumed in facts(rows, "runResumed"))
    retried = sum(started["attempt"] > 1 for started in facts(rows, "toolCallStarted"))
    erased = sum(document.erased != NEVER for document in told.documents)
    blocked = sum(len(document.blocked) for document in told.documents)
    holds = sum(len(document.holds) for document in told.documents)

    print(f"{len(plan)} operations: {_listed(Counter(each.kind.split('.')[-1] for each in plan))}")
    print(f"{len(evidence.runs)} runs, {forks} of them forks: {len(completed)} completed")
    print(f"{archived} runs were archived, in {segments} segments")
    print(f"Cut short: {_listed(cut_short)}. Failed: {_listed(failed)}")
    print(f"{len(told.documents)} documents, {erased} erased; {holds} holds blocked {blocked} erasures")
    print(f"{events} events, {len(told.events)} of them acknowledged to a caller")
    print(f"{takeovers} takeovers, {retried} tool calls tried again, {told.retries} requests sent again")


def readiness(seconds: Mapping[str, Sequence[float]]) -> None:
    for what, each in seconds.items():
        print(f"Replicas were {what} in {min(each):.1f} to {max(each):.1f} s")


def not_injected(causes: Mapping[str, str]) -> None:
    for fault, cause in causes.items():
        print(f"NOT INJECTED: {fault}, because {cause}")


def findings(
    found: Collection[Violation], caught: Mapping[tuple[Kind, str], bool], problems: Sequence[str]
) -> None:
    for kind in Kind:
        places = sorted(where for each, where in found if each == kind)
        plants = {name: hit for (each, name), hit in caught.items() if each == kind}
        print(f"{kind}: {len(places)} ({sum(plants.values())} of {len(plants)} planted ones caught)")
        _examples([f"MISSED: {name}" for name, hit in plants.items() if not hit])
        _examples(places)
    print("audit verify:", "FAILED" if problems else "ok")
    _examples(problems)


def _examples(lines: Sequence[str]) -> None:
    """Evenly spaced, because like findings sort together."""
    for line in lines[:: len(lines) // _EXAMPLES + 1]:
        print(f"    {line}")


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"
