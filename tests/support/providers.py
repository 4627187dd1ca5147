"""Scripted chat servers, each of which enforces the rules that its provider documents."""

import json
import secrets

from aiohttp import web

from leafscar.harness import tokens
from tests.support.model_server import ModelServer


class Provider(ModelServer):
    """Like the hosted ones, it has no route but that for chat."""

    path = "/v1"

    def __init__(self, script, **options):
        super().__init__(script, **{"listed": False} | options)

    @property
    def settings(self):
        return {"chat_url": self.url + self.path, "chat_model": self.model, "chat_api_key": self.api_key}

    def add_routes(self, router):
        router.add_post(f"{self.path.partition('?')[0]}/chat/completions", self._checked)

    def objection(self, body):
        """In the provider's own words, what it has against a request."""

    def amend(self, reply, body):
        pass

    async def _checked(self, request):
        body = await request.json()
        asked = {call["id"] for message in body["messages"] for call in message.get("tool_calls", ())}
        assert asked == {message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"}
        if objection := self.objection(body):
            return web.json_response({"error": {"message": objection}}, status=400)
        response = await self._complete(request)
        if response.status == 200:
            self.amend(reply := json.loads(response.text), body)
            return web.json_response(reply)
        return response


class OpenAi(Provider):
    def objection(self, body):
        if self.model.startswith("gpt-6") and body.get("reasoning_effort") != "none":
            return "Function tools with reasoning_effort are not supported in /v1/chat/completions."
        refused = [name for name in ("max_tokens", "top_p") if name in body] + ["temperature"] * (
            body.get("temperature", 1) != 1
        )
        return refused and f"Unsupported parameter: '{refused[0]}' is not supported with this model."


class Azure(OpenAi):
    path = "/openai/deployments/ours?api-version=2024-10-21"

    @web.middleware
    async def _authenticate(self, request, handler):
        if request.headers.get("api-key") != self.api_key or "Authorization" in request.headers:
            return web.Response(status=401)
        return await handler(request) if "api-version" in request.query else web.Response(status=404)


class Anthropic(Provider):
    def objection(self, body):
        if "temperature" in body and "top_p" in body:
            return "`temperature` and `top_p` cannot both be specified for this model."
        if any(isinstance(text := each["content"], str) and not text.strip() for each in body["messages"]):
            return "messages: text content blocks must be non-empty"
        return None


class Gemini(Provider):
    path = "/v1beta/openai"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._signatures = {}

    def objection(self, body):
        if unknown := body.keys() - {
            "model",
            "messages",
            "tools",
            "tool_choice",
            "temperature",
            "top_p",
            "max_tokens",
        }:
            return f'Invalid JSON payload received. Unknown name "{min(unknown)}": Cannot find field.'
        firsts = [message["tool_calls"][0] for message in body["messages"] if "tool_calls" in message]
        if any(call.get("extra_content") != self._signatures.get(call["id"], "") for call in firsts):
            return "Function call is missing a thought_signature in functionCall parts."
        return None

    def amend(self, reply, body):
        for at, call in enumerate(reply["choices"][0]["message"].get("tool_calls", ())):
            call["id"] = f"function-call-{secrets.token_hex(4)}"
            if at == 0:
                call["extra_content"] = {"google": {"thought_signature": secrets.token_urlsafe(20_000)}}
                self._signatures[call["id"]] = call["extra_content"]


class Ollama(Provider):
    """It drops the oldest messages until the rest fit, and says nothing."""

    window, tells_its_window = 4096, True

    def add_routes(self, router):
        async def models(_):
            return web.json_response({"data": [{"id": f"{self.model}:latest", "owned_by": "library"}]})

        async def loaded(_):
            window = {"context_length": self.window} if self.tells_its_window else {}
            return web.json_response({"models": [{"name": f"{self.model}:latest"} | window]})

        super().add_routes(router)
        router.add_get("/v1/models", models)
        router.add_get("/api/ps", loaded)

    def amend(self, reply, body):
        sizes = [tokens.count(message["content"] or "") + 30 for message in body["messages"]]
        while len(sizes) > 1 and sum(sizes) + 300 > self.window:
            sizes.pop(0)
        reply["usage"]["prompt_tokens"] = min(sum(sizes) + 300, self.window)
