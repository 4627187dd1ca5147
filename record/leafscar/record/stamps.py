"""The time stamps that a file carries, and what they say of its events. docs/formats.md specifies them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from leafscar.proof import ProofError
from leafscar.proof.merkle import verify_consistency
from leafscar.proof.notes import Checkpoint
from leafscar.proof.stamps import Roots, check_stamp
from leafscar.v1.events_pb2 import Event


class Stamp(NamedTuple):
    checkpoint: Checkpoint
    """The checkpoint whose text was stamped."""
    reply: bytes
    proof: Sequence[bytes] = ()
    """Shows that the file's own checkpoint extends the stamped one."""


class Dated(NamedTuple):
    """What the stamps say of some events."""

    carried: int = 0
    existed_by: datetime | None = None
    """None unless the stamps were verified, and cover all the events."""

    @classmethod
    def of_all(cls, each: Sequence["Dated"]) -> "Dated":
        times = [one.existed_by for one in each if one.existed_by]
        return cls(
            sum(one.carried for one in each), max(times) if times and len(times) == len(each) else None
        )


@dataclass(frozen=True)
class Dating:
    """An auditor's requirements for time stamps."""

    roots: Roots = ()
    within: timedelta | None = None
    """Each event must have been stamped this soon after the time that it claims."""

    def check(self, stamps: Sequence[Stamp], under: Checkpoint, placed: Iterable[tuple[int, Event]]) -> Dated:
        """`placed` has a pair for each event: its position in the log, and the event."""
        for stamped, _, proof in stamps:
            try:
                verify_consistency(stamped.size, under.size, proof, stamped.root, under.root)
            except ProofError:
                raise ProofError("A time stamp in the file is of another history than the file's.") from None
        if not self.roots:
            return Dated(len(stamps))
        times = [
            (stamp.checkpoint.size, check_stamp(stamp.reply, stamp.checkpoint.text().encode(), self.roots))
            for stamp in stamps
        ]
        each = []
        for position, event in placed:
            seen = min((time for size, time in times if position < size), default=None)
            self._demand(event, seen)
            each.append(Dated(existed_by=seen))
        return Dated(len(stamps), Dated.of_all(each).existed_by)

    def _demand(self, event: Event, seen: datetime | None) -> None:
        if self.within is None:
            return
        claimed, place = event.time.ToDatetime(UTC), f"{event.stream} seq {event.seq}"
        if seen is None:
            raise ProofError(f"No time stamp covers {place}, so there is no proof of when it was written.")
        if abs(seen - claimed) > self.within:
            raise ProofError(
                f"{place} claims the time {claimed:%Y-%m-%d %H:%M:%SZ}, and was first stamped at "
                f"{seen:%Y-%m-%d %H:%M:%SZ}. That is not within {self.within}, so it may have been forged."
            )
