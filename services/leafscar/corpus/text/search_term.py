"""Matches a search term as a person means it: ignoring case and accents, and with punctuation as a space."""

import re
import unicodedata
from bisect import bisect

from leafscar.corpus.text.folding import Table, fold
from leafscar.errors import InvalidArgument

_UNSEEN = "\u00ad\u200b\u200c\u200d\ufeff"
_SPACES = re.compile("  +")
# Scripts that put no space round a name: Thai and its neighbours, Chinese, Japanese, and Korean with its particles.
_UNSPACED = "\u0e00-\u11ff\u1780-\u17ff\u2e80-\u9fff\U00020000-\U0003ffff"
_IN_A_WORD = f"[^ {_UNSPACED}]"
_AROUND = 60


def _plain_character(character: str) -> str:
    if character in _UNSEEN:
        return ""
    # A vowel sign, as in Hindi, is not a letter to `isalnum`, but does not end a word.
    return "".join(c if c.isalnum() or unicodedata.category(c)[0] == "M" else " " for c in fold(character))


_PLAIN = Table(_plain_character)


def plain(text: str) -> str:
    return _SPACES.sub(" ", text.translate(_PLAIN))


class SearchTerm:
    """A search term that matches whole words or, with `partial`, any part of a word."""

    def __init__(self, text: str, *, partial: bool = False) -> None:
        self.text = plain(text).strip()
        if len(self.text.encode()) < 3:
            raise InvalidArgument("Give at least three letters or digits to look for.", field="text")
        pattern = re.escape(self.text)
        if not partial and re.match(_IN_A_WORD, self.text[0]):
            pattern = f"(?<!{_IN_A_WORD}){pattern}"
        if not partial and re.match(_IN_A_WORD, self.text[-1]):
            pattern = f"{pattern}(?!{_IN_A_WORD})"
        self._pattern = re.compile(pattern)

    def is_in(self, text: str) -> bool:
        return bool(self.excerpt(text))

    def excerpt(self, text: str) -> str | None:
        """The first match, with the words around it.

        Empty if the term occurs only inside a word, and None if it does not occur at all.
        """
        if (first := (spelled := plain(text)).find(self.text)) < 0:
            return None
        if not (found := self._pattern.search(spelled, first)):
            return ""
        start = bisect(range(len(text)), found.start(), key=lambda end: len(plain(text[: end + 1])))
        return " ".join(text[max(start - _AROUND, 0) : start + len(self.text) + _AROUND].split())
