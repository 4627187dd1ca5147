"""Repairs tool calls whose JSON is broken, without ever inventing an id or a query that the model did not write.

A general repair library guesses, and would read a bare `12_0` as 120. Here brackets and commas are ignored, and the
tools' few keys give the structure. Ambiguous output is refused, and the model is asked again.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from leafscar.harness.actions import CallReader, ToolUse, Unusable
from leafscar.harness.ids import ids_in
from leafscar.harness.tools import ARGUMENTS, MAX_QUERY_CHARACTERS, PARALLEL
from leafscar.v1 import run_facts_pb2 as facts

_NAMES = ("tool_name", "name", "recipient_name")
_IDS = ("doc_id", "id", "chunk_ids")
_WRAPPERS = ("parameters", "arguments")
_KNOWN = "|".join((*_NAMES, *_IDS, *_WRAPPERS, "tool_calls", "query", "pattern"))
_CLOSING = {'"': '"', "'": "'", "“": '”"', "‘": "’'"}
_MOST_CHARACTERS = 4 * MAX_QUERY_CHARACTERS

_NOISE = re.compile(r"[\s,{}\[\]]*")
_KEY = re.compile(rf"""["'“‘](\w{{1,40}})["'”’]\s*:|["']?\b({_KNOWN})["']?\s*[:=]""")
"""Any quoted word, or one of our own keys without quotes."""
_QUOTED_KEY = re.compile(rf"""["'](?:{_KNOWN})["']\s*:""")
_BARE = re.compile(r"""[^\s,{}\[\]"'“‘]+""")
_ESCAPE = re.compile(r"""\\(?:(["'\\/])|[nrt]|u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})?)""")
_MORE_ARGUMENTS = re.compile(r"""\w"|"\w|\B'\w|\w'\B|\d_\d""")
"""A quoted word or a chunk's id, which stray prose would not have."""
_AFTER_A_VALUE = re.compile(r"""\s*(?:[,}]|\]\s*[,}\]"']|\+\s*["'])|\s+["']""")
"""What can follow a value's closing quote, but never a quote that opens a quotation."""


class RepairingReader(CallReader):
    def read(self, name: str, arguments: object) -> None:
        if isinstance(arguments, dict):
            return super().read(name, self._with_bare_ids(self._name(name), arguments))
        if not isinstance(arguments, str):
            return super().read(name, arguments)
        with suppress(_Malformed):
            return self._read_valid(name, arguments)
        self.repairs.add(facts.REPAIR_JSON)
        for call in _calls_in(self._name(name), arguments):
            self.read(*call)

    def _read_valid(self, name: str, text: str) -> None:
        """Reads valid JSON. The text after the JSON must not look like more arguments."""
        trial = RepairingReader(list(self.calls))
        try:
            value = trial._json(text)
        except Unusable:
            raise _Malformed from None
        start = min(at for at in map(text.find, "{[") if at >= 0)
        plain = re.sub(r'\\[^"]', "  ", text)  # With no bad escape, and everything in its place.
        try:
            _, end = json.JSONDecoder(strict=False, object_pairs_hook=_once_each).raw_decode(plain, start)
            if _MORE_ARGUMENTS.search(text[end:]) or _KEY.search(text[:start]):
                raise _Malformed
            trial.read(name, value)
        except ValueError:
            raise _Malformed from None
        except Unusable as unusable:
            raise (_Malformed if unusable.fault == facts.FAULT_BAD_ARGUMENTS else unusable) from None
        self.calls[:] = trial.calls
        self.repairs |= trial.repairs

    def _with_bare_ids(self, tool: str, arguments: dict[str, object]) -> dict[str, object]:
        repaired = dict(arguments)
        for key in {"read_document": ("doc_id", "id"), "prune_chunks": ("chunk_ids",)}.get(tool, ()):
            if isinstance(written := arguments.get(key), str | list):
                ids = [id_ for each in _flat(written) for id_ in _bare(each)]
                if ids not in (written, [written]) and (key == "chunk_ids" or len(ids) == 1):
                    repaired[key] = ids if key == "chunk_ids" else ids[0]
                    self.repairs.add(facts.REPAIR_ID)
        return repaired


class _Malformed(Exception):
    """The text is not JSON in the shape of a call."""


def _once_each(pairs: list[tuple[str, object]]) -> object:
    """A duplicate key means that a bracket is missing, and JSON would keep only its last value."""
    if len(dict(pairs)) < len(pairs):
        raise _Malformed
    return pairs


def _bare(written: object) -> Sequence[object]:
    return ids if isinstance(written, str) and (ids := ids_in(written)) else [written]


