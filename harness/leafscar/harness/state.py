"""A run's state, as folded from its events. Every value here is immutable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.events_pb2 import Event, Request
from leafscar.v1.run_facts_pb2 import (
    TOOL_PRUNE_CHUNKS,
    TOOL_READ_DOCUMENT,
    ConversationRecalled,
    ModelResponded,
    PromptIssued,
    RunStarted,
    Tool,
    ToolCallFinished,
)


def document_of(chunk_id: str) -> str:
    """The model's id for a chunk's document, which is the number of that document's version."""
    return chunk_id.partition("_")[0]


@lru_cache(maxsize=1 << 16)  # Every commit and every seal asks it of the same ids.
def version_of(chunk_id: str) -> int:
    return int(document_of(chunk_id))


def index_of(chunk_id: str) -> int:
    return int(chunk_id.partition("_")[2])


def snapshots_of(started: RunStarted) -> dict[str, int]:
    """The corpora that a run searches, each with its version."""
    others = {each.corpus: each.corpus_version for each in started.other_corpora}
    return {started.corpus: started.corpus_version, **others}


def governing(started: RunStarted) -> list[str]:
    """The corpora whose roles, holds and retention periods apply to a run: its own, then its conversation's."""
    return list(dict.fromkeys([*snapshots_of(started), *started.conversation.corpora]))


class _Value:
    def but(self, **changes: object) -> Self:
        """`dataclasses.replace` at a third of the cost. Every event makes several."""
        changed = object.__new__(type(self))
        object.__setattr__(changed, "__dict__", self.__dict__ | changes)
        return changed


@dataclass(frozen=True)
class Call(_Value):
    id: str
    index: int
    tool: Tool.ValueType
    name: str
    arguments: str
    """A JSON object. Empty, like `name`, once erased."""
    attempts: int = 0
    result: ToolCallFinished | None = None
    shown: tuple[str, ...] = ()
    """The ids in `result.shown`."""
    gone: frozenset[str] = frozenset()
    """The ids in `shown` that prunes have removed from this result."""

    @property
    def is_read(self) -> bool:
        return self.tool == TOOL_READ_DOCUMENT


@dataclass(frozen=True, eq=False)  # Hashed by identity, so that renderings can be cached.
class Turn(_Value):
    prompt: PromptIssued
    response: ModelResponded | None = None
    calls: tuple[Call, ...] = ()
    failed_attempts: int = 0
    request: Request = field(default_factory=Request)
    """The caller's id for this turn's call, in a run that the caller drives."""

    @property
    def number(self) -> int:
        return self.prompt.turn

    @property
    def pending(self) -> list[Call]:
        return [call for call in self.calls if call.result is None]

    @property
    def faulty(self) -> bool:
        return self.response is not None and bool(self.response.fault)

    @property
    def answered(self) -> bool:
        return self.response is not None and not self.calls and not self.faulty


@dataclass(frozen=True)
class Run(_Value):
    start: Event
    turns: tuple[Turn, ...] = ()
    seen: Mapping[str, Chunk] = field(default_factory=dict)
    """Every chunk that was ever shown, by id, in order of first showing."""
    pruned: Mapping[str, int] = field(default_factory=dict)
    """The tombstones: for each pruned chunk, the turn that pruned it."""
    stalls: int = 0
    """Takeovers since the run last made progress."""
    erased: bool = False
    withheld: bool = False
    """Some of the run's text was withheld from the reader who loaded it."""
    end: Event | None = None
    recalled: ConversationRecalled = field(default_factory=ConversationRecalled)
    """Empty unless the run follows another."""
    started: RunStarted = field(init=False, repr=False)
    """The fact in `start`. Every step reads it, and protobuf would wrap it anew each time."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "started", self.start.run_started)

    @property
    def name(self) -> str:
        return self.start.stream

    @property
    def query(self) -> str:
        return self.started.content.query

    @property
    def sought(self) -> str:
        """The query, completed from the conversation if it does not stand alone."""
        return self.recalled.content.sought or self.query

    @property
    def conversation(self) -> str:
        """The first run of its conversation, which may be itself."""
        return self.started.conversation.first or self.name

    @property
    def quotable(self) -> set[int]:
        """The document versions that the run's text may quote."""
        return {*map(version_of, self.seen), *self.started.conversation.shown}

    @property
    def lacks_text(self) -> bool:
        return self.erased or self.withheld

    @property
    def has_first_rules(self) -> bool:
        """Whether the run follows the rules of render version 1, which `render2` changed. A run keeps its rules."""
        return self.started.render_version == 1

    @property
    def pending(self) -> list[Call]:
        """The last turn's open calls, in the order in which they are settled: prunes first."""
        calls = self.turns[-1].pending
        return calls if self.has_first_rules else sorted(calls, key=lambda c: c.tool != TOOL_PRUNE_CHUNKS)

    @property
    def deadline(self) -> float:
        """The run's deadline, in seconds since the epoch."""
        return self.start.time.ToMilliseconds() / 1000 + self.started.budget.max_seconds

    @property
    def live(self) -> list[Chunk]:
        """The chunks that the policy has in view."""
        return [chunk for chunk_id, chunk in self.seen.items() if chunk_id not in self.pruned]

    @property
    def results(self) -> list[Chunk]:
        """What the run returned, best first. Empty unless it has completed."""
        return [ranked.chunk for ranked in self.end.run_completed.results] if self.end else []

    def calls(self) -> Iterator[Call]:
        for turn in self.turns:
            yield from turn.calls

    def named_by(self, name: str) -> list[str]:
        """The seen chunks that a chunk id or a document id stands for."""
        if name in self.seen:
            return [name]
        return [chunk_id for chunk_id in self.seen if document_of(chunk_id) == name]
