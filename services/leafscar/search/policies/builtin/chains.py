"""Ranks passages by the chance that they lie on the chain that the question follows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import mul

from leafscar.search.policies.builtin.evidence import Evidence, Link, Match

# What each feature adds to a passage's log-odds of being the first of a chain, and of being the next. They are whole
# numbers on purpose: finer ones would fit our test sets, not other people's documents.
FIRST = Match(lexical_rank=2, dense_rank=2, terms=3, subject=1, subject_words=2, name=2)
NEXT = Match(lexical_rank=0, dense_rank=2, terms=0, subject=1, subject_words=1, name=0)
LINK = Link(subject_named=2, subject_words=1, shared_name=3, open_terms=4, open_subject=1, lead_rank=2)

BEAM = 6
GOES_ON = (1.0, 0.4)
"""The weight of a second passage, and of a third."""


@dataclass(frozen=True)
class Chain:
    passages: tuple[str, ...]
    chance: float


def find_chains(evidence: Evidence) -> list[Chain]:
    """Chains of one, two and three passages, the likeliest first."""
    firsts = _chances({id_: _dot(FIRST, evidence.match(id_)) for id_ in evidence.passages})
    chains = level = [Chain((id_,), chance) for id_, chance in firsts.items()]
    for goes_on in GOES_ON:
        best = sorted(level, key=lambda chain: -chain.chance)[:BEAM]
        level = [
            Chain(
                (*chain.passages, id_), chain.chance * goes_on * evidence.unanswered(chain.passages) * chance
            )
            for chain in best
            for id_, chance in _next(evidence, chain.passages).items()
        ]
        chains = chains + level
    return sorted(chains, key=lambda chain: -chain.chance)


def rank(chains: Sequence[Chain]) -> dict[str, Chain]:
    """Each passage, best first, with the likeliest chain that ends in it and the chance of all that do."""
    totals: dict[str, float] = {}
    best: dict[str, Chain] = {}
    for chain in chains:
        last = chain.passages[-1]
        totals[last] = totals.get(last, 0) + chain.chance
        best.setdefault(last, chain)
    return {
        id_: Chain(best[id_].passages, totals[id_]) for id_ in sorted(totals, key=lambda id_: -totals[id_])
    }


def _next(evidence: Evidence, chain: tuple[str, ...]) -> dict[str, float]:
    return _chances(
        {id_: _dot(NEXT, evidence.match(id_)) + _dot(LINK, link) for id_, link in evidence.links(chain)}
    )


def _dot(weights: Sequence[float], signs: Sequence[float]) -> float:
    return float(sum(map(mul, weights, signs)))


def _chances(scores: Mapping[str, float]) -> dict[str, float]:
    total = sum(map(math.exp, scores.values()))
    return {id_: math.exp(score) / total for id_, score in scores.items()}
