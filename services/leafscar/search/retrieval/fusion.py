"""Fuses two retrievers' scores into one ranking. Ranks alone would hide that only one of them is confident."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from leafscar.harness.state import index_of, version_of

Scores = Mapping[str, float]
"""By chunk id, best first."""

DENSE_WEIGHT = 0.45
NEIGHBOUR_SHARE = 0.15
LEAST_SPREAD = 0.25
"""Similarities that all lie closer together than this are mostly noise, and are not stretched to fill the scale."""


class Retrieved(NamedTuple):
    ranking: list[str]
    by_words: Scores
    by_meaning: Scores


def fuse(by_words: Scores, by_meaning: Scores, *, per_document: bool = False) -> Retrieved:
    """What a retriever did not propose gets the lowest score that it gave."""
    words, meaning = (
        _scaled(by_words, max(by_words.values(), default=0) / 2),
        _scaled(by_meaning, LEAST_SPREAD),
    )
    own = {
        id_: (1 - DENSE_WEIGHT) * words.get(id_, 0) + DENSE_WEIGHT * meaning.get(id_, 0)
        for id_ in (*by_words, *by_meaning)
    }

    def with_neighbours(id_: str) -> float:
        """A clause often runs on into the next chunk, and its heading lies in the one before."""
        version, index = version_of(id_), index_of(id_)
        return own[id_] + NEIGHBOUR_SHARE * (
            own.get(f"{version}_{index - 1}", 0) + own.get(f"{version}_{index + 1}", 0)
        )

    best = max(own, key=own.__getitem__, default="")  # It stays first, whatever the others' neighbours.
    ranking = sorted(own, key=lambda id_: (id_ == best, with_neighbours(id_)), reverse=True)
    if per_document:
        firsts = {version_of(id_): id_ for id_ in reversed(ranking)}
        ranking = [id_ for id_ in ranking if firsts[version_of(id_)] == id_]
    return Retrieved(ranking, by_words, by_meaning)


def in_turns(several: Sequence[Retrieved]) -> Retrieved:
    """The first of each, then the second of each, and so on."""

    def merged(lists: Sequence[Scores]) -> Scores:
        return dict(filter(None, chain(*zip_longest(*(each.items() for each in lists)))))

    rankings, by_words, by_meaning = zip(*several, strict=True)
    return Retrieved(
        [*merged([dict.fromkeys(each, 0) for each in rankings])], merged(by_words), merged(by_meaning)
    )


def _scaled(scores: Scores, least_spread: float) -> dict[str, float]:
    """Scales scores from 0 to 1. In a short list even the last hit matters, so the floor is below it."""
    if not scores:
        return {}
    top, bottom = max(scores.values()), min(scores.values())
    floor = bottom if len(scores) >= 10 else min(bottom, 0)
    return {id_: (score - floor) / (max(top - floor, least_spread) or 1) for id_, score in scores.items()}
