"""One JSON object a line on standard error, for our logs and our libraries' alike."""

import logging
import sys
import traceback
from typing import TextIO

import structlog
from opentelemetry import trace
from structlog.typing import EventDict, Processor

# These log a failed request's URL and body, and so the query or the passage in it.
_SILENCED_LOGGERS = ("opensearch", "opensearchpy")


def configure(level: str = "INFO", *, capture_text: bool = False, stream: TextIO | None = None) -> None:
    """An exception's message may quote a query or a passage, so it is logged only with `capture_text`."""
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
        _add_trace,
        structlog.processors.format_exc_info if capture_text else _describe_exception,
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(level.upper()),
    )
    handler = logging.StreamHandler(stream or sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name, _first_line_only],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.JSONRenderer(),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("leafscar").setLevel(level.upper())
    logging.captureWarnings(True)
    for name in _SILENCED_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _add_trace(_: object, __: str, entry: EventDict) -> EventDict:
    if (context := trace.get_current_span().get_span_context()).is_valid:
        entry.update(trace_id=f"{context.trace_id:032x}", span_id=f"{context.span_id:016x}")
    return entry


def _describe_exception(_: object, __: str, entry: EventDict) -> EventDict:
    """Gives an exception's class and stack, and not its message."""
    given = entry.pop("exc_info", None)
    error = sys.exception() if given is True else given[1] if isinstance(given, tuple) else given
    if isinstance(error, BaseException):
        frames = traceback.extract_tb(error.__traceback__)
        entry["exception"] = type(error).__name__
        entry["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return entry


def _first_line_only(_: object, __: str, entry: EventDict) -> EventDict:
    """asyncio goes on to print the failed task, with its exception's message."""
    entry["event"] = str(entry["event"]).partition("\n")[0]
    return entry
