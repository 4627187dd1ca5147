"""Traces, metrics and logs. None holds a query or a passage, unless the operator switches that on."""

from leafscar.operations.telemetry import logs
from leafscar.operations.telemetry.metrics import Snapshot
from leafscar.operations.telemetry.recorder import Telemetry
from leafscar.operations.telemetry.spans import RunSpan, Stage

__all__ = ["RunSpan", "Snapshot", "Stage", "Telemetry", "logs"]
