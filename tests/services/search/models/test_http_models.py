import asyncio
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from leafscar.client import AsyncClient
from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.operations import outbound
from leafscar.search.models.http_embedder import HttpEmbedder
from leafscar.search.models.rerankers import HttpReranker
from leafscar.search.policies.endpoint import PolicyServer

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

    monkeypatch.setattr(outbound, "MAX_REPLY_BYTES", 100)
    async with serving("/v1/embeddings", flood) as url, closing(HttpEmbedder(url, "m")) as embedder:
        with pytest.raises(error, match=words):
            await embedder.embed_query("text")


def vectors(inputs):
    return web.json_response(
        {"data": [{"index": n, "embedding": [len(text), 1]} for n, text in enumerate(inputs)]}
    )


async def test_an_ingest_waits_out_a_rate_limit_and_pays_for_each_text_once(site):
    billed, state = [], {"opens": 0.0, "early": 0, "broken": False}

    async def embed(request):
        inputs = (await request.json())["input"]
        if time.monotonic() < state["opens"]:
            state["early"] += 1
            return web.Response(status=429, headers={"Retry-After": "0.3"})
        if len(billed) > 150 and not state["broken"]:
            state["broken"] = True
            return web.Response(status=502)
        billed.extend(inputs)
        state["opens"] = time.monotonic() + 0.3
        return vectors(inputs)

    documents = [{"id": str(n), "text": f"Lease number {n}."} for n in range(240)]
    async with (
        serving("/v1/embeddings", embed) as url,
        closing(HttpEmbedder(url, "m")) as site.embedder,
        site.serve() as replica,
        AsyncClient(replica.address, token=replica.token) as client,
    ):
        await client.ingest("firm", documents)
        assert (await client.get_corpus("firm")).documents == 240
    assert len(billed) == len(set(billed)) >= 240
    assert state["broken"] and 0 < state["early"] <= 10


@pytest.mark.parametrize("server", ["tei", "ollama"])
async def test_a_server_that_would_cut_a_text_in_silence_is_told_not_to(server):
    read, refused = [], []

    async def answer(request):
        if request.method == "GET":
            about = {"tei/info": {"max_input_length": 100}, "ollama/api/version": {"version": "0.13.0"}}
            return web.json_response(
                about.get(server + request.path), status=200 if server + request.path in about else 404
            )
        body = await request.json()
        inputs = body.get("inputs") or body["input"]
        if len(inputs) > 32 or (body.get("truncate") is False and max(map(len, inputs)) > 400):
            refused.append(len(inputs))
            return web.Response(status=413)
        read.extend(text[:400] for text in inputs)
        rows = [[1, 0]] * len(inputs)
        return web.json_response({"/embed": rows, "/api/embed": {"embeddings": rows}}[request.path])

    long = " ".join(f"word{n}" for n in range(200))
    async with (
        serving("/{path:.*}", answer) as url,
        closing(HttpEmbedder(f"{url}/v1", "m", api="auto")) as embedder,
    ):
        assert len((await embedder.embed_passages([long]))[0]) > 1
        assert "".join(read) == long
        refused.clear()
        for start in (0, 100):
            assert len(await embedder.embed_passages([str(n) for n in range(start, start + 100)])) == 100
    assert refused == [64, 36]


async def test_pairs_are_cut_to_the_rerankers_window():
    pairs = []

    async def rerank(request):
        body = await request.json()
        if any(len(f"{body['query']} {text}".split()) > 512 for text in body["documents"]):
            return web.json_response(
                {"error": {"message": "This model's maximum context length is 512 tokens."}}, status=400
            )
        pairs[:] = [(body["query"], text) for text in body["documents"]]
        results = [
            {"index": n, "relevance_score": int(text.split()[0])} for n, text in enumerate(body["documents"])
        ]
        return web.json_response({"results": results})

    texts = [f"{n} " + "word " * 20 * n for n in range(50)]
    async with (
        serving("/v2/rerank", rerank) as url,
        closing(HttpReranker(f"{url}/v2", "m", api="auto")) as reranker,
    ):
        for query in ("cap", "cap " * 3000):
            assert await reranker.score(query, texts) == list(range(50))
            assert pairs[1][1] == texts[1] and len(" ".join(pairs[-1]).split()) > 350
        assert await reranker.score("cap", [texts[10], "7 " + "a " * 600]) == [10, 7]


async def test_tei_reranks_in_its_own_shape_and_its_own_batches():
    async def answer(request):
        if request.path == "/info":
            return web.json_response({"max_input_length": 512})
        body = await request.json()
        if request.path != "/rerank" or len(body["texts"]) > 32 or not body["truncate"]:
            return web.Response(status=413)
        return web.json_response(
            [{"index": n, "score": int(text)} for n, text in enumerate(body["texts"])][::-1]
        )

    async with serving("/{path:.*}", answer) as url, closing(HttpReranker(url, "m", api="auto")) as reranker:
        assert await reranker.score("q", [str(n) for n in range(50)]) == list(range(50))
