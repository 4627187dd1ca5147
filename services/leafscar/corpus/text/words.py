"""The words of a text, and how informative each is, with no model and no corpus statistics."""

import math
import re
from functools import lru_cache

from leafscar.corpus.text.folding import fold
from leafscar.harness import tokens

FUNCTION_WORDS = frozenset(
    """a about after also an and any are as at be been before being between both but by can could did do does
    during each for from had has have he her him his how however if in into is it its many may more most much
    no not of on one or other our over s shall she should since so some such than that the their them then
    there these they this those to under until upon was we were what when where whether which while who whom
    whose why will with within would you your""".split()  # noqa: SIM905
)
CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{CJK}]|[^\W_{CJK}]+")
_NAME_WORD = re.compile(r"[^\W\d_]+|\d+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_COMMONEST, _UNLISTED = 300, tokens.FIRST_CONTROL  # Tokens below the first are single bytes.
_STEM = 6


def words_of(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(fold(text)))


def terms_of(text: str) -> frozenset[str]:
    return frozenset(map(stem, words_of(text)))


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """Crude, but it serves any language with endings: "directed" and "director" agree."""
    return word.removesuffix("s")[:_STEM] if len(word) > 3 else word


@lru_cache(maxsize=1 << 16)
def rarity(word: str) -> float:
    """From 0 for a function word to 1 for a rare one."""
    if word in FUNCTION_WORDS:
        return 0.0
    if word.isdigit():
        return min(len(word), 5) * 0.15
    rank = min(_frequency_rank(word), _frequency_rank(word.capitalize()))
    if rank == _UNLISTED:
        return 1.0
    return max(0.1, 0.85 * math.log(rank / _COMMONEST) / math.log(_UNLISTED / _COMMONEST))


@lru_cache(maxsize=1 << 16)
def is_ordinary(word: str) -> bool:
    """Whether the word is more often written in lower case."""
    return _frequency_rank(word.lower()) < _frequency_rank(word)


def _frequency_rank(word: str) -> int:
    """The tools give no corpus statistics, but a BPE vocabulary is a frequency list.

    The commoner a word, the lower its token, and a rare word has no token of its own.
    """
    ids = tokens.encode(f" {word}")
    return ids[0] if len(ids) == 1 else _UNLISTED


@lru_cache(maxsize=1 << 12)  # Scoring asks it of each result's document.
def name_words(name: str) -> tuple[str, ...]:
    """The words of a file's name or a title, however they were joined: AcmeCorp_lease-2024.pdf has five."""
    return tuple(_NAME_WORD.findall(_HUMP.sub(" ", name)))
