import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.models import replies
from leafscar.models.embedders import HttpEmbedder
from leafscar.models.rerankers import HttpReranker
from leafscar.policies.endpoint import PolicyServer

NOT_A_NUMBER = (
    '{"data": [{"index": 0, "embedding": [NaN]}], "results": [{"index": 0, "relevance_score": NaN}]}'
)


@asynccontextmanager
async def serving(path, handler):
    app = web.Application()
    app.router.add_route("*", path, handler)
    async with TestServer(app) as server:
        yield str(server.make_url(""))


@asynccontextmanager
async def closing(model):
    try:
        yield model
    finally:
        await model.close()


async def test_embedder_sends_prefixes_and_key_and_orders_by_index():
    requests = []

    async def embed(request):
        body = await request.json()
        requests.append((request.headers["Authorization"], body["model"], body["input"]))
        data = [{"index": n, "embedding": [len(text), 4]} for n, text in enumerate(body["input"])]
        return web.json_response({"data": data[::-1]})

    async with (
        serving("/v1/embeddings", embed) as url,
        closing(HttpEmbedder(url, "e5", "key", "q:", "p:")) as embedder,
    ):
        assert await embedder.embed_query("a") == pytest.approx([0.6, 0.8])
        short, long = await embedder.embed_passages(["b", "cc"])
        assert await embedder.dimensions() == 2
    np.testing.assert_allclose([short, long], [[[0.6, 0.8]], [[0.5**0.5] * 2]], rtol=1e-6)
    assert requests[:2] == [("Bearer key", "e5", ["q:a"]), ("Bearer key", "e5", ["p:b", "p:cc"])]
    assert embedder.name == 'e5 query="q:" passage="p:"'


async def test_a_text_too_long_for_the_server_is_read_in_windows():
    accepted = []

    async def embed(request):
        inputs = (await request.json())["input"]
        if max(map(len, inputs)) > 400:
            return web.Response(status=400)
        accepted.extend(inputs)
        return web.json_response({"data": [{"index": n, "embedding": [1, 0]} for n in range(len(inputs))]})

    long = " ".join(f"word{n}" for n in range(200))
    async with serving("/v1/embeddings", embed) as url, closing(HttpEmbedder(url + "/v1/", "m")) as embedder:
        first, second = await embedder.embed_passages(["short", long])
    assert (len(first), len(second)) == (1, len(accepted) - 1)
    assert "".join(accepted) == "short" + long


async def test_reranker_returns_scores_in_the_order_of_the_texts():
    async def rerank(request):
        documents = (await request.json())["documents"]
        results = [{"index": n, "relevance_score": len(text)} for n, text in enumerate(documents)]
        return web.json_response({"results": sorted(results, key=lambda item: -item["relevance_score"])})

    async with serving("/v1/rerank", rerank) as url, closing(HttpReranker(url, "m")) as reranker:
        assert await reranker.score("q", ["a", "ccc", "bb"]) == [1, 3, 2]
        assert await reranker.score("q", []) == []


@pytest.mark.parametrize(
    ("status", "body", "error", "words"),
    [
        (503, "SECRET", Unavailable, "HTTP 503"),
        (429, "SECRET", Unavailable, "HTTP 429"),
        (409, "SECRET", Unavailable, "HTTP 409"),
        (401, "SECRET", FailedPrecondition, "API key"),
        (404, "SECRET", FailedPrecondition, "model's name"),
        (400, "SECRET", FailedPrecondition, "HTTP 400"),
        (200, "<html>SECRET", FailedPrecondition, "other than JSON"),
        (200, NOT_A_NUMBER, FailedPrecondition, "unknown form"),
        (200, '{"data": [], "results": []}', FailedPrecondition, "unknown form"),
    ],
)
async def test_failures_name_the_cause_and_quote_nothing(status, body, error, words):
    async def fail(request):
        return web.Response(status=status, text=body)

    async with (
        serving("/v1/{path}", fail) as url,
        closing(HttpEmbedder(url, "m", "SECRET")) as embedder,
        closing(HttpReranker(url.replace("//", "//me:SECRET@"), "m")) as reranker,
    ):
        for call in (embedder.embed_query("SECRET"), reranker.score("SECRET", ["SECRET"])):
            with pytest.raises(error, match=words) as raised:
                await call
            assert "SECRET" not in str(raised.value)


async def test_a_hung_or_stopped_server_is_unavailable():
    async def hang(request):
        await asyncio.sleep(5)

    async with serving("/v1/rerank", hang) as url, closing(HttpReranker(url, "m", timeout=0.05)) as reranker:
        with pytest.raises(Unavailable, match="did not answer"):
            await reranker.score("q", ["text"])
    async with closing(HttpReranker(url, "m")) as reranker:
        with pytest.raises(Unavailable, match="cannot be reached"):
            await reranker.score("q", ["text"])


@pytest.mark.parametrize(
    ("given", "of_reranker", "of_policy"),
    [
        ("", "/v1/rerank", "/v1/models"),
        ("/v1/", "/v1/rerank", "/v1/models"),
        ("/v1beta/openai?version=2", "/v1beta/openai/rerank?version=2", "/v1beta/openai/models?version=2"),
        ("/gateway", "/gateway/rerank", "/gateway/v1/models"),
    ],
)
async def test_where_a_url_leads(given, of_reranker, of_policy):
    asked = []

    async def answer(request):
        asked.append(request.path_qs)
        return web.json_response({"data": [], "results": [{"index": 0, "relevance_score": 1}]})

    async with (
        serving("/{path:.*}", answer) as url,
        closing(HttpReranker(url + given, "m")) as reranker,
        closing(PolicyServer(url + given, "m")) as policy_server,
    ):
        await reranker.score("q", ["text"])
        await policy_server.models()
    assert asked == [of_reranker, of_policy]


async def test_a_redirect_does_not_take_the_text_elsewhere():
    asked = []

    async def redirect(request):
        asked.append(request.path)
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    async with serving("/{path:.*}", redirect) as url, closing(HttpEmbedder(url, "m")) as embedder:
        with pytest.raises(FailedPrecondition, match="Redirects are not followed"):
            await embedder.embed_query("text")
    assert asked == ["/v1/embeddings"]


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [(200, FailedPrecondition, "sent more than"), (503, Unavailable, "HTTP 503")],
)
async def test_an_overlong_reply_is_refused_but_hides_no_passing_fault(monkeypatch, status, error, words):
    async def flood(request):
        return web.Response(status=status, text="0" * 101)

    monkeypatch.setattr(replies, "MAX_REPLY_BYTES", 100)
    async with serving("/v1/embeddings", flood) as url, closing(HttpEmbedder(url, "m")) as embedder:
        with pytest.raises(error, match=words):
            await embedder.embed_query("text")
