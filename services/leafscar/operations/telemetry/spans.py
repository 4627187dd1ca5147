"""Spans in OpenTelemetry's GenAI conventions.

    invoke_agent POLICY              one for each worker that drives the run
      text_completion MODEL          or `chat MODEL`; one for each attempt
      execute_tool TOOL
        retrieval SOURCE, embeddings MODEL, rerank MODEL

A span that fails records the error's class and never its message, which may quote a query.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from leafscar.harness.names import word
from leafscar.harness.tools import ARGUMENTS
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event

StageName = Literal["model", "tool", "retrieval", "embedding", "rerank", "commit"]


class RunSpan:
    """The span of one worker's time on a run. Its ids are valid even if nothing collects traces."""

    def __init__(self, span: Span) -> None:
        self._span = span
        context = span.get_span_context()
        self.trace_id, self.span_id = f"{context.trace_id:032x}", f"{context.span_id:016x}"

    def active(self) -> AbstractContextManager[Span]:
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, end: Event | None) -> None:
        """`end` is the run's last event, or None where the run was handed over or lost."""
        self._span.set_attribute("leafscar.outcome", (end and end.WhichOneof("fact")) or "handed_over")
        if end and end.HasField("run_failed"):
            fail(self._span, word(common.Failure, end.run_failed.failure))
        elif end and end.run_completed.suspects:
            suspects = [suspect.chunk for suspect in end.run_completed.suspects]
            self._span.set_attribute("leafscar.suspect_prunes", suspects)
        self._span.end()


class Stage(NamedTuple):
    span: Span

    def responded(self, response: facts.ModelResponded) -> None:
        if self.span.is_recording():
            self.span.set_attributes(
                {
                    "gen_ai.response.model": response.served.id,
                    "gen_ai.usage.input_tokens": response.usage.input_tokens,
                    "gen_ai.usage.output_tokens": response.usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": response.usage.cached_tokens,
                    "leafscar.repairs": [word(facts.Repair, repair) for repair in response.repairs],
                }
            )


def describe(
    stage: StageName, name: str, *, chat: bool, call_id: str
) -> tuple[str, SpanKind, dict[str, Any]]:
    """The name, kind and attributes of a stage's span."""
    kind = SpanKind.CLIENT
    attributes = {"gen_ai.request.model": name}
    match stage:
        case "model":
            operation = "chat" if chat else "text_completion"
        case "tool":
            name = name if name in ARGUMENTS else "unknown"  # A model can write any text as a tool's name.
            operation, kind = "execute_tool", SpanKind.INTERNAL
            attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
        case "retrieval":
            operation, attributes = "retrieval", {"gen_ai.data_source.id": name}
        case "embedding":
            operation = "embeddings"
        case _:
            operation = stage
    return f"{operation} {name}", kind, attributes | {"gen_ai.operation.name": operation}


def note_prunes(span: Span, events: Sequence[Event]) -> None:
    for event in events:
        if event.HasField("chunks_pruned"):
            pruned = event.chunks_pruned
            attributes: dict[str, Any] = {
                "gen_ai.tool.call.id": pruned.call_id,
                "leafscar.turn": pruned.turn,
                "leafscar.chunks": list(pruned.chunks),
                "leafscar.tokens_freed": pruned.tokens_freed,
            }
            span.add_event("leafscar.prune", attributes)


def fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
