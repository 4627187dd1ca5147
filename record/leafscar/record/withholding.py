"""Removes from a run's events the text that their reader may not read. The records stay, and so does every proof."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from leafscar.harness.state import version_of
from leafscar.record.format import chunks_of, fact_of
from leafscar.v1.events_pb2 import Event


class RunRecord(NamedTuple):
    """All that is on record of one run. Withholding changes its events in place."""

    history: list[Event]
    """The run's own events, after those that it inherits."""
    rollouts: Sequence[list[Event]]
    answers: list[Event]
    feedback: list[Event]
    cited: Sequence[list[Event]]
    """The histories of the earlier runs whose passages its answers cite."""

    @property
    def events(self) -> Iterator[Event]:
        for events in (self.history, *self.rollouts, self.answers, self.feedback, *self.cited):
            yield from events

    @property
    def versions(self) -> set[int]:
        """The document versions that any of its text may quote."""
        return {
            *self._recalled,
            *(version_of(chunk.id) for event in self.events for chunk in chunks_of(event)),
        }

    @property
    def _recalled(self) -> Sequence[int]:
        return self.history[0].run_started.conversation.shown

    def withhold(self, hidden: Container[int]) -> None:
        """Withholds these versions' passages, and all text written after one was shown, since that may quote it."""
        seen_before = any(version in hidden for version in self._recalled)
        others_saw = [
            _withhold_from_first(other, hidden, seen=seen_before) for other in (*self.rollouts, *self.cited)
        ]
        if _withhold_from_first(self.history, hidden, seen=seen_before or any(others_saw)):
            for event in (*self.answers, *self.feedback):
                _withhold_content(event)

    def withhold_all(self) -> None:
        """Leaves no text: not even the request, or the documents' ids."""
        for event in self.events:
            _withhold_content(event)
            _withhold_passages(event, but=())

    def withhold_unreturned(self) -> None:
        """Leaves the request and what it recalled, the answers and comments, and the returned and cited passages."""
        kept = {
            chunk.id for chunk in chunks_of(self.history[-1]) if self.history[-1].HasField("run_completed")
        }
        kept |= {citation.chunk for event in self.answers for citation in event.answer_recorded.citations}
        for event in self.events:
            if (
                event.stream.startswith("runs/")
                and event.seq > 1
                and not event.HasField("conversation_recalled")
            ):
                _withhold_content(event)
            _withhold_passages(event, but=kept)


def _withhold_passages(event: Event, but: Container[str]) -> None:
    for chunk in chunks_of(event):
        if chunk.id not in but and (chunk.withheld or chunk.HasField("passage")):
            chunk.withheld = event.withheld = True
            chunk.ClearField("passage")
            chunk.ClearField("document_id")  # Even its name may be another matter's.


def _withhold_from_first(history: Sequence[Event], hidden: Container[int], *, seen: bool = False) -> bool:
    """Returns whether any of the hidden versions has been seen by the end."""
    for event in history:
        for chunk in chunks_of(event):
            if version_of(chunk.id) in hidden:
                seen = chunk.withheld = event.withheld = True
                chunk.document_id = chunk.passage.document
                chunk.ClearField("passage")
        if seen and not event.HasField("run_started"):
            _withhold_content(event)
    return seen


def _withhold_content(event: Event) -> None:
    if event.commitment and (fact := fact_of(event)).HasField("content"):
        fact.ClearField("content")
        event.withheld = True
