"""Frames a run as an OpenAI-compatible chat request."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from leafscar.harness import view
from leafscar.harness.state import Call, Run
from leafscar.harness.tokens import count
from leafscar.harness.tools import ARGUMENTS
from leafscar.v1.run_facts_pb2 import Wording

Json = dict[str, Any]

_MESSAGE_TOKENS = 8
_MAX_NEW_TOKENS = 4096  # Hosted models refuse a request for more than they can write.


class Chat:
    """One run's renderer. The model's tokenizer is unknown, so sizes are counted in o200k tokens."""

    def __init__(self) -> None:
        self._count = lru_cache(maxsize=512)(count)
        self._sizes: dict[view.Exchange, int] = {}

    def count(self, run: Run) -> int:
        wording = run.started.content.wording
        self._sizes = {
            exchange: self._sizes.get(exchange) or self._size(_exchange(exchange, wording))
            for exchange in view.exchanges(run)
        }
        around = self._size(_user(view.task(run)) + _user(view.notice(run)))
        return self._count(json.dumps(_tools(wording.tools))) + around + sum(self._sizes.values())

    def _size(self, messages: list[Json]) -> int:
        return sum(
            _MESSAGE_TOKENS + self._count(m["content"]) + self._count(json.dumps(m.get("tool_calls", "")))
            for m in messages
        )


def request(run: Run) -> bytes:
    """The body of the request for the turn that has just been issued."""
    sampling, wording = run.started.sampling, run.started.content.wording
    history = [message for exchange in view.exchanges(run) for message in _exchange(exchange, wording)]
    body = {
        "model": run.started.model,
        "messages": _user(view.task(run)) + history + _user(view.notice(run)),
        "tools": _tools(wording.tools),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "seed": sampling.seed,
        "max_tokens": min(run.turns[-1].prompt.max_new_tokens, _MAX_NEW_TOKENS),
    }
    if next(run.calls(), None) is None:  # Else a small model answers from memory, and never searches.
        body["tool_choice"] = "required"
    return json.dumps(body, ensure_ascii=False).encode()


def _user(text: str) -> list[Json]:
    return [{"role": "user", "content": text}] if text else []


def _exchange(exchange: view.Exchange, wording: Wording) -> list[Json]:
    if exchange.turn.faulty:
        return [
            {"role": "assistant", "content": exchange.reasoning or "..."},
            *_user(exchange.retry(wording)),
        ]
    calls = [
        {
            "id": _id(exchange, call),
            "type": "function",
            "function": {"name": view.name_of(call), "arguments": view.arguments_of(call)},
        }
        for call in exchange.turn.calls
    ]
    results = [
        {"role": "tool", "tool_call_id": _id(exchange, call), "content": text or "Pruned"}
        for call, text in exchange.results()
    ]
    return [{"role": "assistant", "content": exchange.reasoning, "tool_calls": calls}, *results]


def _id(exchange: view.Exchange, call: Call) -> str:
    """Our own call id, never the model's. Some servers accept only nine letters and digits."""
    return f"t{exchange.turn.number:04}c{call.index:03}"


def _tools(words: Mapping[str, str]) -> list[Json]:
    tools = []
    for name, argument in ARGUMENTS.items():
        text: Json = {"type": "string"}
        schema = {"type": "array", "items": text} if name == "prune_chunks" else text
        schema["description"] = words.get(f"{name}.{argument}", "")
        parameters = {"type": "object", "properties": {argument: schema}, "required": [argument]}
        function = {"name": name, "description": words.get(f"{name}.about", ""), "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools
