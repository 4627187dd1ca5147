"""What can be read from a text without a model: its terms, its names, and what it is about."""

import re
from functools import cached_property, lru_cache

from leafscar.corpus.text.words import CJK, FUNCTION_WORDS, is_ordinary, rarity, stem, terms_of, words_of

__all__ = ["FUNCTION_WORDS", "Name", "Reading", "names_in", "rarity", "read", "stem", "terms_of", "words_of"]

Name = tuple[str, ...]
"""The folded words of a proper name or a code."""

# A code such as INC-2041, a word, or a mark that ends a name.
_PIECE = re.compile(rf"[A-Z]+[-/]?\d[\w/-]*|[^\W_{CJK}]+(?:\.(?<=\b[A-Z]\.))?|[^\s'’&-]|\n")
_JOINERS = frozenset(("of", "the", "de", "la", "le", "du", "del", "da", "van", "von", "der", "al", "for"))
_QUALIFIER = re.compile(r"\s*\(.*\)$")
_SENTENCE_END = re.compile(r"(?<=[a-z0-9)\"”][.!?])\s+|(?<=[\n。])")
_LONGEST_NAME = 80  # Characters. Beyond this, capitals are emphasis.


class Reading:
    """The terms, names and subject of a passage or a question."""

    def __init__(self, text: str, title: str = "") -> None:
        self._title, self._text = title, text
        words = words_of(f"{title}\n{text}")
        self._line = _line(words)
        self.terms = frozenset(map(stem, set(words)))
        self.subject = words_of(_QUALIFIER.sub("", title[:200])) or next(iter(names_in(text[:300])), ())
        """The title or, without one, the first name."""

    @cached_property
    def names(self) -> dict[Name, str]:
        """Each name as it was written. In text with no capitals, the rare words stand in."""
        names = names_in(f"{self._title}\n{self._text}")
        return names or {
            (word,): word for word in self._line.split() if 3 < len(word) < 40 and rarity(word) == 1
        }

    def mentions(self, name: Name) -> bool:
        return bool(name) and stem(name[-1]) in self.terms and _line(name) in self._line

    def sentences(self) -> list[str]:
        return _SENTENCE_END.split(self._text)


# Each turn reads the same passages again.
read = lru_cache(maxsize=2048)(Reading)


def _line(words: Name) -> str:
    return f" {' '.join(words)} "


def names_in(text: str) -> dict[Name, str]:
    """Runs of capitalised words, such as "Bank of Tokyo", and codes."""
    names: dict[Name, str] = {}
    run: list[str] = []
    before = "."
    for piece in [*_PIECE.findall(text), "."]:
        capitalised = piece[0].isupper() and (run or piece.lower() not in FUNCTION_WORDS)
        if capitalised or (run and piece in _JOINERS):
            run.append(piece)
            continue
        while run and run[-1] in _JOINERS:
            run.pop()
        written = " ".join(run)
        merely_first = len(run) == 1 and before in ".!?:\n*#|" and is_ordinary(written)
        if run and not merely_first and len(written) <= _LONGEST_NAME:
            names.setdefault(words_of(written), written)
        run, before = [], piece
    return names
