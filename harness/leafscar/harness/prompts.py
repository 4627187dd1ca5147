"""Issues a turn's prompt, and renders exactly the same prompt again later."""

import hashlib
import json
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from leafscar.harness import chat, harmony, render2, view
from leafscar.harness.fold import FoldError, apply, fold
from leafscar.harness.render2 import chat as chat2
from leafscar.harness.render2 import harmony as harmony2
from leafscar.harness.state import Run, Turn
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event

_OPENING_TOKENS = 2  # <|start|>assistant, which no usage figure counts.


@dataclass(frozen=True)
class Prompt:
    """What is sent: tokens for Harmony, a body for chat, and nothing for a policy that reads the state."""

    digest: bytes
    tokens: Sequence[int] = ()
    body: bytes = b""


class Renderer:
    """Sizes and renders one run's states in the run's own format."""

    def __init__(self, started: facts.RunStarted) -> None:
        self._format, self._estimate = started.prompt_format, _Estimate()
        self._last: tuple[Run, int] | None = None
        self._chat: chat.Chat | chat2.Chat
        match started.render_version:
            case view.RENDER_VERSION:
                self._harmony, self._chat, self._request = harmony.Harmony(), chat.Chat(), chat.request
            case render2.VERSION:
                self._harmony, self._chat, self._request = harmony2.Harmony(), chat2.Chat(), chat2.request
            case unknown:
                raise FoldError(f"render version {unknown} is newer than this release")

    def count(self, run: Run) -> int:
        """Each step counts the state that it makes, and the next step starts by counting the same state."""
        if not (self._last and self._last[0] is run):
            self._last = run, self._count(run)
        return self._last[1]

    def _count(self, run: Run) -> int:
        match self._format:
            case facts.PROMPT_FORMAT_HARMONY:
                return self._harmony.count(run)
            case facts.PROMPT_FORMAT_CHAT:
                return self._chat.count(run)
        return self._estimate.count(run)

    def prompt(self, run: Run) -> Prompt:
        """The prompt of the turn that has just been issued."""
        match self._format:
            case facts.PROMPT_FORMAT_HARMONY:
                tokens = self._harmony.tokens(run)
                return Prompt(_sha256(_little_endian(tokens)), tokens=tokens)
            case facts.PROMPT_FORMAT_CHAT:
                body = self._request(run)
                return Prompt(_sha256(body), body=body)
        calls = [[call.name, call.arguments] for call in run.calls()]
        live = [chunk_id for chunk_id in run.seen if chunk_id not in run.pruned]
        return Prompt(_sha256(json.dumps([run.query, calls, live]).encode()))

    def tokens(self, run: Run) -> Sequence[int]:
        """The state as Context-1 would get it, whatever the run's own format."""
        return self._harmony.tokens(run)

    def recorded(self, run: Run) -> Prompt:
        """As `prompt`, but where nothing is sent, it takes the recorded digest and renders nothing."""
        if self._format == facts.PROMPT_FORMAT_STATE:
            return Prompt(run.turns[-1].prompt.content.digest)
        return self.prompt(run)


def issue(run: Run, renderer: Renderer, most_new_tokens: int = sys.maxsize) -> facts.PromptIssued | None:
    """The next turn's prompt, or None where it would leave the policy no room to write."""
    budget = run.started.budget

    def counted(prompt: facts.PromptIssued) -> tuple[Run, int]:
        issued = run.but(turns=(*run.turns, Turn(prompt)))
        return issued, renderer.count(issued)

    prompt = facts.PromptIssued(turn=len(run.turns) + 1, marker_tokens=renderer.count(run))
    prompt.recalls = not run.turns and run.started.HasField("conversation")
    issued, used = counted(prompt)
    if used > budget.soft:
        prompt.notice_tokens = used
        issued, used = counted(prompt)
    prompt.prompt_tokens = used + _OPENING_TOKENS
    room = budget.window - prompt.prompt_tokens
    if room <= budget.window // 64:
        return None
    prompt.max_new_tokens = min(room, most_new_tokens)
    prompt.content.digest = renderer.prompt(issued).digest
    return prompt


def at_each_prompt(events: Iterable[Event]) -> Iterator[tuple[Event, Run]]:
    """Each `promptIssued` of a history, with the state that it was rendered from."""
    run = None
    for event in events:
        run = apply(run, event) if run else fold([event])
        if event.HasField("prompt_issued"):
            yield event, run


class _Estimate:
    """A size for a policy that is sent no text: recorded chunk sizes, and an allowance for the rest."""

    def __init__(self) -> None:
        self._sizes: dict[Turn, int] = {}  # In quarters of a token, which is to say in characters.

    def count(self, run: Run) -> int:
        self._sizes = {turn: self._sizes.get(turn) or self._size(run, turn) for turn in run.turns}
        return (len(run.query) + sum(self._sizes.values())) // 4

    @staticmethod
    def _size(run: Run, turn: Turn) -> int:
        size = len(turn.response.content.reasoning) if turn.response else 0
        for call in turn.calls:
            shown = sum([run.seen[id_].tokens + 14 for id_ in call.shown if id_ not in call.gone])
            escapes = 5 * call.arguments.count("\\u")  # Six characters of JSON that stand for one.
            size += max(len(call.arguments) - escapes, 0) + 4 * (20 + shown)
        return size


def _little_endian(tokens: "array[int]") -> bytes:
    if sys.byteorder == "big":
        tokens = array("I", tokens)
        tokens.byteswap()
    return tokens.tobytes()


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
