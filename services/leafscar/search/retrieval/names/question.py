"""A question as keys to look up, and the documents that it may name."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from leafscar.corpus.index.register import Holders
from leafscar.corpus.text.cards import Card, hashes_of, is_pair
from leafscar.corpus.text.words import FUNCTION_WORDS
from leafscar.search.retrieval.names.choice import MOST_DOCUMENTS, MOST_OF_A_PARTY
from leafscar.search.retrieval.names.weights import NAMED, Key, Match, Weigher, words_in

WEIGHED = 2 * MOST_DOCUMENTS
"""This many of the likeliest documents are weighed. The others are too, if their files are named for a key."""
_MOST_HOLDERS = 200  # A word that more documents go by can add to a match, but is no reason to look at one.


class Question:
    def __init__(self, text: str) -> None:
        self._words = words_in(text)
        folded = [word.folded if not word.is_period else "the" for word in self._words]
        spots: list[tuple[int, ...]] = [(at,) for at, word in enumerate(folded) if word not in FUNCTION_WORDS]
        spots += [(at, at + 1) for at, pair in enumerate(pairwise(folded)) if is_pair(*pair)]
        first_spots = {"".join(folded[at] for at in spot): spot for spot in reversed(spots)}
        self._spots = list(first_spots.values())
        self.hashes = np.array(hashes_of(first_spots), np.uint32)

    def keys(self, holders: Sequence[Holders], documents: int) -> list[Key]:
        """`holders` are those of each of the hashes, among so many documents."""
        scarcities = (1 - math.log(max(each.number, 1), documents + 1) for each in holders)
        return [Key(spot, max(scarcity, 0)) for spot, scarcity in zip(self._spots, scarcities, strict=True)]

    def matches(self, keys: Sequence[Key], cards: Mapping[int, Card]) -> list[Match]:
        weigher = Weigher(self._words, keys)
        found = (weigher.weigh(version, card, self.hashes) for version, card in cards.items())
        return [match for match in found if match and any(match.weight(run) >= NAMED for run in match.runs())]


def likeliest(keys: Sequence[Key], holders: Sequence[Holders]) -> list[int]:
    """The versions that share the most scarce keys with the question."""
    worth: defaultdict[int, float] = defaultdict(float)
    for key, (number, versions) in zip(keys, holders, strict=True):
        for version in versions if number <= _MOST_HOLDERS else ():
            worth[version] += key.scarcity**2 * len(key.spot)
    return sorted(worth, key=lambda version: (-worth[version], version))[: 4 * MOST_OF_A_PARTY]
