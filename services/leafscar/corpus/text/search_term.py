"""Matches a search term as a person means it: ignoring case and accents, and with punctuation as a space."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Callable
from functools import cached_property

from leafscar.corpus.text.folding import Table, fold
from leafscar.corpus.text.values import spelt_out, values_in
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
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    # A vowel sign, as in Hindi, is not a letter to `isalnum`, but does not end a word.
    return "".join(c if c.isalnum() or unicodedata.category(c)[0] == "M" else " " for c in fold(character))


_PLAIN = Table(_plain_character)


def plain(text: str) -> str:
    return _SPACES.sub(" ", text.translate(_PLAIN))


def _spelt_out(text: str) -> str:
    return plain(spelt_out(text))


def _composed_and_spelt_out(text: str) -> str:
    return _spelt_out(unicodedata.normalize("NFC", text))


class SearchTerm:
    """A search term that matches whole words or, with `partial`, any part of a word.

    An umlaut also matches its two letters. A term that is an amount, a date or a number matches it in any form.
    """

    def __init__(self, text: str, *, partial: bool = False) -> None:
        text = unicodedata.normalize("NFC", text).strip()
        self.text = plain(text).strip()
        if len(self.text.encode()) < 3:
            raise InvalidArgument("Give at least three letters or digits to look for.", field="text")
        self._words, self._with_umlauts = (
            _Words(text, spell, partial=partial) for spell in (plain, _spelt_out)
        )
        self._may_have_umlauts = bool(re.search("[aou]e|aa", self._with_umlauts.text))
        whole = (each for each in values_in(text) if plain(text[each.start : each.end]).strip() == self.text)
        self._values = {term for each in whole for term in each.terms if not term.isalpha()}

    def is_in(self, text: str) -> bool:
        return bool(self.excerpt(text))

    @property
    def sieve(self) -> str:
        """An RE2 pattern for every text that might have the term: only plain ASCII is ruled out."""
        if self._values:
            return ""
        return "|".join(
            [r"[^\x00-\x7f]", *(f"(?i:{word})" for word in self._longest_words if word.isascii())]
        )

    def may_be_in(self, text: str) -> bool:
        """Quicker than `is_in`, and true of more. `text` may be JSON with no escaped letters."""
        spellings = (spell(text) for spell in (plain, _composed_and_spelt_out)[: 1 + self._may_have_umlauts])
        return bool(self._values) or any(word in each for each in spellings for word in self._longest_words)

    @cached_property
    def _longest_words(self) -> set[str]:
        return {max(each.text.split(), key=len) for each in (self._words, self._with_umlauts)}

    def excerpt(self, text: str) -> str | None:
        """The first match, with the words around it.

        Empty if the term occurs only inside a word, and None if it does not occur at all.
        """
        if found := self._words.excerpt(text):
            return found
        if self._may_have_umlauts and (
            other := self._with_umlauts.excerpt(unicodedata.normalize("NFC", text))
        ):
            return other
        for value in values_in(text) if self._values else ():
            if self._values.intersection(value.terms) and not text[value.start - 1 : value.start].isalpha():
                return _around(text, value.start, value.end)
        return found


class _Words:
    """A term in one spelling."""

    def __init__(self, text: str, spell: Callable[[str], str], *, partial: bool) -> None:
        self.text, self._spell = spell(text).strip(), spell
        pattern = re.escape(self.text)
        if not partial and re.match(_IN_A_WORD, self.text[0]):
            pattern = f"(?<!{_IN_A_WORD}){pattern}"
        if not partial and re.match(_IN_A_WORD, self.text[-1]):
            pattern = f"{pattern}(?!{_IN_A_WORD})"
        self._pattern = re.compile(pattern)

    def excerpt(self, text: str) -> str | None:
        if (first := (spelled := self._spell(text)).find(self.text)) < 0:
            return None
        if not (found := self._pattern.search(spelled, first)):
            return ""
        start = bisect(range(len(text)), found.start(), key=lambda end: len(self._spell(text[: end + 1])))
        return _around(text, start, start + len(self.text))


def _around(text: str, start: int, end: int) -> str:
    return " ".join(text[max(start - _AROUND, 0) : end + _AROUND].split())
