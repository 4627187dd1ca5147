"""What a policy does in a turn: it calls tools, it answers, or its output cannot be used."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from leafscar.harness.tokens import well_formed
from leafscar.harness.tools import MAX_CALLS, PARALLEL, TOOLS
from leafscar.limits import excess
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.common_pb2 import Citation

ToolUse = tuple[str, Mapping[str, object]]

_PROBLEMS = {
    facts.FAULT_CUT_OFF: "it was cut off before its end, so be briefer",
    facts.FAULT_NO_RECIPIENT: "it held arguments but named no tool",
    facts.FAULT_BAD_ARGUMENTS: "its arguments were not JSON of the right shape",
    facts.FAULT_NO_ACTION: "it held neither a tool call nor a list of documents",
    facts.FAULT_TOO_MANY_CALLS: f"it made more than {MAX_CALLS} calls",
    facts.FAULT_TOO_LONG: "it was too long, so be briefer",
    facts.FAULT_BAD_ANSWER: "a final list must give each document as <Document id=ID><Justification>why"
    "</Justification></Document>, with an id from your results, or else be <None/>",
}
_DOCUMENT = re.compile(r"""<Document\s+id\s*=\s*["']?([^\s"'<>/]{1,80})""", re.IGNORECASE)
JUSTIFICATION = re.compile(r"<Justification>(.*?)(?:</Justification>|</Document>|\Z)", re.I | re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\/nrt]|u[0-9a-fA-F]{4})?')


def call_tools(reasoning: str, calls: Sequence[ToolUse]) -> facts.ModelResponded:
    """A turn that calls tools, as in `call_tools("Why.", [("search_corpus", {"query": "lease cap"})])`."""
    written = [facts.Call(name=name, arguments=json.dumps(arguments)) for name, arguments in calls]
    return facts.ModelResponded(
        tools=[TOOLS.get(call.name, facts.TOOL_UNSPECIFIED) for call in written],
        content=facts.ModelResponded.Content(reasoning=reasoning, calls=written),
    )


def give_answer(reasoning: str, citations: Iterable[Citation]) -> facts.ModelResponded:
    return facts.ModelResponded(content=facts.ModelResponded.Content(reasoning=reasoning, answer=citations))


def within_limits(response: facts.ModelResponded) -> facts.ModelResponded:
    """Returns a model's output, or a fault in its place if the output is too large to store."""
    if not excess(response):
        return response
    fault = Unusable(facts.FAULT_TOO_LONG).response("")
    fault.usage.CopyFrom(response.usage)
    fault.served.CopyFrom(response.served)
    return fault


def citations_in(text: str) -> list[Citation]:
    parts = _DOCUMENT.split(text)
    return [
        Citation(id=id_, justification=why[1].strip() if (why := JUSTIFICATION.search(block)) else "")
        for id_, block in zip(parts[1::2], parts[2::2], strict=True)
    ]


class Unusable(Exception):
    """A model's output holds no action that can be trusted."""

    def __init__(self, fault: facts.Fault.ValueType) -> None:
        self.fault = fault

    def response(self, reasoning: str) -> facts.ModelResponded:
        content = facts.ModelResponded.Content(reasoning=reasoning, problem=_PROBLEMS[self.fault])
        return facts.ModelResponded(fault=self.fault, content=content)


@dataclass
class CallReader:
    """Parses the tool calls of one output, and records each repair that it makes."""

    calls: list[ToolUse] = field(default_factory=list)
    repairs: set[facts.Repair.ValueType] = field(default_factory=set)

    def read(self, name: str, arguments: object) -> None:
        name = self._name(name)
        if isinstance(arguments, str):
            arguments = self._json(arguments)
        if name == PARALLEL:
            self._read_parallel(arguments.get("tool_calls") if isinstance(arguments, dict) else arguments)
        elif not isinstance(arguments, dict) or _depth(arguments) > 16:
            raise Unusable(facts.FAULT_BAD_ARGUMENTS)
        elif len(self.calls) == MAX_CALLS:
            raise Unusable(facts.FAULT_TOO_MANY_CALLS)
        else:
            self.calls.append((name, arguments))

    def _read_parallel(self, entries: object) -> None:
        if not isinstance(entries, list) or not entries or _depth(entries) > 16:
            raise Unusable(facts.FAULT_BAD_ARGUMENTS)
        for entry in entries:
            name = _first(entry, "tool_name", "name", "recipient_name")
            if not isinstance(name, str):
                raise Unusable(facts.FAULT_BAD_ARGUMENTS)
            if name.startswith("functions.") or "tool_name" not in entry:
                self.repairs.add(facts.REPAIR_TOOL_NAME)
            self.read(name, _first(entry, "parameters", "arguments") or {})

    def _name(self, written: str) -> str:
        name = well_formed(written).removeprefix("functions.")
        bare = name.rpartition("functions.")[2]
        known = next((tool for tool in (*TOOLS, PARALLEL) if bare.startswith(tool)), name)
        if known != name:
            self.repairs.add(facts.REPAIR_TOOL_NAME)
        return re.sub(r"[^\w.-]", "_", known, flags=re.ASCII)[:64] or "_"  # It goes back into a header.

    def _json(self, text: str) -> object:
        opening = re.search(r"[{\[]", text)
        if not opening:
            raise Unusable(facts.FAULT_BAD_ARGUMENTS)
        # \b and \f are valid JSON, but a model that writes them means a regular expression.
        written = text[opening.start() :]
        source = _ESCAPE.sub(lambda escape: escape[0] if escape[1] else r"\\", written)
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(source)
        except (ValueError, RecursionError):
            raise Unusable(facts.FAULT_BAD_ARGUMENTS) from None
        if source != written:
            self.repairs.add(facts.REPAIR_ESCAPE)
        if text[: opening.start()].strip() or source[end:].strip():
            self.repairs.add(facts.REPAIR_STRAY_TEXT)
        return value


def _first(entry: object, *keys: str) -> object:
    return next((entry[key] for key in keys if key in entry), None) if isinstance(entry, dict) else None


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [
        child
        for node in level
        if isinstance(node, dict | list)
        for child in (node.values() if isinstance(node, dict) else node)
    ]:
        depth += 1
    return depth
