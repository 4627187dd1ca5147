"""Terms by which an acronym finds the words that it stands for, and they find it."""

import re
from collections.abc import Iterator

from leafscar.corpus.text.words import FUNCTION_WORDS

_JOINERS = "of", "and", "for", "the", "to", "on", "in", "&"
_JOINER = f"(?:{'|'.join(_JOINERS)})"
# Each looks behind only after its first capital, which lets `re` skip from capital to capital.
_PHRASE = re.compile(rf"[A-Z](?<!\w.)[a-z]{{1,30}}(?:[\s-](?:{_JOINER}\s){{0,2}}[A-Z][a-z]{{1,30}}){{1,7}}\b")
_ACRONYM = re.compile(
    r"([A-Z](?<!\w.)(?<![A-Z]{2}\s.)[A-Z]{2,5})s?\b(?!\s[A-Z]{2})"
)  # Not in a passage of capitals.
_WORD = re.compile(r"[^\W\d_]+|[^\s-]")
_SPELT_OUT, _ABBREVIATED = "^", "="


def indexed(text: str) -> list[str]:
    phrases = (words for phrase in _PHRASE.findall(text) if len(words := _WORD.findall(phrase.lower())) >= 3)
    return [
        *(_SPELT_OUT + each for words in phrases for each in _initials(words)),
        *(_ABBREVIATED + each.lower() for each in _ACRONYM.findall(text)),
    ]


def sought(query: str) -> list[str]:
    """People type a phrase without its capitals, so any few words of a query may have an acronym."""
    return [
        *(_SPELT_OUT + each.lower() for each in _ACRONYM.findall(query)),
        *(_ABBREVIATED + each for each in sorted(spelt_out_in(query))),
    ]


def spelt_out_in(text: str) -> set[str]:
    return set(_initials(_WORD.findall(text.lower())))


def _initials(words: list[str]) -> Iterator[str]:
    """Of each run of three to five words, with the joining words and without: SOW, and DPA."""
    found = set()
    for start, first in enumerate(words[:-2]):
        if first in FUNCTION_WORDS or not first.isalpha():
            continue
        every, main = "", ""
        for word in words[start : start + 6]:
            if is_main := word.isalpha() and word not in FUNCTION_WORDS:
                main += word[0]
            elif word not in _JOINERS:
                break
            every += word[0]
            found |= {main, every} if is_main else set()
    yield from sorted(each for each in found if 3 <= len(each) <= 5)
