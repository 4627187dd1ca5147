"""What a document is known by."""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafscar.corpus.text.folding import fold
from leafscar.corpus.text.periods import Period
from leafscar.corpus.text.words import FUNCTION_WORDS, name_words

Keys = NDArray[np.uint32]

OPENING_CHARACTERS = 2000

_HEAD_CHARACTERS = 200  # Where a document says what it is.
WORD = re.compile(r"[^\W\d_]+|\d+")
_DEEPEST_FOLDERS = 8


# Where a card has a key: in its opening, there with a capital, in the first line or two, in the title or file
# name, at the start of the file's name or of a folder's.
_PLACES = OPENING, CAPITALISED, HEAD, TITLE, LEAD = range(1, 6)


class Card(NamedTuple):
    """Each key is the hash of a word, or of two that stand together, so that "Full Story" is "FullStory"."""

    keys: Keys
    """Sorted."""
    places: NDArray[np.uint8]
    period: Period

    @classmethod
    def of(cls, document_id: str, title: str, opening: str) -> "Card":
        opening = " ".join(opening[:OPENING_CHARACTERS].split())
        words = WORD.findall(opening)
        capitalised = ["-" if word.islower() else word for word in words]
        head = capitalised[: len(WORD.findall(opening[:_HEAD_CHARACTERS]))]
        titled = [*name_words(document_id), "-", *name_words(title)]
        found: dict[int, int] = {}
        for place, each in zip(_PLACES, (words, capitalised, head, titled), strict=False):
            found |= dict.fromkeys(hashes_of(_keys(each)), place)
        found |= dict.fromkeys(hashes_of(_leads(document_id, _keys([*capitalised, "-", *titled]))), LEAD)
        keys = sorted(found)
        places = np.array([found[key] for key in keys], np.uint8)
        return cls(np.array(keys, np.uint32), places, Period.of_document(document_id, title, opening))

    def places_of(self, keys: Keys) -> list[int]:
        """The place of each key in this card, or 0 for a key that the card lacks."""
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return (
            list((self.places[at] * (self.keys[at] == keys)).tolist()) if len(self.keys) else [0] * len(keys)
        )


def _keys(words: Sequence[str]) -> set[str]:
    """A dash stands where two words are not neighbours."""
    folded = fold(" ".join(words)).split()
    pairs = {a + b for a, b in pairwise(folded) if "-" not in (a, b) and is_pair(a, b)}
    return (set(folded) - FUNCTION_WORDS - {"-"}) | pairs


def _leads(document_id: str, keys: Collection[str]) -> Iterator[str]:
    """The name that a file or a folder starts with. `MGMRESORTS` also gives `mgm`, if that is among the keys."""
    for part in document_id.split("/")[-_DEEPEST_FOLDERS:]:
        words = list(
            dropwhile(
                lambda word: word.isdigit() and len(word) > 1, name_words(part.rpartition(".")[0] or part)
            )
        )
        if name := fold("".join([*words[:1], *takewhile(str.isalpha, words[1:3])])):
            yield from (name, *(name[:end] for end in range(3, min(len(name), 40)) if name[:end] in keys))


def hashes_of(keys: Iterable[str]) -> list[int]:
    return [zlib.crc32(key.encode(errors="replace")) for key in keys]


def is_pair(first: str, second: str) -> bool:
    return first not in FUNCTION_WORDS and second not in FUNCTION_WORDS
