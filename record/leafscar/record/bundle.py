"""The evidence bundle, and its offline check. docs/formats.md specifies the file."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple, Self

from leafscar.harness.fold import ENDINGS
from leafscar.harness.state import governing, version_of
from leafscar.proof import ProofError
from leafscar.proof.merkle import leaf_hash, verify_inclusion
from leafscar.proof.notes import Checkpoint, Signer, open_note
from leafscar.record import answers, feedback
from leafscar.record.format import (
    SALT_BYTES,
    SERVICE,
    Broken,
    Salted,
    attach,
    check_link,
    chunks_of,
    fact_of,
    inherited,
    join,
    name_of,
    snapshots_in,
    takes,
)
from leafscar.record.replay import check_prompts
from leafscar.record.sources import Sourced
from leafscar.record.stamps import Dated, Dating, Stamp
from leafscar.v1.events_pb2 import Event

FORMAT = 1
MOST_STAMPS = 1000

Json = dict[str, Any]


@dataclass(frozen=True)
class Verified:
    """A bundle that has passed every check."""

    checkpoint: Checkpoint
    history: Sequence[Event]
    """The run's events, after those that it inherits."""
    streams: Mapping[str, Sequence[Event]]
    """Streams by name: the run's own, and those of its parents, rollouts, answers, feedback, corpora, callers and
    users, and of the earlier runs that its answers cite."""
    erasures: Sequence[Event]
    passages: int
    prompts: int
    incomplete: Sequence[str]
    """The runs whose last event is not an ending: they were still running, or the bundle was truncated."""
    answers_checked: int = 0
    withheld_passages: int = 0
    withheld_contents: int = 0
    dated: Dated = field(default_factory=Dated)
    """What the time stamps say of the runs and the answers."""

    @property
    def run(self) -> str:
        return self.history[-1].stream

    @property
    def answers(self) -> Sequence[Event]:
        return self.streams.get(answers.stream_of(self.run), ())

    @property
    def feedback(self) -> Sequence[Event]:
        return self.streams.get(feedback.stream_of(self.run), ())

    @property
    def sourced(self) -> set[Sourced]:
        """The passages whose original file is on record."""
        chunks = (chunk for events in self.streams.values() for event in events for chunk in chunks_of(event))
        return {Sourced.of(chunk) for chunk in chunks if chunk.source.sha256}

    def name_of(self, stream: str) -> str:
        """The name of a corpus, a caller or a user. For a user whose name was erased, the pseudonym."""
        return stream if stream == SERVICE else fact_of(self.streams[stream][0]).content.name or stream


class Withheld(NamedTuple):
    """What a bundle leaves out on purpose. The service signs it, so that nobody else can take text out."""

    passages: Mapping[str, str]
    """Maps each withheld chunk id to its document's id, if the reader may know that."""
    contents: Set[str]
    """The events whose content is withheld, each as `STREAM#SEQ`."""

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        passages = {c.id: c.document_id for event in events for c in chunks_of(event) if c.withheld}
        lacking = (e for e in events if e.withheld and e.commitment and not fact_of(e).HasField("content"))
        return cls(passages, {name_of(event.stream, event.seq) for event in lacking})

    def signed(self, run: str, signer: Signer) -> Json:
        """The signed list, as fields of the bundle's header."""
        if not (self.passages or self.contents):
            return {}
        listed = json.dumps(
            {"passages": self.passages, "contents": sorted(self.contents)}, ensure_ascii=False
        )
        return {"withholds": True, "withheld": listed, "withheldNote": signer.sign(_statement(run, listed))}

    @classmethod
    def read(cls, header: Json, verifier_keys: Sequence[str]) -> Self:
        if "withheld" not in header:
            return cls({}, set())
        if open_note(header["withheldNote"], verifier_keys) != _statement(header["run"], header["withheld"]):
            raise ProofError("The list of what this bundle withholds is not the one that was signed.")
        listed = json.loads(header["withheld"])
        return cls(listed["passages"], set(listed["contents"]))


def _statement(run: str, listed: str) -> str:
    """The signed statement has two lines, so it cannot pass for a checkpoint."""
    return f"Leafscar withholds from {run}\n{sha256(listed.encode()).hexdigest()}\n"


def header_line(
    run: str, note: str, withheld: Json, stamps: Sequence[Stamp], originals: Sequence[bytes]
) -> bytes:
    """`originals` are events' lines. In the header, they do not trouble a verifier that lacks that event."""
    files = {"originals": [*map(json.loads, originals)]} if originals else {}
    return line(
        {"leafscarBundle": FORMAT, "run": run, "checkpoint": note} | withheld | stamps_field(stamps) | files
    )


def stamps_field(stamps: Sequence[Stamp]) -> Json:
    written = [
        {"checkpoint": checkpoint.text(), "reply": _base64(reply), "proof": [*map(_base64, proof)]}
        for checkpoint, reply, proof in stamps
    ]
    return {"stamps": written} if written else {}


