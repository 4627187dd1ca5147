"""Every metric, in one place.

Those in `FROM_LEDGER` and `_SHARED` are read from the database. A crash loses none of them, and every
replica reports the same value, so queries take their `max`. Each replica counts the rest for itself.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from opentelemetry.metrics import CallbackOptions, Histogram, Meter, Observation

from leafscar.harness.names import word, words
from leafscar.record.answers import is_unsupported
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event


@dataclass(frozen=True)
class Snapshot:
    """A recent snapshot of the database's figures."""

    totals: Mapping[tuple[str, str], int]
    """By policy and name."""
    queued: int
    running: int
    active_here: int
    unsealed: int
    unsealed_seconds: float
    uncheckpointed: int
    index_lag: int
    halted: bool
    failing_checks: int = 0
    unpublished: bool = False
    unstamped: bool = False
    verifications: int = 0
    verification_failed: bool = False
    verification_late_seconds: float = 0
    unverified: int = 0


FROM_LEDGER = {
    "chunks_seen": "Chunks that tools showed to a policy.",
    "chunks_pruned": "Chunks that got a tombstone.",
    "chunks_returned": "Chunks in answers.",
    "tokens_freed": "Tokens that prunes took out of a context.",
    "suspect_prunes": "Prunes that look wrong, judged without labels.",
}
_SHARED: dict[str, tuple[str, Callable[[Snapshot], float]]] = {
    "queue_depth": ("Runs that wait for a worker.", lambda now: now.queued),
    "running_runs": ("Runs that some worker holds.", lambda now: now.running),
    "sealer_lag_events": ("Committed events with no log position yet.", lambda now: now.unsealed),
    "sealer_lag_seconds": ("The age of the oldest of them.", lambda now: now.unsealed_seconds),
    "checkpoint_lag_events": ("Sealed events that no checkpoint covers.", lambda now: now.uncheckpointed),
    "index_lag_events": ("Corpus events that OpenSearch lacks.", lambda now: now.index_lag),
    "verification_passes": ("Verifications on record.", lambda now: now.verifications),
    "verification_failed": (
        "1 from when a verification finds a problem until a whole one passes.",
        lambda now: int(now.verification_failed),
    ),
    "verification_late_seconds": (
        "How long the next pass is overdue.",
        lambda now: now.verification_late_seconds,
    ),
    "verification_lag_events": ("Sealed events that no pass has checked.", lambda now: now.unverified),
}
_OWN: dict[str, tuple[str, Callable[[Snapshot], float]]] = {
    "active_runs": ("Runs that this replica drives.", lambda now: now.active_here),
    "sealer_halted": ("1 while this replica's sealer refuses to sign.", lambda now: int(now.halted)),
    "failing_checks": ("Health checks that fail on this replica.", lambda now: now.failing_checks),
    "checkpoint_store_away": ("1 while this replica cannot publish.", lambda now: int(now.unpublished)),
    "stamps_failing": ("1 while this replica can get no time stamp.", lambda now: int(now.unstamped)),
}


class _Counted(NamedTuple):
    about: str
    label: str = ""
    """The counter's only label apart from `policy`."""
    values: Sequence[str] = ("",)


_COUNTED = {
    "runs_ended": _Counted("Runs that ended.", "state", ("completed", "failed", "cancelled")),
    "runs_failed": _Counted("Runs that failed.", "failure", words(common.Failure)),
    "runs_cut_short": _Counted(
        "Runs that ended with no answer of their own.", "reason", words(common.CutShort)
    ),
    "runs_weak": _Counted("Runs that found no passage which fits the question well."),
    "answers": _Counted("Answers that apps recorded.", "checks", ("passed", "failed")),
    "ratings": _Counted("Ratings that users gave.", "rating", words(common.Rating)),
    "assessments": _Counted(
        "Verdicts that reviewers gave on answers.", "assessment", words(common.Assessment)
    ),
    "takeovers": _Counted("Runs taken over after a lease ran out."),
    "tool_calls": _Counted("Tool calls that have a result.", "tool", words(facts.Tool)),
    "budget_rejections": _Counted("Tool calls rejected because the context was too full."),
    "retried_calls": _Counted("Tool calls started again after a crash or a fault."),
    "model_outputs": _Counted("A policy's outputs.", "quality", ("clean", "repaired", "unusable")),
    "repairs": _Counted("Mistakes in a model's output that were repaired.", "repair", words(facts.Repair)),
    "model_attempts_failed": _Counted("Requests to the model server that failed."),
    "model_tokens": _Counted("Tokens that the model server counted.", "kind", ("input", "output", "cached")),
    "degradations": _Counted("Runs that gave less than was asked.", "degradation", words(common.Degradation)),
}

