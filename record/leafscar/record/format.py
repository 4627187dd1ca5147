"""Format version 1: how an event splits into a permanent record and erasable content. No I/O."""

import base64
import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, Self, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from leafscar.errors import LedgerBroken, Unavailable
from leafscar.harness import render2
from leafscar.harness.state import snapshots_of, version_of
from leafscar.proof.merkle import leaf_hash
from leafscar.record import protojson
from leafscar.v1.common_pb2 import Chunk, Passage
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import ErasureApplied

M = TypeVar("M", bound=Message)

FORMAT = 1
SALT_BYTES = 16
SERVICE = "service"
"""The actor of events that no caller requested."""


class Broken(LedgerBroken):
    """One event is not as it was written."""

    def __init__(self, stream: str, seq: int, problem: str) -> None:
        super().__init__(f"The record is broken at {stream} seq {seq}: {problem}.")
        self.stream, self.seq, self.problem = stream, seq, problem


class NotYet(Unavailable):
    """This replica cannot read something that another replica may be able to. That is not a sign of tampering."""


class Newer(NotYet):
    """The data is authentic, but has a field, a fact or a version that this release lacks."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} was written by a newer release of Leafscar. Try again on that release, or upgrade this one."
        )


class Salted(NamedTuple):
    """Text that can be erased. Once the salt is gone, the commitment says nothing about it."""

    salt: bytes
    body: bytes

    @classmethod
    def of(cls, message: Message, salt: bytes | None = None) -> Self:
        return cls(salt or secrets.token_bytes(SALT_BYTES), protojson.dumps(message))

    def commitment(self) -> bytes:
        return hmac.digest(self.salt, self.body, "sha256")

    def read(self, kind: type[M]) -> M:
        """Parses text that has matched its commitment, so a failure means that a newer release wrote it."""
        try:
            return protojson.loads(self.body, kind)
        except ValueError as error:
            raise Newer(f"A {kind.__name__}") from error


def salts(count: int) -> list[bytes]:
    """Drawn at once, because a thread that draws one after another keeps the GIL from the event loop.

    Each draw frees it too briefly for a waiter to wake, and restarts the wait after which a waiter may demand it.
    """
    drawn = secrets.token_bytes(count * SALT_BYTES)
    return [drawn[at : at + SALT_BYTES] for at in range(0, len(drawn), SALT_BYTES)]


def split(event: Event) -> tuple[bytes, Salted | None]:
    """The parts to store. Sets the event's `commitment` and `hash`."""
    fact = fact_of(event)
    content = Salted.of(fact.content) if _has_content(fact) else None
    if content:
        event.commitment = content.commitment()
    record = protojson.dumps(event)
    event.hash = leaf_hash(record)
    return record, content


def join(stream: str, seq: int, record: bytes, content: Salted | None, leaf: bytes = b"") -> Event:
    """Builds the event from an authentic record and its content. Raises unless this release understands all of it.

    `leaf` is the record's hash, if the caller already has it.
    """
    try:
        event = protojson.loads(record, Event)
        if event.format != FORMAT or not (fact := event.WhichOneof("fact")):
            raise ValueError("an unknown format or fact")
        if fact == "run_started" and event.run_started.render_version > render2.VERSION:
            raise ValueError("an unknown render version")
    except ValueError as error:
        envelope(stream, seq, record, content)
        raise Newer(f"Event {seq} of {stream}") from error
    _place(event, stream, seq, leaf or leaf_hash(record), content)
    if content:
        field = getattr(event, fact).content
        field.CopyFrom(content.read(type(field)))
        field.SetInParent()
    return event


def envelope(stream: str, seq: int, record: bytes, content: Salted | None) -> Event:
    """The fields that this release knows of any release's record: enough to check its place, but not to act on it."""
    try:
        event = json_format.Parse(record, Event(), ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError) as error:
        raise Broken(stream, seq, "the record is no event") from error
    _place(event, stream, seq, leaf_hash(record), content)
    return event


def _place(event: Event, stream: str, seq: int, leaf: bytes, content: Salted | None) -> None:
    """Checks that the stored parts belong here and together."""
    if (event.stream, event.seq) != (stream, seq):
        raise Broken(stream, seq, f"the record belongs at {event.stream} seq {event.seq}")
    if content and content.commitment() != event.commitment:
        raise Broken(stream, seq, "the content does not match the record's commitment")
    event.hash = leaf
    event.erased = content is None and bool(event.commitment)


