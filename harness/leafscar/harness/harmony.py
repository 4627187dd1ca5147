"""Frames a run in Harmony tokens, exactly as the harness that Context-1 was trained in does.

The frames are built here from token ids, not by the Harmony library: its tool-call headers differ from
that harness's, and a recorded prompt must outlast any release of a library.
"""

import json
import re
from array import array
from collections.abc import Iterator, Mapping
from functools import lru_cache

from leafscar.harness import view
from leafscar.harness.state import Call, Run
from leafscar.harness.tokens import CALL, CHANNEL, CONSTRAIN, END, MESSAGE, START, encode
from leafscar.harness.tools import PARALLEL
from leafscar.v1.run_facts_pb2 import Wording

_SYSTEM = """\
You are ChatGPT, a large language model trained by OpenAI.
Knowledge cutoff: 2024-06
Current date: {date}

Reasoning: high

# Valid channels: analysis, commentary, final. Channel must be included for every message.
Calls to these tools must go to the commentary channel: 'functions'."""

_SIGNATURES = (
    ("search_corpus", "query", "string"),
    ("grep_corpus", "pattern", "string"),
    ("read_document", "doc_id", "string"),
    (PARALLEL, "tool_calls", "{\n    tool_name: string,\n    parameters: {\n        },\n    }[]"),
    ("prune_chunks", "chunk_ids", "string[]"),
)

# No token spans the boundary between a non-space and a space, so text split there encodes the same. Splitting at each
# chunk and at the marker means that a chunk is encoded once, whatever is pruned around it.
_SEAMS = re.compile(r"(?<=#)(?= DOCUMENT ID: )|(?<=\[Token)(?= usage: )")


class Harmony:
    """One run's renderer. Its caches hold text, so they last no longer than the run's worker."""

    def __init__(self) -> None:
        self._encode = lru_cache(maxsize=512)(lambda text: array("I", encode(text)))
        self._exchanges: dict[view.Exchange, array[int]] = {}

    def count(self, run: Run) -> int:
        return sum(map(len, self._messages(run)))

    def tokens(self, run: Run) -> "array[int]":
        prompt = array("I")
        for message in self._messages(run):
            prompt += message
        return prompt + self._frame(START, "assistant")

    def _messages(self, run: Run) -> Iterator["array[int]"]:
        wording = run.started.content.wording
        yield self._frame(START, "system", MESSAGE, _SYSTEM.format(date=run.started.date), END)
        yield self._frame(START, "developer", MESSAGE, _tools(wording.tools), END)
        yield self._user(view.task(run))
        self._exchanges = {
            exchange: self._exchanges.get(exchange) or self._exchange(exchange, wording)
            for exchange in view.exchanges(run)
        }
        yield from self._exchanges.values()
        if notice := view.notice(run):
            yield self._user(notice)

    def _exchange(self, exchange: view.Exchange, wording: Wording) -> "array[int]":
        tokens = array("I")
        if exchange.reasoning or exchange.turn.faulty:
            tokens += self._frame(START, "assistant", CHANNEL, "analysis", MESSAGE, exchange.reasoning, END)
        if exchange.turn.faulty:
            tokens += self._user(exchange.retry(wording))
        if calls := exchange.turn.calls:
            tokens += self._calls(calls)
        if results := exchange.results():
            tokens += self._results(results, parallel=len(calls) > 1)
        return tokens

    def _calls(self, calls: tuple[Call, ...]) -> "array[int]":
        if len(calls) == 1:
            name, body = view.name_of(calls[0]), view.arguments_of(calls[0])
        else:
            entries = (
                f'{{"tool_name": {json.dumps(view.name_of(call))}, "parameters": {view.arguments_of(call)}}}'
                for call in calls
            )
            name, body = PARALLEL, f"[{', '.join(entries)}]"
        header = (START, "assistant", f" to=functions.{name}", CHANNEL, "commentary", " ", CONSTRAIN, "json")
        return self._frame(*header, MESSAGE, body, CALL)

    def _results(self, results: list[tuple[Call, str]], *, parallel: bool) -> "array[int]":
        if parallel:
            entries = [{"type": "tool_result", "name": view.name_of(c), "content": [t]} for c, t in results]
            author, body = f"functions.{PARALLEL}", json.dumps(entries)
        else:
            [(call, text)] = results
            author, body = (
                f"functions.functions.{view.name_of(call)}",
                json.dumps(text),
            )  # Doubled, as trained.
        header = (START, author, " to=assistant", CHANNEL, "commentary")
        return self._frame(*header, MESSAGE, *_SEAMS.split(body), END)

    def _user(self, text: str) -> "array[int]":
        return self._frame(START, "user", MESSAGE, text, END)

    def _frame(self, *parts: int | str) -> "array[int]":
        tokens = array("I")
        for part in parts:
            if isinstance(part, int):
                tokens.append(part)
            else:
                tokens += self._encode(part)
        return tokens


def _tools(words: Mapping[str, str]) -> str:
    def comment(key: str) -> str:
        return "".join(f"// {line}\n" for line in words.get(key, "").splitlines())

    declarations = "".join(
        f"{comment(f'{name}.about')}type {name} = (_: {{\n"
        f"{comment(f'{name}.{argument}')}{argument}: {kind},\n}}) => any;\n\n"
        for name, argument, kind in _SIGNATURES
    )
    return f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{declarations}}} // namespace functions"