# The default buckets suit milliseconds, and would report a p95 of seconds for calls of 20 ms.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_TENTHS = tuple(tenth / 10 for tenth in range(1, 11))
_STALE_AFTER, _BATCH_SECONDS = 15.0, 0.25

Increment = tuple[str, str, int]  # A counter, its label's value, and an amount.


class _Sample(NamedTuple):
    histogram: Histogram
    value: float
    labels: Mapping[str, str]


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self._latest: tuple[Snapshot, float] | None = None
        self._unrecorded: list[_Sample] = []
        self._counts: dict[str, Counter[tuple[str, str]]] = {}
        """By policy, then by counter and label value. The SDK reads them at each export, so a commit only adds."""
        for name, counted in _COUNTED.items():
            meter.create_observable_counter(
                f"leafscar.{name}", [partial(self._counted, name)], "", counted.about
            )
        counter, histogram = meter.create_counter, meter.create_histogram
        self.repeated_calls = counter(
            "leafscar.repeated_calls", "", "Repeated ids that got the recorded result."
        )
        self.refusals = counter("leafscar.refusals", "", "Requests refused for lack of identity or a role.")
        seconds = partial(histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS)
        self.stage_duration = seconds("leafscar.stage.duration", description="Time in each stage of a run.")
        self.run_duration = seconds("leafscar.run.duration", description="From a run's start to its end.")
        self.rpc_duration = seconds("rpc.server.call.duration", description="Time to answer a request.")
        self._context_fill = histogram(
            "leafscar.context.fill",
            description="Each prompt's size as a share of the window.",
            explicit_bucket_boundaries_advisory=_TENTHS,
        )
        self._observe_the_database(meter)
        self.repeated_calls.add(0)

    def observe(self, snapshot: Snapshot) -> None:
        self._latest = snapshot, time.monotonic()

    def record(self, histogram: Histogram, value: float, labels: Mapping[str, str]) -> None:
        """Hands the value to the SDK a moment later. Many together take a third of the time, and delay no search."""
        if not self._unrecorded:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._unrecorded.append(_Sample(histogram, value, labels))

    def flush(self) -> None:
        for sample in self._unrecorded:
            sample.histogram.record(sample.value, sample.labels)
        self._unrecorded.clear()

    def count(self, started: facts.RunStarted, events: Iterable[Event]) -> None:
        if (counts := self._counts.get(policy := started.policy)) is None:
            counts = self._counts[policy] = Counter()
        for event in events:
            for name, value, amount in _increments(event):
                if amount:
                    counts[name, value] += amount
            if event.HasField("prompt_issued") and started.budget.window:
                fill = event.prompt_issued.prompt_tokens / started.budget.window
                self.record(self._context_fill, fill, {"policy": policy})

    def _counted(self, name: str, _: CallbackOptions) -> Iterator[Observation]:
        """A policy's counters all start at 0, since a rate cannot see the step from no series to 1."""
        label, values = _COUNTED[name][1:]
        for policy, counts in self._counts.copy().items():  # This is the exporter's thread.
            # A call of an unknown tool has a value that is not declared.
            met = (value for counter, value in counts.copy() if counter == name)
            for value in dict.fromkeys((*values, *met)):
                yield Observation(counts[name, value], {"policy": policy} | ({label: value} if label else {}))

    def _observe_the_database(self, meter: Meter) -> None:
        def gauge(name: str, about: str, read: Callable[[Snapshot], Iterable[Observation]]) -> None:
            meter.create_observable_gauge(f"leafscar.{name}", [partial(self._read, read)], "", about)

        for name, about in FROM_LEDGER.items():
            callback = partial(self._read, partial(_totals, name))
            meter.create_observable_counter(f"leafscar.{name}", [callback], "", about)
        for name, (about, value) in (_SHARED | _OWN).items():
            gauge(name, about, partial(_single, value))
        for thing in ("prune", "answer"):
            gauge(f"{thing}s_judged", f"Randomly sampled {thing}s that were judged.", partial(_judged, thing))
            gauge(
                f"{thing}_accuracy",
                f"The share of those {thing}s that were right.",
                partial(_accuracy, thing),
            )
        meter.create_observable_gauge(
            "leafscar.database_up",
            [lambda _: [Observation(int(self._fresh() is not None))]],
            description="Whether this replica has read the database lately.",
        )

    def _fresh(self) -> Snapshot | None:
        latest = self._latest
        return latest[0] if latest and time.monotonic() - latest[1] < _STALE_AFTER else None

    def _read(
        self, read: Callable[[Snapshot], Iterable[Observation]], _: CallbackOptions
    ) -> list[Observation]:
        """Reports no value rather than a stale one."""
        return list(read(snapshot)) if (snapshot := self._fresh()) else []


