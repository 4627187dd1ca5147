"""Reads a model's output. Whatever it is, the result is calls, an answer, or a fault.

gpt-oss models break their own format in a few percent of turns. Harmony is read at token level, so
that text which merely looks like a control token stays text.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from leafscar.harness import tokens as t
from leafscar.harness.actions import CallReader, Unusable, call_tools, citations_in, give_answer
from leafscar.harness.finals import ranking
from leafscar.harness.repairs import RepairingReader
from leafscar.harness.state import Run
from leafscar.limits import declared
from leafscar.v1 import run_facts_pb2 as facts

_MOST_TOKENS = declared(facts.ModelResponded.Content, "raw_token_ids").items
_STOPS = (t.CALL, t.RETURN, t.END_OF_TEXT)
_CHANNELS = ("analysis", "commentary", "final")
_HEADER = re.compile(
    r"(?: ?assistant)?(?: to=[^\s<]+)?<\|channel\|>(analysis|final|commentary)(?: to=[^\s<]+)?"
    r"(?: ?<\|constrain\|> ?json| json)?"
)
_HEADER_WORDS = re.compile(r"\s*(?:(?:analysis|commentary|final|json)\b\s*|to=[\w.]+\s*)*")


@dataclass(frozen=True)
class _Message:
    channel: str
    recipient: str
    text: str


def parse_completion(tokens: Sequence[int], run: Run | None = None) -> facts.ModelResponded:
    """Reads the Harmony tokens that follow `<|start|>assistant`, by the rules of the run, or else the latest."""
    if len(tokens) > _MOST_TOKENS:
        return Unusable(facts.FAULT_TOO_LONG).response("")
    stop = next((at for at, token in enumerate(tokens) if token in _STOPS), len(tokens))
    cut_off = stop == len(tokens) and list(tokens[-1:]) != [t.END]
    reader = _reader(run, cut_off=cut_off)
    frames = list(_frames(tokens[:stop], reader))
    messages = [_message(frame, reader) for frame in frames]
    reasoning = "\n".join(m.text for m in messages if m.channel != "final" and not m.recipient)
    if stop == len(tokens):
        reader.repairs.add(facts.REPAIR_FRAMING)
    try:
        response = _action(messages, reasoning, reader, run, cut_off=cut_off)
        response.repairs.extend(sorted(reader.repairs))
    except Unusable as unusable:
        response = (Unusable(facts.FAULT_CUT_OFF) if cut_off else unusable).response(reasoning)
    response.content.raw_token_ids.extend(tokens)
    return response


def parse_chat_message(
    message: Mapping[str, Any], *, cut_off: bool, run: Run | None = None
) -> facts.ModelResponded:
    """Reads the message of a chat completion."""
    reader = _reader(run, cut_off=cut_off)
    thought, text = _prose(message, "reasoning") or _prose(message, "reasoning_content"), _prose(message)
    reasoning = "\n".join(filter(None, (thought, text)))
    try:
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            function = call.get("function") if isinstance(call, dict) else None
            if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                raise Unusable(facts.FAULT_NO_RECIPIENT)
            reader.read(function["name"], function.get("arguments") or {})
        if reader.calls:
            response = call_tools(reasoning, reader.calls)
        elif isinstance(reader, RepairingReader):
            response = give_answer(thought, ranking(text.strip(), "", run, reader.repairs))
        elif not cut_off and ((citations := citations_in(text)) or "<None/>" in text):
            response = give_answer(thought, citations)
        else:
            raise Unusable(facts.FAULT_NO_ACTION)
        response.repairs.extend(sorted(reader.repairs))
    except Unusable as unusable:
        response = (Unusable(facts.FAULT_CUT_OFF) if cut_off else unusable).response(reasoning)
    response.content.raw_message = json.dumps(message)
    return response


def _reader(run: Run | None, *, cut_off: bool) -> CallReader:
    """Truncated output gets no extra repairs, because half a list of ids would pass for a whole one."""
    return CallReader() if cut_off or (run and run.has_first_rules) else RepairingReader()


def _prose(message: Mapping[str, Any], key: str = "content") -> str:
    value = message.get(key)
    if isinstance(value, list):
        value = "".join(str(part.get("text") or "") for part in value if isinstance(part, dict))
    return t.well_formed(value) if isinstance(value, str) else ""


def _action(
    messages: Sequence[_Message], reasoning: str, reader: CallReader, run: Run | None, *, cut_off: bool
) -> facts.ModelResponded:
    for message in messages:
        if message.recipient:
            reader.read(message.recipient, message.text)
    if reader.calls:
        return call_tools(reasoning, reader.calls)
    if cut_off:  # Half a ranking would pass for a whole one.
        raise Unusable(facts.FAULT_CUT_OFF)
    final = "\n".join(message.text for message in messages if message.channel == "final").strip()
    is_json = bool(messages) and messages[-1].text.lstrip().startswith(("{", "["))
    if isinstance(reader, RepairingReader) and (final or not is_json):
        return give_answer(reasoning, ranking(final, reasoning, run, reader.repairs))
    if citations := citations_in(final):
        return give_answer(reasoning, citations)
    if is_json:
        raise Unusable(facts.FAULT_NO_RECIPIENT)
    if "<None/>" not in final and (citations := citations_in(reasoning)):
        reader.repairs.add(facts.REPAIR_ANSWER_IN_ANALYSIS)
        return give_answer(reasoning, citations)
    if final:
        return give_answer(reasoning, [])
    raise Unusable(facts.FAULT_NO_ACTION)


def _frames(tokens: Sequence[int], reader: CallReader) -> Iterator[list[int]]:
    """Splits the output into messages, even where an end or a start token is missing."""
    frame: list[int] = []
    previous, in_body = None, False
    for token in tokens:
        ends = token in (t.END, t.START) or (token == t.CHANNEL and in_body)
        if (token == t.START) != (previous == t.END) or (token == t.CHANNEL and in_body):
            reader.repairs.add(facts.REPAIR_FRAMING)
        if ends and frame:
            yield frame
            frame, in_body = [], False
        if token < t.FIRST_CONTROL or (token in (t.CHANNEL, t.CONSTRAIN, t.MESSAGE) and not in_body):
            frame.append(token)
            in_body = in_body or token == t.MESSAGE
        elif not ends:
            reader.repairs.add(facts.REPAIR_FRAMING)
        previous = token
    if frame:
        yield frame
    else:
        reader.repairs.add(facts.REPAIR_FRAMING)


def _message(frame: list[int], reader: CallReader) -> _Message:
    if t.MESSAGE in frame:
        split = frame.index(t.MESSAGE)
        header, text = t.decode(frame[:split]), t.decode(frame[split + 1 :])
    else:
        header, text = _unframed(frame)
    channel = re.search(r"<\|channel\|>\s*(\w*)", header)
    written = channel[1].lower()[:3] if channel else ""
    name = next((name for name in _CHANNELS if written and name.startswith(written)), "analysis")
    recipients = [found for found in re.findall(r"to=([^\s<]+)", header) if found not in ("user", "all")]
    if t.MESSAGE not in frame or not _HEADER.fullmatch(header) or len(recipients) > 1:
        reader.repairs.add(facts.REPAIR_FRAMING)
    if (channel and channel[1] != name) or (recipients and name != "commentary"):
        reader.repairs.add(facts.REPAIR_CHANNEL)
    return _Message(name, recipients[0] if recipients else "", text)


def _unframed(frame: list[int]) -> tuple[str, str]:
    """With no message token, the header ends after the last word that can belong to a header."""
    split = max((at + 1 for at, token in enumerate(frame) if token >= t.FIRST_CONTROL), default=0)
    rest = t.decode(frame[split:])
    words = _HEADER_WORDS.match(rest)
    end = words.end() if words and (split or "to=" in words[0]) else 0
    return t.decode(frame[:split]) + rest[:end], rest[end:]
