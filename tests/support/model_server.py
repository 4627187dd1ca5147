"""A scripted model behind vLLM's HTTP shapes. It keeps what it was sent, and can fail, hang or be slow.

async with ModelServer([calls(search("x")), answer("1_0")]) as server:
    ...  # point a policy at server.url
    server.prompts  # the token ids of each completions request
"""

import asyncio
import json
from typing import NamedTuple

from aiohttp import web

from leafscar.harness import tokens
from tests.support.offline import harmony

HANG = "hang"
DROP = "drop"


class Received(NamedTuple):
    body: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.body)


def tool_calls(*uses, content="Thinking.", call_id="call_0"):
    """A chat message that makes these calls, each a (tool, arguments) pair, all under one id."""
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in uses]
    calls = [{"id": call_id, "type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": content, "tool_calls": calls}


class ModelServer:
    """Answers turn N of a run with `script[N - 1]`, and later turns with the last entry.

    An entry is Harmony text or token ids, a chat message, or a function from the prompt's text to one of
    those. The turn is read from the request's id, so runs can overlap, retry and change hands.
    Each request first takes one of `faults`, if any is left: an HTTP status, a `web.Response`, HANG or DROP.
    """

    def __init__(self, script=(), *, model="context-1", api_key=None, delay=0.0, faults=(), listed=True):
        self.script, self.faults, self.delay = list(script), list(faults), delay
        self.model, self.api_key, self.listed, self.port = model, api_key, listed, 0
        self.max_model_len = 32768
        self.received = []
        self.hanging, self.abandoned = asyncio.Event(), asyncio.Event()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def prompts(self):
        return [request.json["prompt"] for request in self.received]

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26, middlewares=[self._authenticate])
        self.add_routes(app.router)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        return self

    def add_routes(self, router):
        router.add_post("/v1/completions", self._complete)
        router.add_post("/v1/chat/completions", self._complete)
        if self.listed:
            router.add_get("/v1/models", self._models)
            router.add_get("/version", self._version)

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @web.middleware
    async def _authenticate(self, request, handler):
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        return await handler(request)

    async def _models(self, _):
        entry = {"id": self.model, "root": "scripted/model", "max_model_len": self.max_model_len}
        return web.json_response({"data": [entry]})

    async def _version(self, _):
        return web.json_response({"version": "0.0.0+scripted"})

    async def _complete(self, request):
        received = Received(await request.read(), dict(request.headers))
        self.received.append(received)
        body = received.json
        if body["model"] != self.model:
            return _error(404, f"The model `{body['model']}` does not exist.")
        if len(body.get("prompt", ())) >= self.max_model_len:
            return _error(400, f"This model's maximum context length is {self.max_model_len} tokens.")
        if self.faults:
            return await self._fault(self.faults.pop(0), request)
        await asyncio.sleep(self.delay)
        turn = int(request.headers.get("X-Request-Id", "run-1-1").split("-")[-2])
        entry = self.script[min(turn, len(self.script)) - 1]
        reply = _completion(entry, body) if "prompt" in body else _chat(entry, received.body.decode())
        return web.json_response({"model": self.model} | reply)

    async def _fault(self, fault, request):
        if fault == DROP:
            request.transport.abort()
        elif fault == HANG:
            self.hanging.set()
            try:
                await asyncio.Future()
            finally:
                self.abandoned.set()
        return (
            fault if isinstance(fault, web.Response) else _error(503 if fault == DROP else fault, "Scripted.")
        )


def _completion(entry, body):
    entry = entry(tokens.decode(body["prompt"])) if callable(entry) else entry
    whole = harmony(entry) if isinstance(entry, str) else entry
    ids = whole[: body["max_tokens"]]
    usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": len(ids)}
    usage["prompt_tokens_details"] = {"cached_tokens": len(body["prompt"]) // 32 * 16}
    return {
        "choices": [{"token_ids": ids, "finish_reason": "stop" if ids == whole else "length"}],
        "usage": usage,
    }


def _chat(entry, text):
    entry = entry(text) if callable(entry) else entry
    message = {"role": "assistant", "content": entry} if isinstance(entry, str) else entry
    usage = {"prompt_tokens": len(text) // 4, "completion_tokens": len(json.dumps(message)) // 4}
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def _error(status, message):
    return web.json_response({"error": {"message": message}}, status=status)