def _single(value: Callable[[Snapshot], float], now: Snapshot) -> Iterator[Observation]:
    yield Observation(value(now))


def _policies(now: Snapshot) -> set[str]:
    return {policy for policy, _ in now.totals}


def _totals(name: str, now: Snapshot) -> Iterator[Observation]:
    for policy in _policies(now):
        yield Observation(now.totals.get((policy, name), 0), {"policy": policy})


def _judged(thing: str, now: Snapshot) -> Iterator[Observation]:
    for policy in _policies(now):
        for verdict in ("right", "wrong"):
            count = now.totals.get((policy, f"{thing}s_judged_{verdict}"), 0)
            yield Observation(count, {"policy": policy, "verdict": verdict})


def _accuracy(thing: str, now: Snapshot) -> Iterator[Observation]:
    for policy in _policies(now):
        right, wrong = (now.totals.get((policy, f"{thing}s_judged_{each}"), 0) for each in ("right", "wrong"))
        if right + wrong:
            yield Observation(right / (right + wrong), {"policy": policy})


def _increments(event: Event) -> Iterator[Increment]:
    match event.WhichOneof("fact"):
        case "run_resumed":
            yield "takeovers", "", int(event.run_resumed.takeover)
        case "model_attempt_failed":
            yield "model_attempts_failed", "", 1
        case "model_responded":
            yield from _response(event.model_responded)
        case "tool_call_started":
            yield "retried_calls", "", int(event.tool_call_started.attempt > 1)
        case "tool_call_finished":
            yield "tool_calls", word(facts.Tool, event.tool_call_finished.tool), 1
            yield "budget_rejections", "", int(event.tool_call_finished.outcome == facts.OUTCOME_REJECTED)
        case "run_completed":
            yield from _completion(event.run_completed)
        case "run_failed":
            yield "runs_ended", "failed", 1
            yield "runs_failed", word(common.Failure, event.run_failed.failure), 1
        case "run_cancelled":
            yield "runs_ended", "cancelled", 1
        case "answer_recorded":
            yield "answers", "failed" if is_unsupported(event.answer_recorded) else "passed", 1
        case "feedback_recorded":
            yield "ratings", word(common.Rating, event.feedback_recorded.rating), 1
        case "answer_reviewed" if event.answer_reviewed.assessment:
            yield "assessments", word(common.Assessment, event.answer_reviewed.assessment), 1


def _response(response: facts.ModelResponded) -> Iterator[Increment]:
    quality = "unusable" if response.fault else "repaired" if response.repairs else "clean"
    yield "model_outputs", quality, 1
    for repair in response.repairs:
        yield "repairs", word(facts.Repair, repair), 1
    yield "model_tokens", "input", response.usage.input_tokens
    yield "model_tokens", "output", response.usage.output_tokens
    yield "model_tokens", "cached", response.usage.cached_tokens


def _completion(completed: facts.RunCompleted) -> Iterator[Increment]:
    yield "runs_ended", "completed", 1
    yield "runs_weak", "", int(completed.weak)
    if completed.cut_short:
        yield "runs_cut_short", word(common.CutShort, completed.cut_short), 1
    for degradation in completed.degradations:
        yield "degradations", word(common.Degradation, degradation), 1
