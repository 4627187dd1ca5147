"""Traces, metrics and logs. None holds a query or a passage, unless the operator switches that on."""

from leafscar.telemetry import logs
from leafscar.telemetry.metrics import Snapshot
from leafscar.telemetry.recorder import Telemetry
from leafscar.telemetry.spans import RunSpan, Stage

__all__ = ["RunSpan", "Snapshot", "Stage", "Telemetry", "logs"]
