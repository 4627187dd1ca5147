"""A hold blocks erasure from when it is placed until it is released, and at no other time."""

from collections.abc import Iterator

from benchmarks.faults.checker.evidence import Evidence
from benchmarks.faults.checker.violations import Kind, Violation
from benchmarks.faults.texts import MARKER
from benchmarks.faults.told import Told


def check(told: Told, evidence: Evidence) -> Iterator[Violation]:
    """No hold can be placed on an erased document, so each must have been released before the erasure."""
    query = "SELECT DISTINCT substring(encode(body, 'escape') FROM %s) FROM passages"
    stored = {marker for (marker,) in evidence.rows(query, MARKER)}
    for document in told.documents:
        if any(document.erased.answered < hold.released.sent for hold in document.holds):
            yield Kind.HELD, f"{document.id} was erased under a hold"
        if document.standing_holds and document.marker not in stored:
            yield Kind.HELD, f"{document.id} is held, and its text is gone"
        if any(refusal.answered < document.erased.sent for refusal in document.not_found):
            yield Kind.HELD, f"{document.id} could not be held, though it had not been erased"
        for refusal in document.blocked:
            if not any(
                hold.placed.sent < refusal.answered and refusal.sent < hold.released.answered
                for hold in document.holds
            ):
                yield Kind.STALE_HOLD, f"an erasure of {document.id} was blocked while it had no hold"
    standing = {hold.id for document in told.documents for hold in document.standing_holds}
    in_force = {hold for (hold,) in evidence.rows("SELECT id FROM holds")}
    yield from ((Kind.HELD, f"hold {hold} is not in force") for hold in standing - in_force)
    yield from ((Kind.STALE_HOLD, f"hold {hold} is in force") for hold in in_force - standing)
