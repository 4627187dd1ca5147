"""The one plan for destroying. Erasure, disposal and their repeat after a restore all carry out a `Plan`.

It is a pure function of what is asked and of what the record says:

1. Each subject goes with all that may quote it, or stays with all of that.
2. A hold on any part keeps it, whatever is asked.
3. So does the retention period, unless an admin overrides that.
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
    """It is no longer the one that was previewed."""


class Subject(NamedTuple):
    """One document, version, run or note that is asked to go."""

    document: str = ""
    """Its key."""
    version: int = 0
    """The latest says who may read the others, and so takes them along."""
    run: str = ""
    note: str = ""
    whole: bool = False
    """The runs that it reaches lose their queries too."""
    alone: bool = False
    """The version takes no other along: it was not the latest when it was first erased."""
    after_runs: bool = False
    """The note stays while a run that it names must, as when a fork of that run is held."""


@dataclass
class Extent:
    """A subject, and all that goes with it."""

    subject: Subject
    document_key: str = ""
    versions: Sequence[int] = ()
    is_whole_document: bool = False
    runs: Sequence[str] = ()
    notes: Sequence[str] = ()
    nameless: Sequence[str] = ()
    """The runs that would no longer say whom they were for."""

    @property
    def things(self) -> tuple[Thing, ...]:
        return *self.versions, *self.runs, *self.notes


class Protection(NamedTuple):
    holds: Mapping[str, Sequence[str]]
    """The holds on each document key, run and note, and on `WHOLE_CORPUS`."""
    young: Set[Thing]
    """What is within the retention period."""


@dataclass(frozen=True)
class Order:
    """How the subjects are asked to go."""

    fact: ErasureApplied
    """The start of the event: its reason and its kind."""
    time: datetime
    """The retention period is counted up to this."""
    all_or_nothing: bool = False
    taken_before: Set[Thing] | None = None
    """In a repeat after a restore: what the erasure took the first time. Nothing keeps that now."""


class Obstacle(NamedTuple):
    holds: Sequence[str] = ()
    within_retention: bool = False

    @classmethod
    def of_all(cls, obstacles: Sequence[Self]) -> Self:
        holds = sorted({hold for each in obstacles for hold in each.holds})
        return cls(holds, any(each.within_retention for each in obstacles))

    @property
    def cause(self) -> str:
        """Empty where nothing is in the way."""
        causes = [f"legal hold {hold} covers it, or a run that saw it" for hold in self.holds]
        if self.within_retention:
            causes.append("it, or a run that saw it, is within the retention period")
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
    """Of each thing's first event. No restore can give that to something else."""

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
        """Of an order that is all or nothing, those that would go."""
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
        """Of what goes and what stays. The digests of a plan's parts add up to that of the whole."""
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
        at_stake.update(extent.nameless)
    covers = [extent.document_key if isinstance(thing, int) else thing for thing in at_stake]
    holds = {
        hold for each in covers for name in (each, WHOLE_CORPUS) for hold in protection.holds.get(name, ())
    }
    is_young = order.taken_before is None and not protection.young.isdisjoint(at_stake)
    overrides = is_young and bool(order.fact.content.override_retention)
    return Step(extent, Obstacle(sorted(holds), is_young and not overrides), overrides)


def fingerprint(order: Order, digests: Iterable[int]) -> str:
    """It holds the order's time, so that nothing falls due between a preview and its confirmation."""
    return f"{(order.time - _EPOCH) // _MICROSECOND:x}-{sum(digests) % 2**128:032x}"


def time_of(previewed: str) -> datetime:
    """That of the preview with this fingerprint or, with none, the present."""
    now = datetime.now(UTC)
    if not previewed:
        return now
    if not (parts := _FINGERPRINT.fullmatch(previewed)):
        raise InvalidArgument("That is not the fingerprint of a preview. Preview it again.")
    return min(now, _EPOCH + int(parts[1], 16) * _MICROSECOND)


def check_unchanged(order: Order, digests: Iterable[int], previewed: str) -> None:
    """The times may differ, where the preview was made on a replica whose clock is ahead."""
    if fingerprint(order, digests).partition("-")[2] != previewed.partition("-")[2]:
        raise PlanChanged("Nothing was erased: the plan has changed since the preview. Look again.")
