"""One hybrid search, for callers who cannot wait."""

from leafscar.harness.actions import call_tools, give_answer
from leafscar.policies.base import Question
from leafscar.v1.common_pb2 import Citation
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE, ModelResponded


class SinglePass:
    prompt_format = PROMPT_FORMAT_STATE
    model = ""

    async def respond(self, question: Question) -> ModelResponded:
        run = question.run
        if len(run.turns) == 1:
            return call_tools("", [("search_corpus", {"query": run.query})])
        return give_answer(
            "",
            (
                Citation(id=chunk.id, justification=f"Rank {rank} in a search for the query.")
                for rank, chunk in enumerate(run.live, 1)
            ),
        )
