"""An index of cards, in memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from leafscar.corpus.text.words import FUNCTION_WORDS
from leafscar.harness.tools import Focus
from leafscar.search.retrieval.names.cards import LEAD, Card, hashes_of, is_pair
from leafscar.search.retrieval.names.choice import MOST_DOCUMENTS, MOST_OF_A_PARTY, choose
from leafscar.search.retrieval.names.weights import NAMED, Key, Match, Weigher, words_in

_PER_SEGMENT = 512
_MOST_HOLDERS = 200  # A word that more documents go by can add to a match, but is no reason to look at one.


class _Segment:
    """A few hundred cards under one index, which is rebuilt when one of them changes."""

    def __init__(self, cards: Mapping[int, Card]) -> None:
        self.cards = cards
        keys = np.concatenate([card.keys for card in cards.values()])
        order = keys.argsort()
        self.keys = keys[order]
        self.versions = np.repeat(np.array([*cards], np.int32), [len(card.keys) for card in cards.values()])[
            order
        ]


class Register:
    """The cards of one corpus's long documents. Each takes about 6 KB, and holds no text."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._cards: dict[int, Card] = {}
        self.read = lru_cache(maxsize=8)(self._read)
        """Cached, because a search asks twice: once to prefetch, and once to search."""

    @classmethod
    def of_all(cls, registers: Iterable["Register"]) -> "Register":
        """Several corpora's cards as they are now, to read as one. It shares their indexes."""
        joined = cls()
        for register in registers:
            joined._segments += register._segments
            joined._cards |= register._cards
        return joined

    def __len__(self) -> int:
        return len(self._cards)

    def update(self, changes: Mapping[int, Card | None]) -> None:
        """A value of None removes that version's card."""
        new = {version: card for version, card in changes.items() if card}
        if not new and self._cards.keys().isdisjoint(changes):
            return
        self.read.cache_clear()
        kept, loose = [], dict[int, Card]()
        for segment in self._segments:
            if len(segment.cards) == _PER_SEGMENT and segment.cards.keys().isdisjoint(changes):
                kept.append(segment)
            else:
                loose |= {version: card for version, card in segment.cards.items() if version not in changes}
        items = list((loose | new).items())
        self._segments = kept + [
            _Segment(dict(items[at : at + _PER_SEGMENT])) for at in range(0, len(items), _PER_SEGMENT)
        ]
        for version in changes:
            self._cards.pop(version, None)
        self._cards |= new

    def keep_newest(self, most: int) -> None:
        if len(self) > most:
            self.update(dict.fromkeys(sorted(self._cards)[:-most]))

    def _read(self, question: str) -> tuple[Sequence[Match], Focus | None]:
        """The matches, and the focus for a caller who may read them all."""
        matches = self.matches(question)
        return matches, choose(question, matches) if matches else None

    def matches(self, question: str) -> list[Match]:
        """The documents that the question may name."""
        if not self._cards or not (words := words_in(question)):
            return []
        folded = [word.folded if not word.is_period else "the" for word in words]
        spots: list[tuple[int, ...]] = [(at,) for at, word in enumerate(folded) if word not in FUNCTION_WORDS]
        spots += [(at, at + 1) for at, pair in enumerate(pairwise(folded)) if is_pair(*pair)]
        first_spots = {"".join(folded[at] for at in spot): spot for spot in reversed(spots)}
        hashes = np.array(hashes_of(first_spots), np.uint32)
        starts = np.array([segment.keys.searchsorted(hashes) for segment in self._segments])
        ends = np.array([segment.keys.searchsorted(hashes, "right") for segment in self._segments])
        holders = (ends - starts).sum(axis=0)
        scarcities = 1 - np.log(holders.clip(min=1)) / math.log(len(self) + 1)
        keys = list(map(Key, first_spots.values(), scarcities.tolist()))
        worth: defaultdict[int, float] = defaultdict(float)
        for row, at in np.argwhere((ends > starts) & (holders <= _MOST_HOLDERS)).tolist():
            for version in self._segments[row].versions[starts[row, at] : ends[row, at]].tolist():
                worth[version] += keys[at].scarcity ** 2 * len(keys[at].spot)
        likeliest = sorted(worth, key=lambda version: (-worth[version], version))
        likeliest[2 * MOST_DOCUMENTS :] = (
            version
            for version in likeliest[2 * MOST_DOCUMENTS : 4 * MOST_OF_A_PARTY]
            if LEAD in self._cards[version].places_of(hashes)
        )
        weigher = Weigher(words, keys)
        found = (weigher.weigh(version, self._cards[version], hashes) for version in likeliest)
        return [match for match in found if match and any(match.weight(run) >= NAMED for run in match.runs())]
