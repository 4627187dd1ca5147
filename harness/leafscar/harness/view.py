"""Render version 1: the text of a run, which `harmony` and `chat` then frame.

Chunks stay structured until here, and nothing parses this text back. Recorded prompts depend on
every character, so a change to this module or to those two needs a new render version beside it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from leafscar.harness.state import Call, Run, Turn
from leafscar.harness.tokens import count
from leafscar.harness.tools import TOOLS
from leafscar.harness.wording import fill
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts

RENDER_VERSION = 1
ERASED = "[erased]"
_UNUSABLE_CHARACTERS = 1000  # An output that ran on could be as long as the window.


@dataclass(frozen=True, slots=True)
class Exchange:
    """A turn as it appears in the context. Equal exchanges render the same, so they are the keys of the caches."""

    turn: Turn
    marker: str
    hidden: frozenset[str]

    @property
    def reasoning(self) -> str:
        assert self.turn.response is not None
        if not self.turn.response.HasField("content"):
            return ERASED
        return self.turn.response.content.reasoning[: _UNUSABLE_CHARACTERS if self.turn.faulty else None]

    def results(self) -> list[tuple[Call, str]]:
        finished = [call for call in self.turn.calls if call.result is not None]
        return [
            (call, result_text(call, self.hidden, self.marker if call is finished[-1] else ""))
            for call in finished
        ]

    def retry(self, wording: facts.Wording) -> str:
        """What follows an unusable output."""
        assert self.turn.response is not None
        problem = self.turn.response.content.problem or ERASED
        return fill(wording.retry or ERASED, problem=problem) + self.marker


def task(run: Run) -> str:
    query = _preamble(run) + run.query
    return fill(run.started.content.wording.task or ERASED, query=query) + _marker(run, after=0)


def _preamble(run: Run) -> str:
    is_gone = run.started.HasField("conversation") and not run.recalled.HasField("content")
    return f"{ERASED}\n" if is_gone else run.recalled.content.preamble


def exchanges(run: Run) -> Iterator[Exchange]:
    for turn in run.turns:
        if turn.response is not None:
            hidden = frozenset(id_ for call in turn.calls for id_ in call.shown if id_ in run.pruned)
            yield Exchange(turn, _marker(run, after=turn.number), hidden)


def notice(run: Run) -> str:
    """The over-budget message. It appears only in the prompt that it was issued for."""
    if not run.turns or run.turns[-1].response is not None or not run.turns[-1].prompt.notice_tokens:
        return ""
    template = run.started.content.wording.over_budget or ERASED
    return fill(template, used=run.turns[-1].prompt.notice_tokens, soft=run.started.budget.soft)


def name_of(call: Call) -> str:
    return call.name or next((name for name, tool in TOOLS.items() if tool == call.tool), ERASED)


def arguments_of(call: Call) -> str:
    return call.arguments or f'"{ERASED}"'


def passage_text(passage: common.Passage) -> str:
    """A passage as a model reads it: under its title, unless it opens with that."""
    if not passage.title or passage.text.lstrip("# ").startswith(passage.title):
        return passage.text
    return f"{passage.title}\n{passage.text}"


def result_text(call: Call, hidden: Collection[str] = (), marker: str = "") -> str:
    result = call.result
    assert result is not None
    live = [chunk for chunk in result.shown if chunk.id not in hidden]
    if result.outcome != facts.OUTCOME_OK:
        text = result.content.message or ERASED
    elif call.tool == facts.TOOL_PRUNE_CHUNKS:
        text = "Pruned"
    elif not result.shown:
        text = "No results found"
    elif call.tool == facts.TOOL_READ_DOCUMENT:
        text = _document(live)
    else:
        text = "\n".join(f"\n# DOCUMENT ID: {c.id} ({c.tokens} tokens) \n{_text(c)}" for c in live)
    if common.DEGRADATION_GREP_CUT_SHORT in result.degradations:
        text += "\n\n(The search ran out of time, so there may be other matches.)"
    text += marker
    return text if len(live) == len(result.shown) else re.sub(r"\n{3,}", "\n\n", text).strip()


def _marker(run: Run, after: int) -> str:
    """The usage marker that ends a turn. Its figure was fixed when the next prompt was issued."""
    if after >= len(run.turns):
        return ""
    return f"\n\n[Token usage: {run.turns[after].prompt.marker_tokens}/{run.started.budget.soft}]"


def _text(chunk: common.Chunk) -> str:
    return passage_text(chunk.passage) if chunk.HasField("passage") else ERASED


def _document(chunks: Sequence[common.Chunk]) -> str:
    if not chunks:
        return ""
    text = _text(chunks[0])
    for before, chunk in pairwise(chunks):
        text += ("" if before.passage.end == chunk.passage.start else "\n") + chunk.passage.text
    return f"# Document ({count(text)} tokens)\n{text}"
