"""The workload as a policy and tools for a real replica."""

import random

import numpy as np

from benchmarks.durable import workload
from leafscar.harness.actions import call_tools, give_answer
from leafscar.harness.tools import RESULT_TOKENS, Candidate, Found
from leafscar.ledger import passages
from leafscar.v1.common_pb2 import Chunk, Citation
from leafscar.v1.run_facts_pb2 import PROMPT_FORMAT_STATE

CORPUS = "pool"
RARE = "rare"
"""A document that only the runs numbered below 0 are shown."""
BUDGET = {"budget_soft": 200_000, "budget_reject": 200_000, "budget_window": 200_000}
"""The peers keep every passage in view, so we do too."""


class Policy:
    """A run's query is its number."""

    prompt_format = PROMPT_FORMAT_STATE
    model = ""

    async def respond(self, question):
        run, turn = question.run, len(question.run.turns) - 1
        if turn == workload.TURNS:
            return give_answer("", [Citation(id=chunk.id) for chunk in run.live[:5]])
        calls = [("search_corpus", {"query": f"angle {tool}"}) for tool in range(workload.TOOLS)]
        return call_tools(workload.thought(int(run.query), turn), calls)


class Tools:
    reranker = ""

    async def load(self, client, ledger):
        texts = dict(enumerate(workload.PASSAGES)) | {RARE: "A rare document."}
        await client.ingest(CORPUS, [{"id": str(id_), "text": text} for id_, text in texts.items()])
        versions = {document.id: document for document in await client.documents(CORPUS)}
        assert all(document.chunks == 1 for document in versions.values())
        ids = [f"{versions[str(id_)].version}_0" for id_ in texts]
        async with ledger.database.connection() as connection:
            stored = await passages.named(connection, ids)
        chunks = [stored[id_].open(ledger.keys) for id_ in ids]
        self._fitting = [Candidate(chunk, random.randint(0, 25), random.randint(0, 25)) for chunk in chunks]
        # The harness shows what fits its allowance. These do not, which leaves the workload's six.
        self._too_large = [
            Candidate(Chunk(id=each.chunk.id, tokens=RESULT_TOKENS), each.lexical_rank, each.dense_rank)
            for each in self._fitting
        ]

    async def fetch(self, run, calls, clearance):
        return [self._found(int(run.query), len(run.turns) - 1, call.index) for call in calls]

    def _found(self, run, turn, tool):
        ranking = workload.ranking(run, turn, tool)
        if run < 0 and turn == tool == 0:
            ranking[0] = workload.POOL
        shown = [self._fitting[number] for number in ranking[: workload.SHOWN]]
        return Found(shown + [self._too_large[number] for number in ranking[workload.SHOWN :]])


class Embedder:
    """Ingest needs vectors, though no search here reads them."""

    name = "random"

    async def dimensions(self):
        return 8

    async def embed_passages(self, texts):
        return list(np.random.default_rng().random((len(texts), 1, 8), dtype=np.float32))
