"""Runs with real weights: a chat model, an embedder and a cross-encoder, in process and under llama.cpp and Ollama."""

import json

import pytest

from leafscar.client import AsyncClient
from leafscar.errors import RunFailed
from leafscar.search.models.http_embedder import HttpEmbedder
from leafscar.v1.common_pb2 import Budget, Sampling
from tests.servers import install, processes
from tests.support.site import FIRM, documents_of

pytestmark = pytest.mark.servers


@pytest.fixture
def wording(tmp_path):
    """The default wording is more than a model of this size can follow, so it is shown what to write."""
    call = json.dumps({"name": "search_corpus", "arguments": {"query": "{query}"}})
    file = tmp_path / "wording.json"
    file.write_text(json.dumps({"task": f"Repeat this exactly:\n<tool_call>\n{call}\n</tool_call>"}))
    return file


async def test_a_small_chat_model_calls_a_tool_and_its_run_ends_on_record(site, tmp_path, wording):
    # On some processors it recites its prompt, which begins "You", and it seldom stops writing by itself.
    reins = {"logit_bias": [["You", False]], "stop": ["\n<tool_call>"], "max_tokens": 60}
    with processes.llama_cpp(tmp_path) as url:
        chat = {"chat_url": url, "chat_model": "chat", "chat_fields": reins, "wording_file": wording}
        async with site.serve(**chat) as replica:
            await replica.ingest(FIRM)
            async with AsyncClient(replica.address, token=replica.token) as client:
                run = await client.search(
                    "firm",
                    "vessel lease",
                    policy="chat",
                    budget=Budget(max_turns=2),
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


async def test_an_embedder_and_a_reranker_behind_http_take_texts_beyond_their_windows(site, tmp_path):
    site.embedder = None
    long = "KX-4471 QZ/88 " * 95 + "The otter sanctuary opens at dawn."
    with (
        processes.llama_cpp(tmp_path, "embedder") as embedder,
        processes.llama_cpp(tmp_path, "reranker") as reranker,
    ):
        models = {
            "embedder_url": embedder,
            "reranker_url": reranker,
            "reranker": "reranker",
        }
        async with site.serve(**models, chunk_tokens=2048) as replica:
            await replica.ingest(FIRM | {"long": long})
            run = await replica.search("How many ships did the leasing firm have?")
            [result] = await replica.events(run.name, "tool_call_finished")
            assert (documents_of(run)[0], len(result.rerank_scores)) == ("fleet", len(FIRM) + 1)
            checks = {check.name: check.ok for check in (await replica.Diagnose()).checks}
            assert checks["embedder"] and checks["reranker"]
        await _reads_all_of(long, embedder)


async def _reads_all_of(long, url):
    embedder = HttpEmbedder(url, "embedder", api="auto")
    [windows], query = (
        await embedder.embed_passages([long]),
        await embedder.embed_query("When can I see otters?"),
    )
    await embedder.close()
    assert len(windows) > 1 and (windows @ query).argmax() == len(windows) - 1


async def test_ollama_is_caught_cutting_a_prompt_and_is_kept_from_cutting_a_passage(site, tmp_path, wording):
    with processes.ollama(tmp_path, window=1024) as url:
        fields = {"max_tokens": 60, "temperature": 0}
        async with site.serve(
            chat_url=url, chat_model="chat", chat_fields=fields, wording_file=wording
        ) as replica:
            await replica.ingest(
                {f"lease{n}": f"Lease {n}. " + "The rent is due each month. " * 21 for n in range(10)}
            )
            with pytest.raises(RunFailed, match="OLLAMA_CONTEXT_LENGTH") as failed:
                await replica.search("vessel lease", policy="chat")
            first, second = await replica.events(failed.value.run, "model_responded")
            assert (len(first.tools), first.prompt_cut, second.prompt_cut, second.served.window) == (
                1,
                False,
                True,
                1024,
            )
        await _reads_all_of("KX-4471 QZ/88 " * 95 + "The otter sanctuary opens at dawn.", url)
