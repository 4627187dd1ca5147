"""The interface through which the service records its traces and metrics."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from leafscar.errors import LeafscarError
from leafscar.harness.state import Run
from leafscar.operations.telemetry import spans
from leafscar.operations.telemetry.export import Exporters
from leafscar.operations.telemetry.metrics import Metrics, Snapshot
from leafscar.operations.telemetry.spans import Description, Providers, RunSpan, Stage, StageName
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_CHAT, RunStarted

logger = structlog.get_logger()


class Telemetry:
    """One service's traces and metrics. It sets no global, so a process can hold several.

    With `capture_text`, spans also hold the query and each tool call's arguments.
    """

    def __init__(
        self,
        *,
        metrics_listen: str | None = None,
        capture_text: bool = False,
        providers: Providers | None = None,
    ) -> None:
        self._capture_text, self._providers = capture_text, providers or {}
        self._exporters = Exporters(metrics_listen)
        self._tracer = self._exporters.traces.get_tracer("leafscar")
        self._metrics = Metrics(self._exporters.metrics.get_meter("leafscar"))

    def start_run(
        self, name: str, started: RunStarted, *, traceparent: str = "", resumes: Event | None = None
    ) -> RunSpan:
        """Continues the caller's `traceparent` or, given the run's first event in `resumes`, its trace."""
        operation = (
            spans.model_operation(chat=started.prompt_format == PROMPT_FORMAT_CHAT) if started.model else ""
        )
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": self._providers.get(operation, spans.OURSELVES),
            "gen_ai.agent.name": started.policy,
            "gen_ai.conversation.id": name,
            "gen_ai.data_source.id": started.corpus,
        }
        if self._capture_text:
            attributes["leafscar.query"] = started.content.query
        if resumes:  # The record does not keep the decision to sample. A run that changes hands is worth it.
            traceparent = f"00-{resumes.trace_id}-{resumes.run_started.span_id}-01"
        parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent}, Context())
        earlier = trace.get_current_span(parent).get_span_context()
        links = [trace.Link(earlier)] if resumes and earlier.is_valid else []
        title = f"invoke_agent {started.policy}"
        span = self._tracer.start_span(title, parent, attributes=attributes, links=links)
        return RunSpan(self._tracer, span, has_model=bool(started.model), is_test=started.HasField("trial"))

    @contextmanager
    def stage(
        self, stage: StageName, name: str = "", *, chat: bool = False, call_id: str = "", text: str = ""
    ) -> Iterator[Stage]:
        """Times a stage and, in a run whose trace is collected, gives it a span. A commit gets none."""
        began = time.perf_counter()
        try:
            if stage == "commit" or not ((run := spans.ACTIVE.get()) and run.is_recording()):
                yield Stage(trace.INVALID_SPAN)
                return
            described = spans.describe(stage, name, run, self._providers, chat=chat, call_id=call_id)
            if text and self._capture_text:
                described.attributes["gen_ai.tool.call.arguments"] = text
            with self._span(described, run, call_id) as span:
                yield Stage(span)
        finally:
            if self._exporters.metrics_are_read and not ((run := spans.ACTIVE.get()) and run.is_test):
                label = name if stage == "retrieval" else stage
                self._metrics.record(
                    self._metrics.stage_duration, time.perf_counter() - began, {"stage": label}
                )

    @contextmanager
    def request(self, method: str) -> Iterator[None]:
        """Times an RPC's handler. `method` must be one of the service's own, for it becomes a label."""
        began, status = time.perf_counter(), "INTERNAL"
        try:
            yield
            status = "OK"
        except LeafscarError as error:
            status = error.status
            raise
        except (asyncio.CancelledError, GeneratorExit):
            status = "CANCELLED"
            raise
        finally:
            labels = {"rpc.method": method.lstrip("/"), "rpc.response.status_code": status}
            self._metrics.record(self._metrics.rpc_duration, time.perf_counter() - began, labels)

    def committed(self, run: Run, events: Sequence[Event]) -> None:
        """`run` is the state after `events`."""
        if (span := spans.ACTIVE.get()) and span.is_recording():
            span.committed(run, events)
        if run.started.HasField("trial"):
            return
        if self._exporters.metrics_are_read:
            self._metrics.count(run.started, events)
        if run.end and events:
            seconds = (run.end.time.ToMicroseconds() - run.start.time.ToMicroseconds()) / 1e6
            self._metrics.record(self._metrics.run_duration, max(seconds, 0), {"policy": run.started.policy})
            state = str(run.end.WhichOneof("fact")).removeprefix("run_")
            logger.info("a run ended", run=run.name, state=state, policy=run.started.policy, seconds=seconds)
            if suspects := [suspect.chunk for suspect in run.end.run_completed.suspects]:
                logger.info("suspect prunes", run=run.name, policy=run.started.policy, chunks=suspects)

    def added_to(self, run: Run, event: Event) -> None:
        """Counts an answer, a rating or an assessment."""
        self._metrics.count(run.started, [event])

    def repeated_call(self) -> None:
        self._metrics.repeated_calls.add(1)

    def refused(self, method: str) -> None:
        self._metrics.refusals.add(1, {"method": method})

    def observe(self, snapshot: Snapshot) -> None:
        self._metrics.observe(snapshot)

    def close(self) -> None:
        self._metrics.flush()
        self._exporters.close()

    @contextmanager
    def _span(self, described: Description, run: RunSpan, call_id: str) -> Iterator[trace.Span]:
        span = self._tracer.start_span(described.name, kind=described.kind, attributes=described.attributes)
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield span
        except Exception as error:
            spans.fail(span, type(error).__name__)
            raise
        finally:
            if call_id:
                run.await_result(call_id, span)
            else:
                span.end()