def stamps_in(header: Json) -> list[Stamp]:
    if len(written := header.get("stamps", ())) > MOST_STAMPS:
        raise ProofError(f"The file has over {MOST_STAMPS:,} time stamps, which is the limit.")
    return [
        Stamp(Checkpoint.parse(each["checkpoint"]), _bytes(each["reply"]), [*map(_bytes, each["proof"])])
        for each in written
    ]


def is_dated(stream: str) -> bool:
    """Whether a bundle's time stamps apply to this stream. Other streams only supply names, and may be far older."""
    return stream.startswith(("runs/", "answers/", "feedback/"))


def named_by(event: Event) -> set[str]:
    """The streams whose first events give the names of an event's caller, user and corpora."""
    return {event.actor, event.user, *governing(event.run_started)} - {"", SERVICE}


def event_line(record: bytes, content: Salted | None, position: int, proof: Sequence[bytes]) -> bytes:
    fields = {"record": record.decode(), "position": position, "proof": [_base64(digest) for digest in proof]}
    return line(
        fields | ({"content": content.body.decode(), "salt": _base64(content.salt)} if content else {})
    )


def passage_line(chunk_id: str, passage: Salted) -> bytes:
    return line({"chunk": chunk_id, "passage": passage.body.decode(), "salt": _base64(passage.salt)})


def verify_bundle(
    lines: Iterable[bytes],
    verifier_keys: Sequence[str],
    *,
    vouched_for: bool = False,
    dating: Dating | None = None,
) -> Verified:
    """Raises `LeafscarError` unless the bundle is a true part of a log that one of the keys signed.

    A bundle that withholds text has a signed list of what it withholds. In a package of release 0.2.0 there is no such
    list, and the bundle is `vouched_for` by the signed manifest.
    """
    with readable("an evidence bundle"):
        entries: Iterator[Json] = (json.loads(each) for each in lines if each.strip())
        header = next(entries)
        if header["leafscarBundle"] != FORMAT:
            raise ProofError(f"This release cannot read a bundle of format {header['leafscarBundle']!r}.")
        if (unlisted := "withholds" in header and "withheld" not in header) and not vouched_for:
            raise ProofError(
                "This bundle withholds text, which only its package can vouch for. Verify the package."
            )
        # 1. The checkpoint is signed by a key that the caller supplied. The bundle contains no keys.
        contents = _Contents(Checkpoint.parse(open_note(header["checkpoint"], verifier_keys)))
        # 2. Each record is in that checkpoint's tree, and each content matches its record's commitment.
        for entry in entries:
            contents.add(entry)
        run, stamps = str(header["run"]), stamps_in(header)
        originals = [proved_event(entry, contents.checkpoint) for entry in header.get("originals", ())]
        withheld = contents.lacking() if unlisted else Withheld.read(header, verifier_keys)

    # 3. Each stream is a chain from its first event, and each corpus, caller and user is named.
    contents.check_streams()
    # 4. Each passage matches its commitment, and whatever text is missing is erased on record, or withheld.
    withheld_passages, withheld_contents = contents.check_texts(withheld)
    # 5. Each prompt, rendered again from the events, has the digest that was recorded when it was sent.
    history = contents.history(run)
    prompts = sum(
        check_prompts(contents.history(name)) for name in contents.streams if name.startswith("runs/")
    )
    # 6. The run, and each rollout that it fused, has a final event.
    runs = [run, *contents.streams[run][0].run_started.rollouts]
    incomplete = [name for name in runs if contents.history(name)[-1].WhichOneof("fact") not in ENDINGS]
    # 7. Each answer has the verdicts, and the unsupported figures, that its passages give.
    answered = [
        event for name, events in contents.streams.items() if name.startswith("answers/") for event in events
    ]
    cited = {name: contents.history(name) for name in answers.runs_cited_by(answered)}
    checked = sum(answers.check_again(event, history, cited) for event in answered)
    # 8. Each time stamp is of this history. Given a root, each is also from a trusted authority, and timely.
    dated = (dating or Dating()).check(stamps, contents.checkpoint, contents.placed)
    # 9. Each original is of a passage here, and was on record when the run searched.
    contents.add_sources(originals)
    return Verified(
        contents.checkpoint,
        history,
        contents.streams,
        contents.erasures,
        len(contents.passages),
        prompts,
        incomplete,
        checked,
        withheld_passages,
        withheld_contents,
        dated,
    )


