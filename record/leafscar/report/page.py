"""Fills the template. Everything that it shows comes from the bundle that was verified."""

import json

from leafscar.harness.fold import fold
from leafscar.harness.names import phrase
from leafscar.harness.state import Call
from leafscar.harness.tokens import well_formed
from leafscar.record import answers
from leafscar.record.bundle import Verified
from leafscar.record.summary import summarise
from leafscar.report.chart import chart_of
from leafscar.report.templates import template
from leafscar.v1 import common_pb2, run_facts_pb2

_POLICIES = {
    "context-1": "the search model",
    "chat": "a general chat model",
    "builtin": "fixed rules, with no language model",
    "single-pass": "one plain search, with no language model",
    "external": "the caller's own agent",
}


def render(verified: Verified, *, own_key: bool) -> str:
    """`own_key` says that the reader brought the verifier key, and did not take it from the service."""
    run = fold(verified.history)
    summary = summarise(run)
    return template("page.html").render(
        run=run,
        summary=summary,
        verified=verified,
        own_key=own_key,
        caller=verified.name_of(run.start.actor),
        user=run.start.user and verified.name_of(run.start.user),
        answers=[answers.summarise(event) for event in verified.answers],
        withholds=bool(verified.withheld_contents or verified.withheld_passages),
        corpus=verified.name_of(run.started.corpus),
        decided_by=_POLICIES.get(run.started.policy, "a policy of the operator's"),
        chart=chart_of(verified.history),
        returned={result.chunk_id: rank for rank, result in enumerate(summary.results, 1)},
        suspects={suspect.chunk for suspect in summary.suspects},
        restored=[chunk_id for event in verified.history for chunk_id in event.chunks_restored.chunks],
        tombstones={
            e.chunks_pruned.call_id: e.chunks_pruned for e in verified.history if e.HasField("chunks_pruned")
        },
        asked=_asked,
        words=phrase,
        common=common_pb2,
        facts=run_facts_pb2,
    )


def _asked(call: Call) -> str:
    values = list(json.loads(call.arguments or "{}").values())
    return well_formed(str(values[0])) if len(values) == 1 else call.arguments
