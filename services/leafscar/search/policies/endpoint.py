"""What is specific to a policy's server: its identity, its token counts, and request ids."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from leafscar.errors import FailedPrecondition, Unavailable
from leafscar.search.models import endpoint
from leafscar.search.models.refusals import Refused
from leafscar.search.policies.base import Question
from leafscar.search.policies.providers import HOSTED, Provider
from leafscar.v1.common_pb2 import Usage
from leafscar.v1.run_facts_pb2 import ModelResponded, ServedModel

Json = Mapping[str, Any]

_IDENTITY_FRESH_FOR = 60.0
_LOOKUP_TIMEOUT = 5.0
_HINTS = {
    r"context (length|size|window)|max_model_len": "The prompt is longer than its window: lower the budget.",
    r"unsupported (parameter|value)|unknown name|unrecognized request|both be specified|is deprecated": (
        "It refuses a field of the request. `leafscar doctor` shows which, and LEAFSCAR_CHAT_FIELDS can take it out."
    ),
    r"tool.choice|tool.call.parser|--jinja": "Start it with tool calling switched on.",
}


class PolicyServer:
    """An OpenAI-compatible server. `url` may end in `/v1` or not. With `look_up`, the server may call the
    model something else."""

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str | None = None,
        timeout: float = 300.0,
        *,
        look_up: bool = False,
        provider: Provider = "other",
    ) -> None:
        self._http = endpoint.Endpoint(
            "model server", url, "", api_key, timeout, always_versioned=True, advise=_advise
        )
        self.model, self.label, self._look_up = model, self._http.label, look_up
        self.provider = provider
        self._served, self._served_at = ServedModel(), -math.inf

    async def complete(self, path: str, body: bytes, question: Question) -> tuple[Json, Json]:
        """Posts a turn's request, and returns the reply and its first choice."""
        run, turn = question.run, question.run.turns[-1]
        request_id = f"{run.name.rpartition('/')[2]}-{turn.number}-{turn.failed_attempts + 1}"
        headers = {"X-Request-Id": request_id}
        TraceContextTextMapPropagator().inject(headers)
        try:
            reply = await self._http.request(f"{self._http.prefix}/{path}", body, headers=headers)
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
        """Adds the server's token counts and its reported identity to the response."""
        usage = _object(reply.get("usage"))
        read, total = _count(usage.get("prompt_tokens")), _count(usage.get("total_tokens"))
        response.usage.CopyFrom(
            Usage(
                input_tokens=read,
                # Gemini counts its thinking, which is paid for, only in the total.
                output_tokens=max(_count(usage.get("completion_tokens")), total - read if read else 0),
                cached_tokens=_count(_object(usage.get("prompt_tokens_details")).get("cached_tokens")),
            )
        )
        response.served.CopyFrom(await self._identity())
        response.served.id = _name(reply.get("model"))
        if self.provider == "ollama":
            response.served.window = await self._ollamas_window()
        return response

    async def served_name(self) -> str:
        """The model name to send in requests."""
        return (self._look_up and (await self._identity()).id) or self.model

    async def models(self) -> dict[str, Json]:
        """What the server lists, by name."""
        listed = (await self._get(f"{self._http.prefix}/models")).get("data")
        if not isinstance(listed, list):
            raise self.misunderstood("no list of models")
        return {_name(entry.get("id")): entry for entry in map(_object, listed)}

    def misunderstood(self, what: str, remedy: str = "Check the URL.") -> FailedPrecondition:
        return self._http.misunderstood(what, remedy)

    async def close(self) -> None:
        await self._http.close()

    async def _identity(self) -> ServedModel:
        """Only vLLM answers both look-ups. Whatever a server does not report stays empty in the record."""
        if self.provider not in HOSTED and time.monotonic() - self._served_at > _IDENTITY_FRESH_FOR:
            served = ServedModel(id=self._served.id)
            with suppress(Unavailable, FailedPrecondition):
                listed = await self.models()
                served.id = self._choose(listed)
                served.root = _name(listed.get(served.id, {}).get("root"))
                if any(entry.get("owned_by") == "library" for entry in listed.values()):
                    self.provider = "ollama"
                version = await self._get(
                    f"{self._http.root}{'/api' if self.provider == 'ollama' else ''}/version"
                )
                served.server_version = _name(version.get("version"))
            self._served, self._served_at = served, time.monotonic()
        return self._served

    async def _ollamas_window(self) -> int:
        """Ollama fixes the window when it loads a model, and drops the oldest messages to fit it."""
        loaded = (await self._http.look_up(f"{self._http.root}/api/ps")).get("models")
        ours = (
            each
            for each in map(_object, loaded if isinstance(loaded, list) else ())
            if each.get("name") in self.names
        )
        return _count(next(ours, {}).get("context_length"))

    @property
    def names(self) -> tuple[str, ...]:
        """How a server may list the model."""
        return self.model, f"{self.model}:latest"

    def _choose(self, listed: Mapping[str, Json]) -> str:
        """The entry whose name or weights' path holds the model's short name, or else the only one."""
        if self.model in listed or not self._look_up:
            return self.model
        short = self.model.rpartition("/")[2]
        like = [name for name, entry in listed.items() if short in f"{name} {entry.get('root')}".lower()]
        return next(iter(like or (listed if len(listed) == 1 else ())), self.model)

    async def _get(self, path: str) -> Json:
        return _object(await self._http.request(path, timeout=_LOOKUP_TIMEOUT))


def _advise(detail: str) -> str:
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, detail, re.IGNORECASE))
    return next(hints, "`leafscar doctor` shows its reason.")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 2**31 else 0


def _name(value: object) -> str:
    return value[:200] if isinstance(value, str) and value.isprintable() else ""
