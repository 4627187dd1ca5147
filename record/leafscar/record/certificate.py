"""The proof that an erasure was made, and of what. docs/formats.md specifies the file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from leafscar.proof import ProofError
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.record.bundle import Json, line, proved_event, readable, stamps_field, stamps_in
from leafscar.record.format import SERVICE
from leafscar.record.stamps import Dated, Dating, Stamp
from leafscar.v1.events_pb2 import Event

FORMAT = 1
MARK = "leafscarCertificate"


class Certified(NamedTuple):
    checkpoint: Checkpoint
    erasure: Event
    corpus: str
    by: str
    dated: Dated


def header_line(erasure_id: str, note: str, stamps: Sequence[Stamp] = ()) -> bytes:
    return line({MARK: FORMAT, "erasure": erasure_id, "checkpoint": note} | stamps_field(stamps))


def verify_certificates(
    lines: Iterable[bytes], verifier_keys: Sequence[str], dating: Dating | None = None
) -> list[Certified]:
    """Verifies every certificate in a file, which may contain several."""
    with readable("an erasure certificate"):
        return [_verify(entries, verifier_keys, dating or Dating()) for entries in _each(lines)]


def _each(lines: Iterable[bytes]) -> Iterator[list[Json]]:
    entries: list[Json] = []
    for entry in (json.loads(each) for each in lines if each.strip()):
        if MARK in entry and entries:
            yield entries
            entries = []
        entries.append(entry)
    yield entries


def _verify(entries: Sequence[Json], verifier_keys: Sequence[str], dating: Dating) -> Certified:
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
    dated = dating.check(stamps_in(header), checkpoint, [(rest[0]["position"], erasure)])
    by = (names | {SERVICE: SERVICE})[erasure.actor]
    return Certified(checkpoint, erasure, names[erasure.stream], by, dated)
