"""A chat request in the dialect that the run recorded."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from leafscar.harness import view
from leafscar.harness.chat import Json, _exchange, _tools, _user
from leafscar.harness.render2.view import Exchange
from leafscar.harness.state import Run
from leafscar.harness.tokens import count, well_formed
from leafscar.v1.run_facts_pb2 import ChatDialect, Wording

PLAIN = ChatDialect(length_field="max_tokens", max_output_tokens=4096)

_MESSAGE_TOKENS = 8
_SENT_BACK = ("extra_content", "reasoning_content", "reasoning_details", "thinking_blocks")
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c][^\s<>]{1,40}>|/?(?:tool_call|tool_response|think|s)>|(?:start|end)_of_turn>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\])"
)
"""Matches the first character of a chat template's control token."""


class Chat:
    """One run's token counter, in o200k tokens. A provider's signatures are not text, and are not counted."""

    def __init__(self) -> None:
        self._count = lru_cache(maxsize=512)(count)
        self._sizes: dict[view.Exchange, int] = {}

    def count(self, run: Run) -> int:
        wording = run.started.content.wording
        known = self._sizes
        self._sizes = {
            each: known.get(each) or self._size(_turn(each, wording)) for each in view.exchanges(run)
        }
        around = self._size(_user(view.task(run)) + _user(view.notice(run)))
        return self._count(json.dumps(_tools(wording.tools))) + around + sum(self._sizes.values())

    def _size(self, messages: list[Json]) -> int:
        texts = [each.get(key) for each in messages for key in ("content", "reasoning_content")]
        texts += [json.dumps(call["function"]) for each in messages for call in each.get("tool_calls", ())]
        tokens = sum(self._count(well_formed(text)) for text in texts if isinstance(text, str))
        return _MESSAGE_TOKENS * len(messages) + tokens


def request(run: Run) -> bytes:
    """The body of the request for the turn that has just been issued."""
    started = run.started
    dialect = started.content.dialect if started.content.HasField("dialect") else PLAIN
    body = {
        "model": started.model,
        "messages": _messages(run),
        "tools": _tools(started.content.wording.tools),
        "temperature": started.sampling.temperature,
        "top_p": started.sampling.top_p,
        "seed": started.sampling.seed,
        dialect.length_field: min(run.turns[-1].prompt.max_new_tokens, dialect.max_output_tokens),
        "tool_choice": None if any(run.calls()) else "required",  # Else a small model answers from memory.
    } | json.loads(dialect.fields or "{}")
    sent = {name: value for name, value in body.items() if value is not None}
    return well_formed(json.dumps(sent, ensure_ascii=False)).encode()


def _messages(run: Run) -> list[Json]:
    wording = run.started.content.wording
    history = [message for each in view.exchanges(run) for message in _turn(each, wording)]
    messages = _user(view.task(run)) + history + _user(view.notice(run))
    for message in messages:
        if message["role"] != "assistant":  # A server would make such text into its template's own tokens.
            message["content"] = _CONTROL_TOKEN.sub(r"\g<0> ", message["content"])
    return messages


def _turn(exchange: view.Exchange, wording: Wording) -> list[Json]:
    """Some providers refuse an empty text, and some refuse a call without its original signature or thinking."""
    said, *results = _exchange(Exchange.of(exchange), wording)
    assert exchange.turn.response is not None
    if exchange.turn.faulty:
        return [said | {"content": said["content"].strip() or "..."}, *results]
    came = json.loads(exchange.turn.response.content.raw_message or "{}")
    said |= _to_send_back(came)
    if "reasoning_content" in said:
        said["content"] = came["content"] if isinstance(came.get("content"), str) else ""
    said["content"] = said["content"] if said["content"].strip() else None
    calls = came.get("tool_calls") or []  # Each is an object, or the turn would have been faulty.
    for ours, theirs in zip(said["tool_calls"], calls, strict=False):
        ours |= _to_send_back(theirs)
    if any(map(_to_send_back, calls)) and len(ids := _ids(calls)) == len(said["tool_calls"]):
        # A signature may be tied to its call's id, so the server's ids take the place of ours.
        their_id = {call["id"]: id_ for call, id_ in zip(said["tool_calls"], ids, strict=True)}
        for call in said["tool_calls"]:
            call["id"] = their_id[call["id"]]
        for result in results:
            result["tool_call_id"] = their_id[result["tool_call_id"]]
    return [said, *results]


def _to_send_back(part: Mapping[str, object]) -> Json:
    return {name: part[name] for name in _SENT_BACK if part.get(name)}


def _ids(calls: list[Json]) -> list[str]:
    return list(dict.fromkeys(call["id"] for call in calls if call.get("id") and isinstance(call["id"], str)))