@contextmanager
def readable(what: str) -> Iterator[None]:
    """Turns any exception that a malformed file causes into a `ProofError`. The file is untrusted input."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError) as error:
        raise ProofError(f"This is not {what}, or it is damaged.") from error


def proved_event(entry: Json, checkpoint: Checkpoint) -> Event:
    claimed = json.loads(entry["record"])
    content = _salted(entry, "content") if "content" in entry or "salt" in entry else None
    stream, seq, record = claimed["stream"], claimed["seq"], entry["record"].encode()
    try:
        proof = [_bytes(digest) for digest in entry["proof"]]
        verify_inclusion(entry["position"], checkpoint.size, leaf_hash(record), proof, checkpoint.root)
    except ProofError as error:
        raise Broken(stream, seq, "the record is not in the signed log") from error
    return join(stream, seq, record, content)


@dataclass
class _Contents:
    checkpoint: Checkpoint
    streams: dict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    erasures: list[Event] = field(default_factory=list)
    passages: dict[str, Salted] = field(default_factory=dict)
    placed: list[tuple[int, Event]] = field(default_factory=list)

    def add(self, entry: Json) -> None:
        if "chunk" in entry:
            passage = _salted(entry, "passage")
            if self.passages.setdefault(entry["chunk"], passage) is not passage:
                raise ProofError(f"The bundle holds passage {entry['chunk']!r} twice.")
            return
        event = proved_event(entry, self.checkpoint)
        if is_dated(event.stream):
            self.placed.append((entry["position"], event))
        (self.erasures if event.HasField("erasure_applied") else self.streams[event.stream]).append(event)

    def check_streams(self) -> None:
        for events in self.streams.values():
            for before, event in zip([None, *events], events, strict=False):
                check_link(event, before)
                missing = named_by(event) - self.streams.keys()
                if missing and is_dated(event.stream):
                    raise ProofError(f"The bundle lacks the event that names {min(missing)}.")

    def lacking(self) -> Withheld:
        """What a bundle with no list may withhold: any passage, and the content of any event of a run but its first."""
        events = [
            event for name, events in self.streams.items() if name.startswith("runs/") for event in events
        ]
        passages = {chunk.id: "" for event in events for chunk in chunks_of(event)}
        return Withheld(passages, {name_of(event.stream, event.seq) for event in events if event.seq > 1})

    def check_texts(self, withheld: Withheld) -> tuple[int, int]:
        """Returns how many passages, and how many contents, are withheld."""
        events = [event for events in (*self.streams.values(), self.erasures) for event in events]
        erasures = [erasure.erasure_applied for erasure in self.erasures]
        erased = {version for erasure in erasures for version in erasure.versions}
        passages, contents = set(), 0
        for event in events:
            lacks_content = event.erased
            attach(event, self.passages)
            lacking = [chunk for chunk in chunks_of(event) if not chunk.HasField("passage")]
            kept_back = [chunk for chunk in lacking if version_of(chunk.id) not in erased]
            content_erased = lacks_content and any(takes(each, event) for each in erasures)
            content_kept_back = lacks_content and not content_erased
            if any(chunk.id not in withheld.passages for chunk in kept_back) or (
                content_kept_back and name_of(event.stream, event.seq) not in withheld.contents
            ):
                raise Broken(event.stream, event.seq, "text is missing, and no erasure accounts for it")
            for chunk in kept_back:
                chunk.withheld, chunk.document_id = True, withheld.passages[chunk.id]
                passages.add(chunk.id)
            contents += content_kept_back
            event.erased = content_erased or len(lacking) > len(kept_back)
            event.withheld = content_kept_back or bool(kept_back)
        if stray := self.passages.keys() - {chunk.id for event in events for chunk in chunks_of(event)}:
            raise ProofError(f"No event in the bundle vouches for passage {min(stray)!r}.")
        return len(passages), contents

    def add_sources(self, originals: Sequence[Event]) -> None:
        searched, sources = snapshots_in(events[0] for events in self.streams.values()), {}
        versions = set(map(version_of, self.passages))
        for event in originals:
            fact = event.original_recorded
            is_in_force = event.seq <= searched.get(event.stream, 0)
            if not (is_in_force and fact.version in versions and fact.HasField("content")):
                raise Broken(
                    event.stream, event.seq, "it is not the original of a passage that this run was shown"
                )
            sources[fact.version] = fact.content.source
        for chunk in (
            chunk for events in self.streams.values() for event in events for chunk in chunks_of(event)
        ):
            if chunk.HasField("passage") and version_of(chunk.id) in sources:
                chunk.source.CopyFrom(sources[version_of(chunk.id)])

    def history(self, run: str) -> list[Event]:
        if not (events := self.streams.get(run)) or not events[0].HasField("run_started"):
            raise ProofError(f"The bundle lacks the run {run!r}.")
        parent = events[0].run_started.fork.run
        return inherited(events[0], self.history(parent)) + events if parent else events


def line(fields: Json) -> bytes:
    return json.dumps(fields, ensure_ascii=False).encode() + b"\n"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _salted(entry: Json, key: str) -> Salted:
    if len(salt := _bytes(entry["salt"])) != SALT_BYTES:  # HMAC would overlook zeros at its end.
        raise ValueError("a salt of the wrong length")
    return Salted(salt, entry[key].encode())


def _bytes(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    if _base64(data) != text:
        raise ValueError("base64 that is not in its canonical form")
    return data
