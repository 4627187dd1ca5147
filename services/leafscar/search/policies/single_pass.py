"""One hybrid search, for callers who cannot wait. It is repeated only for a caller who asks for more."""

from leafscar.harness.actions import call_tools, give_answer
from leafscar.harness.answers import WEAK_BELOW
from leafscar.harness.state import Run
from leafscar.search.policies.base import Plan
from leafscar.v1.common_pb2 import Citation
from leafscar.v1.run_facts_pb2 import TOOL_SEARCH_CORPUS, ModelResponded


class SinglePass(Plan):
    def turn(self, run: Run) -> ModelResponded:
        if len(run.turns) == 1 or wants_more(run):
            return call_tools("", [("search_corpus", {"query": run.sought})])
        return give_answer(
            "",
            (
                Citation(id=chunk.id, justification=f"Rank {rank} in a search for the query.")
                for rank, chunk in enumerate(run.live, 1)
            ),
        )


def wants_more(run: Run) -> bool:
    """Whether to search again: until `top_k` is met or, by document, until a search finds none that fits."""
    *_, last = (call.result for call in run.calls() if call.tool == TOOL_SEARCH_CORPUS)
    if not last or len(last.candidates) <= len(last.shown):
        return False
    if run.started.top_k:
        return len(run.live) < run.started.top_k
    return run.started.per_document and any(chunk.score >= WEAK_BELOW for chunk in last.shown)
