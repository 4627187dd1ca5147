"""How strongly each word of a question names one document."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafscar.corpus.text import periods
from leafscar.corpus.text.cards import CAPITALISED, LEAD, TITLE, WORD, Card
from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.periods import Period
from leafscar.corpus.text.words import is_ordinary, rarity

NAMED = 0.75
"""The weight of words that names a document. One rare word that no other document has weighs 1."""
_QUESTION_WORDS = 100


class Word(NamedTuple):
    folded: str
    start: int
    end: int
    capitalised: bool
    """Whether it has a capital, unless it is the question's first word."""
    is_period: bool
    is_owner: bool
    """It has a possessive ending."""

    @property
    def is_plain(self) -> bool:
        return self.start > 0 and not self.capitalised and self.folded.isalpha() and rarity(self.folded) < 1


class Key(NamedTuple):
    """One word of a question, or two adjacent words."""

    spot: tuple[int, ...]
    """The positions of those words in the question."""
    scarcity: float
    """1 if one document opens with it, and 0 if all do."""


@dataclass(frozen=True)
class Match:
    version: int
    weights: Sequence[float]
    """What each word of the question adds."""
    titled: Sequence[bool]
    named: Collection[int]
    """The words that read as a name: by their capital or rarity, or for being in the file's name or title."""
    period: Period
    is_the_party_s: bool
    """Its file, or its folder, is named for what the question names."""

    def runs(self) -> Iterator[range]:
        """The ranges of the question's words that the card has."""
        for held, group in groupby(
            range(len(self.weights)), lambda at: self.weights[at] > 0.1 or self.titled[at]
        ):
            if held and (places := list(group)):
                yield range(places[0], places[-1] + 1)

    def weight(self, places: Iterable[int]) -> float:
        return sum(self.weights[at] for at in places)


class Weigher:
    """Weighs one question against several cards."""

    def __init__(self, words: Sequence[Word], keys: Sequence[Key]) -> None:
        self._words, self._keys = words, keys
        self._names_a_period = any(word.is_period for word in words)
        self._named = {
            at for at, word in enumerate(words) if word.capitalised or rarity(word.folded) >= NAMED
        }
        writes_capitals = any(word.capitalised for word in words)  # Then a name would have had one.
        self._shares = [0.6 if writes_capitals and word.is_plain else 1 for word in words]

    def weigh(self, version: int, card: Card, hashes: NDArray[np.uint32]) -> Match | None:
        """None if the words that the card shares with the question weigh too little to name it."""
        weights, titled, named = [0.0] * len(self._words), [False] * len(self._words), set(self._named)
        is_the_party_s = False
        for key, place in zip(self._keys, card.places_of(hashes), strict=True):
            if place < CAPITALISED:
                continue
            if place >= TITLE:
                named.update(key.spot)
            if place == LEAD and self._is_a_name(key.spot):
                is_the_party_s = True
                for at in key.spot:
                    weights[at], titled[at] = 1, True
            in_title, in_pair = place > CAPITALISED, len(key.spot) > 1
            for at in key.spot:
                titled[at] |= in_title and (in_pair or key.scarcity > 0.5)
                weight = self._shares[at] * _weight(self._words[at], key.scarcity, in_title, in_pair)
                weights[at] = max(weights[at], weight)
        return (
            Match(version, weights, titled, named, card.period, is_the_party_s)
            if sum(weights) >= NAMED
            else None
        )

    def _is_a_name(self, spot: Sequence[int]) -> bool:
        """Whether these words are a whole name, however many documents have it: Costco, Best Buy, or Block's."""
        words = [self._words[at] for at in spot]
        if any(
            len(word.folded) > 2 and not is_ordinary(word.folded.capitalize()) and rarity(word.folded) > 0.5
            for word in words
        ):
            return not any(word.is_plain for word in words) or words[-1].is_owner
        around = [*self._words[max(spot[0] - 1, 0) : spot[0]], *self._words[spot[-1] + 1 : spot[-1] + 2]]
        stands_alone = not any(
            word.folded == "the" or (word.capitalised and not word.is_period) for word in around[:1]
        )
        return (
            stands_alone
            and all(word.capitalised or not word.start for word in words)
            and (words[-1].is_owner or self._names_a_period)
        )


@lru_cache(maxsize=256)  # Alike documents have the same words in the same places.
def _weight(word: Word, scarcity: float, in_title: bool, in_pair: bool) -> float:
    """A rare word is a name wherever it occurs, even in several documents, as a company's is in its filings. An
    ordinary word is a name only in a title or in a pair, and only if few other documents have it."""
    # `few` forgives a handful of holders, and `one` does not.
    few, one = 1 - (1 - scarcity) ** 2, scarcity**2
    if word.folded.isdigit():
        return 0.5 * few * in_title
    if in_title:
        rare = min(rarity(word.folded) * (1.75 if word.capitalised else 1.25), 1)
        ordinary = 0.5 * few if in_pair else 0.3 * one
    else:
        rare, ordinary = rarity(word.folded) ** 3, 0.4 * one * in_pair
    return max(rare * (few if rare >= NAMED else one), ordinary)


@lru_cache(maxsize=8)
def words_in(question: str) -> Sequence[Word]:
    dated = {at for start, end in periods.spans_in(question) for at in range(start, end)}
    return [
        Word(
            fold(word[0]),
            *word.span(),
            capitalised=word.start() > 0 and word[0] != word[0].lower(),
            is_period=word.start() in dated,
            is_owner=question.startswith(("'s", "’s"), word.end()),
        )
        for word in islice(WORD.finditer(question), _QUESTION_WORDS)
    ]
