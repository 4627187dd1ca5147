"""Runs with real weights: a chat model under llama.cpp, and a cross-encoder."""

import json

import pytest

from leafscar.client import AsyncClient
from leafscar.v1.common_pb2 import Budget, Sampling
from tests.servers import install, processes
from tests.support.site import FIRM, documents_of

pytestmark = pytest.mark.servers


async def test_a_small_chat_model_calls_a_tool_and_its_run_ends_on_record(site, tmp_path):
    """The default wording is more than a model of this size can follow, so it is shown what to write."""
    call = json.dumps({"name": "search_corpus", "arguments": {"query": "{query}"}})
    wording = tmp_path / "wording.json"
    wording.write_text(json.dumps({"task": f"Repeat this exactly:\n<tool_call>\n{call}\n</tool_call>"}))
    # A small window, because it seldom stops writing by itself.
    budget = {"window": 1200, "soft": 1100, "reject": 1100, "max_turns": 2}
    with processes.llama_cpp(tmp_path) as url:
        async with site.serve(chat_url=url, chat_model="smollm2", wording_file=wording) as replica:
            await replica.ingest(FIRM)
            async with AsyncClient(replica.address, token=replica.token) as client:
                run = await client.search(
                    "firm",
                    "vessel lease",
                    policy="chat",
                    budget=Budget(**budget),
                    sampling=Sampling(temperature=0),
                )
            assert "cap" in documents_of(run)
            assert run.usage.output_tokens > 0
            request = json.loads((await replica.GetContext(run=run.name, turn=2)).prompt_text)
            assert any(
                FIRM["cap"] in each["content"] for each in request["messages"] if each["role"] == "tool"
            )
            assert await replica.problems() == []


async def test_the_cross_encoder_orders_what_a_search_shows(site):
    async with site.serve(reranker=str(install.cross_encoder())) as replica:
        await replica.ingest(FIRM)
        run = await replica.search("How many ships did the leasing firm have?")
        [result] = await replica.events(run.name, "tool_call_finished")
        assert documents_of(run)[0] == "fleet"
        assert len(result.rerank_scores) == len(FIRM)
        assert list(result.rerank_scores) == sorted(result.rerank_scores, reverse=True)
        assert (await replica.events(run.name, "run_started"))[0].reranker
