"""Compares what callers were told with Postgres and OpenSearch. It judges with no code of the service's."""

from benchmarks.faults.checker import access, alarms, erasure, holds, index, ledger, runs
from benchmarks.faults.checker.evidence import Evidence, Stores
from benchmarks.faults.checker.violations import Violation
from benchmarks.faults.told import Told

_PARTS = (ledger, runs, erasure, holds, access, index, alarms)


def check(told: Told, stores: Stores) -> set[Violation]:
    """To be called while no caller is at work."""
    stores.settle()
    with stores.connect() as connection, connection.transaction():
        evidence = Evidence(connection, stores)
        return {violation for part in _PARTS for violation in part.check(told, evidence)}