def _flat(value: object) -> list[object]:
    values = value if isinstance(value, list) else [value]
    return [inner for each in values for inner in (each if isinstance(each, list) else [each])]


def _calls_in(tool: str, text: str) -> list[ToolUse]:
    """Each call needs its tool's own argument. In a parallel call, names and arguments pair off in order."""
    fields = list(_fields(text, tool))
    keys = pairwise(key for key, _ in fields)
    if tool == PARALLEL and any(key == "id" and before not in _WRAPPERS for before, key in keys):
        raise Unusable(facts.FAULT_BAD_ARGUMENTS)  # It may be the call's own id, and no document's.
    arguments = [(key, values) for key, values in fields if key in (*_IDS, *ARGUMENTS.values())]
    names = [name for key, values in fields if key in _NAMES for name in values]
    if tool != PARALLEL and not names:
        names = [tool] * len(arguments)
    calls: list[ToolUse] = []
    for name, (key, values) in zip(names, arguments, strict=False):
        wanted = ARGUMENTS.get(name.rpartition(".")[2])
        if wanted == {"id": "doc_id"}.get(key, key) and (len(values) == 1 or key == "chunk_ids"):
            calls.append((name, {key: values if key == "chunk_ids" else values[0]}))
    if not len(calls) == len(names) == len(arguments) > 0 or (tool != PARALLEL and set(names) != {tool}):
        raise Unusable(facts.FAULT_BAD_ARGUMENTS)
    return calls


def _fields(text: str, tool: str) -> Iterator[tuple[str, list[str]]]:
    """Each key, with the values that follow it. A prune's ids may come with no key."""
    if len(text) > _MOST_CHARACTERS:
        raise Unusable(facts.FAULT_BAD_ARGUMENTS)
    first = _KEY.search(text)
    key, at = ("", first.start()) if first else ("chunk_ids" if tool == "prune_chunks" else "", 0)
    if _MORE_ARGUMENTS.search(text[:at]):
        raise Unusable(facts.FAULT_BAD_ARGUMENTS)
    values: list[str] = []
    while (at := _past_noise(text, at)) < len(text):
        if found := _KEY.match(text, at):
            yield key, values
            key, values, at = found[1] or found[2], [], found.end()
        elif text[at] in _CLOSING:
            value, at = (_word if key in (*_NAMES, *_IDS) else _free_text)(text, at)
            values.append(value)
        elif (
            values and text[:at].rstrip(" \n[").endswith(("}", "]")) and not _MORE_ARGUMENTS.search(text, at)
        ):
            break  # Prose after the arguments.
        elif (
            (bare := _BARE.match(text, at))
            and key not in ("query", "pattern")
            and (key not in _IDS or ids_in(bare[0]))
        ):
            values.append(bare[0])
            at = bare.end()
        else:
            raise Unusable(facts.FAULT_BAD_ARGUMENTS)
    yield key, values


def _word(text: str, at: int) -> tuple[str, int]:
    """A name or an id, which holds no quote."""
    if found := re.compile(rf"""([\w. ,#-]*)[{_CLOSING[text[at]]}]""").match(text, at + 1):
        return found[1], found.end()
    raise Unusable(facts.FAULT_BAD_ARGUMENTS)


def _free_text(text: str, at: int) -> tuple[str, int]:
    """A string value. It ends at the first quote that is followed by another key, or by the arguments' end."""
    closing, start = _CLOSING[text[at]], at + 1
    marks = re.compile(rf"\\.|\b['’]\b|([{closing}])", re.DOTALL)  # An escape or an apostrophe is no quote.
    for count, quote in enumerate(each for each in marks.finditer(text, start) if each[1]):
        if _ends_a_value(text, quote.end(), closing):
            if _QUOTED_KEY.search(text, start, quote.end() + 1):  # Its own closing quote is missing.
                break
            return _ESCAPE.sub(_unescaped, text[start : quote.start()]), quote.end()
        if count % 2 == 0 and _AFTER_A_VALUE.match(text, quote.end()):
            break  # It may have ended here, before a second text, a comment or prose.
    raise Unusable(facts.FAULT_BAD_ARGUMENTS)


def _ends_a_value(text: str, at: int, closing: str) -> bool:
    if (after := _past_noise(text, at)) == len(text) or (after > at and _KEY.match(text, after)):
        return True
    return "}" in text[at:after] and not any(text.find(each, after) >= 0 for each in closing)


def _past_noise(text: str, at: int) -> int:
    skipped = _NOISE.match(text, at)
    return skipped.end() if skipped else at


def _unescaped(escape: re.Match[str]) -> str:
    return escape[1] or str(json.loads(f'"{escape[0]}"'))
