"""The proof that an erasure was made, and of what. docs/formats.md specifies the file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from leafscar.proof import ProofError
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.record.bundle import Json, line, proved_event, readable
from leafscar.record.format import SERVICE
from leafscar.v1.events_pb2 import Event

FORMAT = 1
MARK = "leafscarCertificate"


class Certified(NamedTuple):
    checkpoint: Checkpoint
    erasure: Event
    corpus: str
    by: str


def header_line(erasure_id: str, note: str) -> bytes:
    return line({MARK: FORMAT, "erasure": erasure_id, "checkpoint": note})


def verify_certificates(lines: Iterable[bytes], verifier_keys: Sequence[str]) -> list[Certified]:
    """A file may hold several, one after another."""
    with readable("an erasure certificate"):
        return [_verify(entries, verifier_keys) for entries in _each(lines)]


def _each(lines: Iterable[bytes]) -> Iterator[list[Json]]:
    entries: list[Json] = []
    for entry in (json.loads(each) for each in lines if each.strip()):
        if MARK in entry and entries:
            yield entries
            entries = []
        entries.append(entry)
    yield entries


def _verify(entries: Sequence[Json], verifier_keys: Sequence[str]) -> Certified:
    header, *rest = entries
    if header[MARK] != FORMAT:
        raise ProofError(f"This release cannot read a certificate of format {header[MARK]!r}.")
    checkpoint = Checkpoint.parse(open_note(header["checkpoint"], verifier_keys))
    erasure, *naming = events = [proved_event(entry, checkpoint) for entry in rest]
    if not erasure.HasField("erasure_applied") or erasure.erasure_applied.id != header["erasure"]:
        raise ProofError("The certificate lacks the erasure that it names.")
    if any(event.erased for event in events):
        raise ProofError("The certificate lacks its reason, or a name.")
    names = {
        each.stream: each.corpus_created.content.name or each.caller_seen.content.name for each in naming
    }
    return Certified(checkpoint, erasure, names[erasure.stream], (names | {SERVICE: SERVICE})[erasure.actor])
