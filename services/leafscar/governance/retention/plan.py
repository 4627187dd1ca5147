"""The erasure plan. An erasure, a disposal and their repeat after a restore all carry out a `Plan`.

A plan is a pure function of the request and the record:

1. Each subject is erased with everything that may quote it, or is kept with all of that.
2. A hold on any part keeps the subject, whatever the request says.
3. So does the retention period, unless an admin overrides it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import NamedTuple, Self

from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.v1.service_facts_pb2 import ErasureApplied, ErasureRefused

Thing = int | str
"""A version's number, a run's name, or a note as `STREAM#SEQ`."""
WHOLE_CORPUS = ""
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_FINGERPRINT = re.compile(r"([0-9a-f]{1,13})-([0-9a-f]{32})")


class PlanChanged(FailedPrecondition):
    """The plan is no longer the one that was previewed."""


class Subject(NamedTuple):
    """One document, version, run or note that a request asks to erase."""

    document: str = ""
    """The document's key."""
    version: int = 0
    """The latest version decides who may read the older ones, so erasing it erases them too."""
    run: str = ""
    note: str = ""
    whole: bool = False
    """The affected runs lose their queries too."""
    alone: bool = False
    """Erase only this version, because it was not the latest when it was first erased."""
    after_runs: bool = False
    """Keep the note while any run that it names must be kept, for example because a fork of that run is held."""


@dataclass
class Extent:
    """A subject, and everything that is erased with it."""

    subject: Subject
    document_key: str = ""
    versions: Sequence[int] = ()
    is_whole_document: bool = False
    runs: Sequence[str] = ()
    notes: Sequence[str] = ()
    relying: Sequence[str] = ()
    """The runs that would lose their user's name, or the glossary of their time."""

    @property
    def things(self) -> tuple[Thing, ...]:
        return *self.versions, *self.runs, *self.notes


class Protection(NamedTuple):
    holds: Mapping[str, Sequence[str]]
    """The holds on each document key, run and note, and on `WHOLE_CORPUS`."""
    young: Set[Thing]
    """The things that are within the retention period."""


@dataclass(frozen=True)
class Order:
    """The terms of an erasure, which apply to all its subjects."""

    fact: ErasureApplied
    """The template of the event, with its reason and its kind."""
    time: datetime
    """The retention period is counted up to this time."""
    all_or_nothing: bool = False
    taken_before: Set[Thing] | None = None
    """In a repeat after a restore: what the original erasure removed. No hold or retention period protects that now."""


class Obstacle(NamedTuple):
    holds: Sequence[str] = ()
    within_retention: bool = False

    @classmethod
    def of_all(cls, obstacles: Sequence[Self]) -> Self:
        holds = sorted({hold for each in obstacles for hold in each.holds})
        return cls(holds, any(each.within_retention for each in obstacles))

    @property
    def cause(self) -> str:
        """Why the erasure is blocked. Empty if it is not."""
        causes = [f"legal hold {hold} covers it, or a run that saw it" for hold in self.holds]
        if self.within_retention:
            causes.append(
                "it, or a run that saw it, is within the retention period of a corpus that governs it"
            )
        return "; ".join(causes)


class Step(NamedTuple):
    extent: Extent
    obstacle: Obstacle
    overrides_retention: bool


