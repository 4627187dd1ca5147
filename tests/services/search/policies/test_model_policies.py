import asyncio

import pytest
from aiohttp import web

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.harness import chat
from leafscar.harness.prompts import Prompt
from leafscar.search.policies.base import Question
from leafscar.search.policies.chat import ChatPolicy
from leafscar.search.policies.context1 import CONTEXT_1, Context1
from leafscar.search.policies.endpoint import PolicyServer
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Sampling
from tests.support.completions import calls, grep, search
from tests.support.model_server import DROP, HANG, ModelServer, tool_calls
from tests.support.offline import Offline

KEY = "the-secret-key"


@pytest.fixture
def question():
    offline = Offline()
    offline.run.started.model = "context-1"
    offline.run.started.sampling.CopyFrom(Sampling(temperature=1, top_p=0.9, seed=-(2**63)))
    return Question(offline.run, Prompt(b"", offline.prompts[0], chat.request(offline.run)), "salt")


@pytest.fixture
async def server():
    async with ModelServer([calls(search("a"), grep("b"))], api_key=KEY) as running:
        yield running


async def ask(url, question, policy=Context1, *, model="context-1", key=KEY, timeout=30):
    endpoint = PolicyServer(url, model, key, timeout)
    try:
        return await policy(endpoint).respond(question)
    finally:
        await endpoint.close()


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
async def test_context1_sends_ids_and_records_usage_and_identity(server, question, suffix):
    response = await ask(server.url + suffix, question)
    assert server.received[0].json == {
        "model": "context-1",
        "prompt": question.prompt.tokens,
        "max_tokens": 32268 - len(question.prompt.tokens),
        "temperature": 1,
        "top_p": 0.9,
        "seed": -(2**63),
        "stop_token_ids": [200002, 200012],
        "return_token_ids": True,
        "cache_salt": "salt",
    }
    assert response.tools == [facts.TOOL_SEARCH_CORPUS, facts.TOOL_GREP_CORPUS]
    assert 0 < response.usage.cached_tokens < response.usage.input_tokens == len(question.prompt.tokens)
    served = facts.ServedModel(id="context-1", root="scripted/model", server_version="0.0.0+scripted")
    assert response.served == served


async def test_chat_sends_the_rendered_bytes_and_keeps_calls_that_share_an_id(server, question):
    server.script = [tool_calls(search("a"), search("b"), grep("\ud800"))]
    response = await ask(server.url, question, ChatPolicy)
    assert server.received[0].body == question.prompt.body
    assert len(response.tools) == 3


@pytest.mark.parametrize("fault", [408, 429, 500, 503, DROP, HANG, web.json_response({"error": {}})])
async def test_a_passing_fault_is_one_transient_attempt(server, question, fault):
    server.faults = [fault]
    with pytest.raises(Unavailable):
        await ask(server.url, question, timeout=0.2 if fault == HANG else 30)
    assert len(server.received) == 1


async def test_an_unreachable_server_is_named_without_its_secrets(question):
    async with ModelServer() as gone:
        url = f"http://user:{KEY}@127.0.0.1:{gone.port}/v1?key={KEY}"
    with pytest.raises(Unavailable, match=rf"127.0.0.1:{gone.port}.*cannot be reached") as caught:
        await ask(url, question, key=None)
    assert KEY not in str(caught.value)


async def test_refusals_are_final_and_say_what_to_do(server, question):
    with pytest.raises(FailedPrecondition, match="API key"):
        await ask(server.url, question, key="wrong")
    with pytest.raises(FailedPrecondition, match="model's name"):
        await ask(server.url, question, model="other")
    server.max_model_len = 10
    with pytest.raises(FailedPrecondition, match="longer than its window"):
        await ask(server.url, question)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("<html>", "other than JSON"),
        ("[]", "no choices"),
        ('{"choices": [{"text": "hello"}]}', "needs vLLM"),
        ('{"choices": [{"token_ids": [-1]}]}', "needs vLLM"),
    ],
)
async def test_a_server_that_is_not_vllm_is_told_apart(server, question, body, complaint):
    server.faults = [web.Response(text=body)]
    with pytest.raises(FailedPrecondition, match=complaint):
        await ask(server.url, question)


async def test_cancelling_closes_the_request(server, question):
    server.faults = [HANG]
    endpoint = PolicyServer(server.url, "context-1", KEY)
    attempt = asyncio.create_task(Context1(endpoint).respond(question))
    await server.hanging.wait()
    attempt.cancel()
    await asyncio.wait_for(server.abandoned.wait(), 10)
    assert attempt.cancelled()
    await endpoint.close()


@pytest.mark.parametrize(("served", "listed"), [("our-context-1", True), ("only", True), (CONTEXT_1, False)])
async def test_the_url_alone_is_enough_to_find_context1(question, served, listed):
    async with ModelServer([calls(search("a"))], model=served, listed=listed) as server:
        endpoint = PolicyServer(server.url, CONTEXT_1, look_up=True)
        response = await Context1(endpoint).respond(question)
        await endpoint.close()
    assert (response.served.id, bool(response.served.root)) == (served, listed)
