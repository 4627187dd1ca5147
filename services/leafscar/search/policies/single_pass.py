"""One hybrid search, for callers who cannot wait."""

from collections.abc import Sequence

from leafscar.harness.actions import call_tools, give_answer
from leafscar.search.policies.base import Plan
from leafscar.v1.common_pb2 import Citation
from leafscar.v1.run_facts_pb2 import ModelResponded


class SinglePass(Plan):
    def turn(self, number: int, query: str, live_ids: Sequence[str]) -> ModelResponded:
        if number == 1:
            return call_tools("", [("search_corpus", {"query": query})])
        return give_answer(
            "",
            (
                Citation(id=id_, justification=f"Rank {rank} in a search for the query.")
                for rank, id_ in enumerate(live_ids, 1)
            ),
        )
