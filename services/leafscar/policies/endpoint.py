"""An OpenAI-compatible model server. Each call is one attempt, and cancelling it closes the request."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.models.proxy import proxy_for
from leafscar.models.replies import read_reply
from leafscar.policies.base import Question
from leafscar.v1.common_pb2 import Usage
from leafscar.v1.run_facts_pb2 import ModelResponded, ServedModel

Json = Mapping[str, Any]

_IDENTITY_FRESH_FOR = 60.0
_LOOKUP_TIMEOUT = 5.0
_KEY_REMEDY = "Check the API key."
_REMEDIES = {401: _KEY_REMEDY, 403: _KEY_REMEDY, 404: "Check the URL and the model's name."}
_HINTS = {
    r"context (length|size|window)|max_model_len": "The prompt is longer than its window: lower the budget.",
    r"tool.choice|tool.call.parser|--jinja": "Start it with tool calling switched on.",
}


class Refused(FailedPrecondition):
    """The server will not serve the request."""

    detail = ""
    """Its own words. They may quote the prompt or the key, so they stay out of the message."""


class Endpoint:
    """`url` may end in `/v1` or not. With `look_up`, the server may call the model something else."""

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str | None = None,
        timeout: float = 300.0,
        *,
        look_up: bool = False,
    ) -> None:
        base = URL(url)
        if base.scheme not in ("http", "https") or not base.host:
            raise FailedPrecondition(
                "A model server's URL must start with http:// or https:// and name a host."
            )
        path = base.path.rstrip("/")
        # A path with a version in it, such as /v1beta/openai, is complete as it is.
        self._path = path if re.search(r"/v\d", path) else f"{path}/v1"
        self._base = base
        self.model, self._look_up = model, look_up
        self.label = f"The model server at {base.with_user(None).with_query(None)}"
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None
        self._served, self._served_at = ServedModel(), -math.inf

    async def complete(self, path: str, body: bytes, question: Question) -> tuple[Json, Json]:
        """Posts a turn's request, and returns the reply and its first choice."""
        run, turn = question.run, question.run.turns[-1]
        request_id = f"{run.name.rpartition('/')[2]}-{turn.number}-{turn.failed_attempts + 1}"
        headers = {"Content-Type": "application/json", "X-Request-Id": request_id}
        TraceContextTextMapPropagator().inject(headers)
        try:
            reply = await self._request(f"{self._path}/{path}", self._timeout, body, headers)
        except (Unavailable, Refused):
            self._served_at = -math.inf  # It may come back as another version, or under another name.
            raise
        match reply:
            case {"choices": [dict() as choice, *_]}:
                return reply, choice
            case {"error": _}:  # Gateways report a provider's fault this way, under HTTP 200.
                raise Unavailable(f"{self.label} reported an error. Try again, and see its log.")
        raise self.misunderstood("no choices")

    async def annotate(self, response: ModelResponded, reply: Json) -> ModelResponded:
        """Adds what the server counted, and what it says that it is."""
        usage = _object(reply.get("usage"))
        response.usage.CopyFrom(
            Usage(
                input_tokens=_count(usage.get("prompt_tokens")),
                output_tokens=_count(usage.get("completion_tokens")),
                cached_tokens=_count(_object(usage.get("prompt_tokens_details")).get("cached_tokens")),
            )
        )
        response.served.CopyFrom(await self._identity())
        response.served.id = _name(reply.get("model"))
        return response

    async def served_name(self) -> str:
        """What to ask the server for."""
        return (self._look_up and (await self._identity()).id) or self.model

    async def models(self) -> dict[str, Json]:
        """What the server lists, by name."""
        listed = (await self._request(f"{self._path}/models", _LOOKUP_TIMEOUT)).get("data")
        if not isinstance(listed, list):
            raise self.misunderstood("no list of models")
        return {_name(entry.get("id")): entry for entry in map(_object, listed)}

    def misunderstood(self, what: str, remedy: str = "Check the URL.") -> FailedPrecondition:
        return FailedPrecondition(f"{self.label} answered with {what}. {remedy}")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _identity(self) -> ServedModel:
        """Only vLLM answers both look-ups. What a server does not tell stays empty in the record."""
        if time.monotonic() - self._served_at > _IDENTITY_FRESH_FOR:
            served = ServedModel(id=self._served.id)
            with suppress(Unavailable, FailedPrecondition):
                listed = await self.models()
                served.id = self._choose(listed)
                served.root = _name(listed.get(served.id, {}).get("root"))
                version = await self._request(f"{self._path.removesuffix('/v1')}/version", _LOOKUP_TIMEOUT)
                served.server_version = _name(version.get("version"))
            self._served, self._served_at = served, time.monotonic()
        return self._served

    def _choose(self, listed: Mapping[str, Json]) -> str:
        """The entry whose name or weights' path holds the model's short name, or else the only one."""
        if self.model in listed or not self._look_up:
            return self.model
        short = self.model.rpartition("/")[2]
        like = [name for name, entry in listed.items() if short in f"{name} {entry.get('root')}".lower()]
        return next(iter(like or (listed if len(listed) == 1 else ())), self.model)

    async def _request(
        self, path: str, timeout: float, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Json:
        if self._session is None:  # The cap on runs bounds the connections.
            self._session = aiohttp.ClientSession(
                headers=self._headers, connector=aiohttp.TCPConnector(limit=0), proxy=proxy_for(self._base)
            )
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                self._base.with_path(path, keep_query=True),
                data=body,
                headers=headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=min(timeout, 10)),
            ) as response:
                status, content = response.status, await read_reply(response, self.label)
        except TimeoutError:
            raise Unavailable(
                f"{self.label} did not answer in time. Check its load, or raise the timeout."
            ) from None
        except aiohttp.ClientConnectorCertificateError:
            raise self.misunderstood("a certificate that is not trusted", "Set SSL_CERT_FILE.") from None
        except aiohttp.ClientError as error:
            raise Unavailable(
                f"{self.label} cannot be reached ({type(error).__name__}). Check that it is running."
            ) from None
        return self._read(status, content)

    def _read(self, status: int, content: bytes) -> Json:
        answered = f"{self.label} answered HTTP {status}."
        if status in (408, 409, 429) or status >= 500:
            raise Unavailable(f"{answered} Try again, and see its log.")
        if status != 200:
            detail = content[:2000].decode(errors="replace")
            hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, detail, re.IGNORECASE))
            remedy = _REMEDIES.get(status) or next(hints, "`leafscar doctor` shows its reason.")
            refusal = Refused(f"{answered} {remedy}")
            refusal.detail = detail
            raise refusal
        try:
            return _object(json.loads(content))
        except (ValueError, RecursionError):
            raise self.misunderstood("something other than JSON") from None


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 2**31 else 0


def _name(value: object) -> str:
    return value[:200] if isinstance(value, str) and value.isprintable() else ""