def attach(event: Event, passages: Mapping[str, Salted]) -> None:
    """Joins in the passages that an event points to. One that is missing marks the event as erased."""
    for chunk in chunks_of(event):
        if (stored := passages.get(chunk.id)) is None:
            event.erased = True
        elif stored.commitment() != chunk.commitment:
            raise Broken(event.stream, event.seq, f"passage {chunk.id} does not match its commitment")
        else:
            chunk.passage.CopyFrom(stored.read(Passage))


def check_link(event: Event, before: Event | None) -> None:
    """Checks that an event follows on from the one before it, or opens its stream."""
    expected = before.seq + 1 if before else 1
    if event.seq != expected:
        raise Broken(event.stream, expected, "the event is missing")
    if event.previous != (before.hash if before else b""):
        raise Broken(event.stream, event.seq, "the chain is broken: the event before it has another hash")


def inherited(start: Event, parent_history: Sequence[Event]) -> list[Event]:
    """The part of its parent's history that a fork begins with."""
    fork = start.run_started.fork
    for at, event in enumerate(parent_history):
        if (event.stream, event.seq, event.hash) == (fork.run, fork.seq, fork.hash):
            return list(parent_history[: at + 1])
    raise Broken(start.stream, start.seq, f"{fork.run} lacks the event that this fork was made from")


def chunks_of(event: Event) -> Iterable[Chunk]:
    match event.WhichOneof("fact"):
        case "tool_call_finished":
            return event.tool_call_finished.shown
        case "run_completed":
            return [result.chunk for result in event.run_completed.results]
    return ()


def snapshots_in(events: Iterable[Event]) -> dict[str, int]:
    """The corpora that these events' runs searched, each with the latest version that any searched."""
    starts = (event.run_started for event in events if event.HasField("run_started"))
    return dict(sorted(pair for started in starts for pair in snapshots_of(started).items()))


def passages_hash(passages: Iterable[Salted]) -> bytes:
    return sha256(b"".join(passage.commitment() for passage in passages)).digest()


def fact_of(event: Event) -> Any:
    return getattr(event, event.WhichOneof("fact") or "")


def short_id(data: bytes | None = None) -> str:
    """Twenty characters for 100 bits, of `data` or else at random."""
    return base64.b32encode(data or secrets.token_bytes(13))[:20].decode().lower()


def _has_content(fact: Message) -> bool:
    return "content" in fact.DESCRIPTOR.fields_by_name and fact.HasField("content")


def is_opening(event: Event) -> bool:
    """Whether an event's text was written before its run could have seen any document."""
    return event.HasField("run_started") or (
        event.prompt_issued.turn == 1 and not event.prompt_issued.recalls
    )


def is_note(event: Event) -> bool:
    """Whether an event outside documents and runs has content that may name a person, and so can be erased."""
    return bool(event.commitment) and event.WhichOneof("fact") in (
        "user_seen",
        "record_read",
        "hold_scoped",
        "glossary_set",
    )


def kinds_of(notes: Sequence[str]) -> tuple[int, int, int]:
    """How many of an erasure's notes are users' names, glossaries, and the terms of requests and holds."""
    names = sum(note.startswith("users/") for note in notes)
    glossaries = sum(note.startswith("corpora/") and note.count("/") == 1 for note in notes)
    return names, glossaries, len(notes) - names - glossaries


def name_of(stream: str, seq: int) -> str:
    """How an erasure names a note."""
    return f"{stream}#{seq}"


def place_of(note: str) -> tuple[str, int]:
    stream, _, seq = note.partition("#")
    return stream, int(seq)


def is_erased_by(event: Event, erasures: Sequence[ErasureApplied]) -> bool:
    """Whether these erasures account for all the text that an event lacks."""
    versions = {version for erasure in erasures for version in erasure.versions}
    if any(not c.HasField("passage") and version_of(c.id) not in versions for c in chunks_of(event)):
        return False
    return (
        not event.commitment or _has_content(fact_of(event)) or any(takes(each, event) for each in erasures)
    )


def run_of(event: Event) -> str:
    """The run that an answer, a rating or a review is about. For any other event, its own stream."""
    return (
        event.answer_recorded.run or event.feedback_recorded.run or event.answer_reviewed.run or event.stream
    )


def takes(erasure: ErasureApplied, event: Event) -> bool:
    """Whether an erasure removes an event's content. Answers and comments go with their run's reasoning."""
    run = run_of(event)
    return (
        (event.document_added.version or event.original_recorded.version) in erasure.versions
        or run in erasure.erased_runs
        or (run in erasure.redacted_runs and not is_opening(event))
        or name_of(event.stream, event.seq) in erasure.notes
    )