@dataclass(frozen=True)
class Plan:
    order: Order
    steps: Sequence[Step]
    """One for each subject, in their order."""
    hashes: Mapping[Thing, bytes]
    """The hash of each thing's first event. Unlike a number or a name, it cannot be reused after a restore."""

    @property
    def obstacle(self) -> Obstacle:
        return Obstacle.of_all([step.obstacle for step in self.steps])

    @property
    def is_refused(self) -> bool:
        blocked = [bool(step.obstacle.cause) for step in self.steps]
        if self.order.all_or_nothing:
            return any(blocked)
        return all(blocked) and self.order.taken_before is None  # A repeat at least bars its texts again.

    @property
    def going(self) -> list[Step]:
        """The steps to erase. For an all-or-nothing order, every step, even if one is blocked."""
        return [step for step in self.steps if self.order.all_or_nothing or not step.obstacle.cause]

    @property
    def fact(self) -> ErasureApplied:
        extents, fact = [step.extent for step in self.going], ErasureApplied()
        fact.CopyFrom(self.order.fact)
        erased = {run for each in extents if each.subject.whole for run in each.runs}
        keys = {*fact.document_keys, *(each.document_key for each in extents if each.is_whole_document)}
        fact.versions[:] = sorted({version for each in extents for version in each.versions})
        fact.erased_runs[:] = sorted(erased)
        fact.redacted_runs[:] = sorted({run for each in extents for run in each.runs} - erased)
        fact.document_keys[:] = sorted(keys - {fact.document_key})
        fact.notes[:] = sorted({note for each in extents for note in each.notes})
        fact.taken[:] = sorted({self.hashes[thing] for each in extents for thing in each.things})
        fact.retention_overridden |= any(step.overrides_retention for step in self.going)
        return fact

    @property
    def refusal(self) -> ErasureRefused:
        asked, obstacle = self.order.fact, self.obstacle
        is_named = asked.document_key or asked.run
        blocked = [step.extent.subject for step in self.steps if step.obstacle.cause and not is_named]
        return ErasureRefused(
            document_key=asked.document_key,
            run=asked.run,
            holds=obstacle.holds,
            within_retention=obstacle.within_retention,
            versions=[each.version for each in blocked if each.version],
            runs=[each.run for each in blocked if each.run],
            notes=[each.note for each in blocked if each.note],
            content=asked.content,
        )

    @property
    def digest(self) -> int:
        """A digest of what is erased and what is kept. The digests of a plan's parts add up to that of the whole."""
        return sum(self._digest(step) for step in self.steps)

    def _digest(self, step: Step) -> int:
        extent = step.extent
        if extent.subject.note.startswith("callers/") and not self.order.fact.disposal:
            return 0  # A request that names the erased text goes too, and the preview is one.
        if step.obstacle.cause:
            described = repr(extent.subject).encode()
        else:
            described = b"".join(
                [
                    b"whole" if extent.subject.whole else b"",
                    *sorted(self.hashes[each] for each in extent.things),
                ]
            )
        return int.from_bytes(sha256(described).digest())


def make_plan(
    order: Order, extents: Sequence[Extent], protection: Protection, hashes: Mapping[Thing, bytes]
) -> Plan:
    return Plan(order, [_step(order, extent, protection) for extent in extents], hashes)


def _step(order: Order, extent: Extent, protection: Protection) -> Step:
    at_stake = set(extent.things) - (order.taken_before or set())
    if at_stake.intersection(extent.notes):
        at_stake.update(extent.relying)
    covers = [extent.document_key if isinstance(thing, int) else thing for thing in at_stake]
    holds = {
        hold for each in covers for name in (each, WHOLE_CORPUS) for hold in protection.holds.get(name, ())
    }
    is_young = order.taken_before is None and not protection.young.isdisjoint(at_stake)
    overrides = is_young and bool(order.fact.content.override_retention)
    return Step(extent, Obstacle(sorted(holds), is_young and not overrides), overrides)


def fingerprint(order: Order, digests: Iterable[int]) -> str:
    """A fingerprint includes the order's time, so that nothing falls due between a preview and its confirmation."""
    return f"{(order.time - _EPOCH) // _MICROSECOND:x}-{sum(digests) % 2**128:032x}"


def time_of(previewed: str) -> datetime:
    """The time of the preview with this fingerprint or, with no fingerprint, the current time."""
    now = datetime.now(UTC)
    if not previewed:
        return now
    if not (parts := _FINGERPRINT.fullmatch(previewed)):
        raise InvalidArgument("That is not the fingerprint of a preview. Preview it again.")
    return min(now, _EPOCH + int(parts[1], 16) * _MICROSECOND)


def check_unchanged(order: Order, digests: Iterable[int], previewed: str) -> None:
    """Compares only the digests. The times may differ if the preview came from a replica whose clock is ahead."""
    if fingerprint(order, digests).partition("-")[2] != previewed.partition("-")[2]:
        raise PlanChanged("Nothing was erased: the plan has changed since the preview. Preview it again.")
