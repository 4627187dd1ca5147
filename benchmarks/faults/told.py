"""All that the callers were told. Times are on their own monotonic clock."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

_Sets = partial(defaultdict, set)


class Span(NamedTuple):
    """From a command's first attempt to its answer. It took effect at some moment between."""

    sent: float
    answered: float


NEVER = Span(math.inf, math.inf)


@dataclass
class Hold:
    id: str
    placed: Span
    released: Span = NEVER


@dataclass
class Document:
    corpus: str
    """Its resource name."""
    id: str
    marker: str
    revision: int = 0
    deleted: bool = False
    erased: Span = NEVER
    blocked: list[Span] = field(default_factory=list)
    """Erasures that were refused for a hold."""
    holds: list[Hold] = field(default_factory=list)
    not_found: list[Span] = field(default_factory=list)
    """Holds that were refused because it is gone."""

    @property
    def standing_holds(self) -> list[Hold]:
        return [hold for hold in self.holds if hold.released == NEVER]


class Grant(NamedTuple):
    """The search role."""

    principal: str
    corpus: str


class Probe(NamedTuple):
    """A call that was made while nobody changed the grant that it needs."""

    grant: Grant
    granted: bool
    admitted: bool


@dataclass
class Told:
    """The first four hold sets of the different things that were said. There should be one in each."""

    runs: dict[str, set[str]] = field(default_factory=_Sets)
    """By request id: the run's name."""
    events: dict[tuple[str, int], set[bytes]] = field(default_factory=_Sets)
    """By stream and seq: the hash."""
    endings: dict[str, set[tuple[str, ...]]] = field(default_factory=_Sets)
    """By run: the chunk ids of its results."""
    results: dict[str, set[tuple[str, tuple[str, ...]]]] = field(default_factory=_Sets)
    """By run that its caller drove: the id of its one call, and the chunk ids shown."""
    in_doubt: set[str] = field(default_factory=set)
    """Requests that were refused before any run was named. Each may have begun one all the same."""

    documents: list[Document] = field(default_factory=list)
    shown: dict[str, float] = field(default_factory=dict)
    """By marker: when the latest attempt began whose answer held it."""

    grants: dict[Grant, bool] = field(default_factory=dict)
    """Whether the last change gave it or took it away."""
    probes: list[Probe] = field(default_factory=list)
    guests: set[str] = field(default_factory=set)
    """The actors whose grants come and go."""

    alarms: list[str] = field(default_factory=list)
    """Errors that their requests could not rightly get: DATA_LOSS, INTERNAL, a halt and any other."""
    unanswered: list[str] = field(default_factory=list)
    retries: int = 0
