"""The grants are those that were given last, both in their table and in what callers may do."""

from collections.abc import Iterator

from benchmarks.faults.checker.evidence import Evidence
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.told import Told

SEARCH_ROLE = 1


def check(told: Told, evidence: Evidence) -> Iterator[Violation]:
    given = {(*grant, SEARCH_ROLE) for grant, granted in told.grants.items() if granted}
    stored = set(evidence.rows("SELECT principal, corpus, role FROM grants"))
    yield from ((Kind.STALE_GRANT, f"{grant} is in the table") for grant in stored - given)
    yield from ((Kind.LOST_GRANT, f"{grant} is not in the table") for grant in given - stored)
    for (principal, corpus), granted, admitted in told.probes:
        if admitted and not granted:
            yield Kind.STALE_GRANT, f"{principal} was let into {corpus}"
        if granted and not admitted:
            yield Kind.LOST_GRANT, f"{principal} was kept out of {corpus}"
