"""Renders a run's page. Everything on the page comes from the verified bundle."""

import json
from collections.abc import Sequence
from typing import Any

from leafscar.harness.fold import fold
from leafscar.harness.state import Call, snapshots_of
from leafscar.harness.tokens import well_formed
from leafscar.record import feedback
from leafscar.record.bundle import Verified
from leafscar.record.format import chunks_of
from leafscar.record.summary import name_corpora, summarise
from leafscar.report.chart import chart_of
from leafscar.report.templates import template
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run

POLICIES = {
    "context-1": "the search model",
    "chat": "a general chat model",
    "builtin": "fixed rules, with no language model",
    "single-pass": "one plain search, with no language model",
    "external": "the caller's own agent",
}


def render(verified: Verified, *, own_key: bool) -> str:
    """`own_key` means that the reader supplied the verifier key, and did not take it from the service."""
    return template("page.html").render(verified_story(verified), own_key=own_key, links=None)


def verified_story(verified: Verified) -> dict[str, Any]:
    """The context of `story`, plus what `verdict.html` needs."""
    summary = summarise(fold(verified.history))
    name_corpora(summary, {corpus: verified.name_of(corpus) for corpus in summary.corpora})
    summary.caller = verified.name_of(summary.caller)
    summary.user = summary.user and verified.name_of(summary.user)
    for event in verified.feedback:
        event.actor_name = verified.name_of(event.actor)
    feedback.add_to(summary, verified.answers, verified.feedback)
    events = (event for events in verified.streams.values() for event in events)
    everywhere = {chunk.id: chunk for event in events for chunk in chunks_of(event)}
    withholds = bool(verified.withheld_contents or verified.withheld_passages)
    gone = "erased" if not withholds else "withheld or erased" if verified.erasures else "withheld"
    return story(verified.history, summary) | {
        "verified": verified,
        "withholds": withholds,
        "gone": gone,
        "citable": everywhere,
    }


def story(history: Sequence[Event], summary: Run) -> dict[str, Any]:
    """What `facts.html` and `story.html` need."""
    run = fold(history)
    chunks = {**run.seen, **{chunk.id: chunk for chunk in chunks_of(history[-1])}}
    for result in summary.results:
        if result.HasField("source"):
            chunks[result.chunk_id].source.CopyFrom(result.source)
    return {
        "run": run,
        "summary": summary,
        "verified": None,
        "gone": "erased",
        "decided_by": POLICIES.get(run.started.policy, "a policy of the operator's"),
        "chart": chart_of(history),
        "chunks": chunks,
        "citable": chunks,
        "corpus_names": dict(zip(snapshots_of(run.started), summary.corpora, strict=True)),
        "returned": {result.chunk_id: rank for rank, result in enumerate(summary.results, 1)},
        "suspects": {suspect.chunk for suspect in summary.suspects},
        "restored": [chunk_id for event in history for chunk_id in event.chunks_restored.chunks],
        "undone": _undone(history),
        "tombstones": {
            e.chunks_pruned.call_id: e.chunks_pruned for e in history if e.HasField("chunks_pruned")
        },
        "asked": asked,
    }


def _undone(history: Sequence[Event]) -> list[str]:
    """The chunks whose prunes this fork undid. A read restores chunks too, but under a call's id."""
    restores = (event.chunks_restored for event in history if event.stream == history[-1].stream)
    return [chunk_id for restore in restores if not restore.call_id for chunk_id in restore.chunks]


def asked(call: Call | facts.Call) -> str:
    values = list(json.loads(call.arguments or "{}").values())
    return well_formed(str(values[0])) if len(values) == 1 else call.arguments
