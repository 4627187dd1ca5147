"""Spans in OpenTelemetry's GenAI conventions.

    invoke_agent POLICY              one for each worker that drives the run
      text_completion MODEL          or `chat MODEL`, or `decide POLICY` with no model; one for each attempt
      execute_tool TOOL              prunes and rejected calls too
        retrieval SOURCE, embeddings MODEL, rerank MODEL

A span that fails records the error's class and never its message, which may quote a query.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from leafscar.harness.names import word
from leafscar.harness.state import Run
from leafscar.harness.tools import ARGUMENTS
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event

StageName = Literal["model", "tool", "retrieval", "embedding", "rerank", "commit"]
Providers = Mapping[str, str]
"""`gen_ai.provider.name`, by `gen_ai.operation.name`."""

ACTIVE: ContextVar["RunSpan | None"] = ContextVar("run span", default=None)
OURSELVES = "leafscar"


class Description(NamedTuple):
    name: str
    kind: SpanKind
    attributes: dict[str, Any]


class RunSpan:
    """The span of one worker's time on a run. Its ids are valid even if nothing collects traces."""

    def __init__(self, tracer: Tracer, span: Span, *, has_model: bool, is_test: bool) -> None:
        self._tracer, self._span, self.has_model, self.is_test = tracer, span, has_model, is_test
        context = span.get_span_context()
        self.trace_id, self.span_id = f"{context.trace_id:032x}", f"{context.span_id:016x}"
        self.context_now: dict[str, int] = {}
        """The turn, and how many chunks the policy has in view, as of the last commit."""
        self._awaiting_result: dict[str, tuple[Span, int]] = {}
        """By call id, the span of each tool that has returned, and when it did."""

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            with trace.use_span(self._span, record_exception=False, set_status_on_exception=False):
                yield
        finally:
            ACTIVE.reset(token)

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def await_result(self, call_id: str, span: Span) -> None:
        """Keeps a tool's span open, because what the call shows is decided only after the whole turn's tools return."""
        if earlier_attempt := self._awaiting_result.get(call_id):
            earlier_attempt[0].end(earlier_attempt[1])
        self._awaiting_result[call_id] = span, time.time_ns()

    def committed(self, run: Run, events: Sequence[Event]) -> None:
        self.context_now = {"leafscar.turn": len(run.turns), "leafscar.live_chunks": len(run.live)}
        totals = {"turns": len(run.turns), "seen_chunks": len(run.seen), "pruned_chunks": len(run.pruned)}
        self._span.set_attributes({f"leafscar.{name}": total for name, total in totals.items()})
        prunes = {e.chunks_pruned.call_id: e.chunks_pruned for e in events if e.HasField("chunks_pruned")}
        for event in events:
            if event.HasField("chunks_pruned"):
                self._span.add_event(
                    "leafscar.prune", _of_prune(event.chunks_pruned), event.time.ToNanoseconds()
                )
            elif event.HasField("tool_call_finished"):
                self._end_call(run, event, prunes.get(event.tool_call_finished.call_id))

    def end(self, end: Event | None) -> None:
        """`end` is the run's last event, or None where the run was handed over or lost."""
        for span, returned in self._awaiting_result.values():
            span.end(returned)
        self._awaiting_result.clear()
        self._span.set_attribute("leafscar.outcome", (end and end.WhichOneof("fact")) or "handed_over")
        if end and end.HasField("run_failed"):
            fail(self._span, word(common.Failure, end.run_failed.failure))
        elif end and end.HasField("run_completed") and self.is_recording():
            self._span.set_attribute(
                "leafscar.results", [each.chunk.id for each in end.run_completed.results]
            )
            if suspects := [suspect.chunk for suspect in end.run_completed.suspects]:
                self._span.set_attribute("leafscar.suspect_prunes", suspects)
            self._span.set_status(StatusCode.OK)
        self._span.end()

    def _end_call(self, run: Run, event: Event, prune: facts.ChunksPruned | None) -> None:
        call = event.tool_call_finished
        span, returned = self._awaiting_result.pop(call.call_id, (None, event.time.ToNanoseconds()))
        if span is None:  # A prune or a rejected call, which fetches nothing.
            name, kind, attributes = describe_tool(word(facts.Tool, call.tool), call.call_id)
            span = self._tracer.start_span(
                name, trace.set_span_in_context(self._span), kind, attributes, start_time=returned
            )
        if prune:
            span.set_attributes(_of_prune(prune))
        if call.outcome == facts.OUTCOME_OK:
            span.set_attribute("gen_ai.tool.call.result", json.dumps(_result(run, call, prune)))
        else:
            fail(span, word(facts.Outcome, call.outcome))
        span.end(returned)


class Stage(NamedTuple):
    span: Span

    def responded(self, response: facts.ModelResponded) -> None:
        if not self.span.is_recording():
            return
        self.span.set_attribute("leafscar.tools", [word(facts.Tool, tool) for tool in response.tools])
        if response.HasField("usage"):
            self.span.set_attributes(
                {
                    "gen_ai.response.model": response.served.id,
                    "gen_ai.usage.input_tokens": response.usage.input_tokens,
                    "gen_ai.usage.output_tokens": response.usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": response.usage.cached_tokens,
                    "leafscar.repairs": [word(facts.Repair, repair) for repair in response.repairs],
                }
            )
        if response.fault:
            fail(self.span, word(facts.Fault, response.fault))


def model_operation(*, chat: bool) -> str:
    return "chat" if chat else "text_completion"


def describe(
    stage: StageName, name: str, run: RunSpan, providers: Providers, *, chat: bool, call_id: str
) -> Description:
    attributes: dict[str, Any] = {"gen_ai.request.model": name}
    match stage:
        case "tool":
            return describe_tool(name, call_id)
        case "model" if not run.has_model:  # A viewer would count an inference span as a call to a model.
            return Description(f"decide {name}", SpanKind.INTERNAL, dict(run.context_now))
        case "model":
            operation, attributes = model_operation(chat=chat), attributes | run.context_now
        case "retrieval":
            operation, attributes = "retrieval", {"gen_ai.data_source.id": name}
        case "embedding":
            operation = "embeddings"
        case _:
            operation = stage
    attributes |= {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": providers.get(operation, OURSELVES),
    }
    return Description(f"{operation} {name}", SpanKind.CLIENT, attributes)


def describe_tool(name: str, call_id: str) -> Description:
    name = name if name in ARGUMENTS else "unknown"  # A model can write any text as a tool's name.
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
    }
    return Description(f"execute_tool {name}", SpanKind.INTERNAL, attributes)


def fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, kind)


def _result(run: Run, call: facts.ToolCallFinished, prune: facts.ChunksPruned | None) -> dict[str, object]:
    """Chunk ids and counts, and no text."""
    if call.tool == facts.TOOL_PRUNE_CHUNKS:
        prune = prune or facts.ChunksPruned()
        return {"pruned": list(prune.chunks), "tokens_freed": prune.tokens_freed}
    result: dict[str, object] = {"shown": [chunk.id for chunk in call.shown]}
    if ranks := {echo.chunk: echo.rank for echo in call.echoes if echo.chunk in run.pruned}:
        result["pruned_would_rank"] = ranks
    return result


def _of_prune(prune: facts.ChunksPruned) -> dict[str, Any]:
    return {
        "gen_ai.tool.call.id": prune.call_id,
        "leafscar.turn": prune.turn,
        "leafscar.chunks": list(prune.chunks),
        "leafscar.tokens_freed": prune.tokens_freed,
    }
