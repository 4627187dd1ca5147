"""What can be read from a text without a model: its terms, its names, and what it is about."""

import math
import re
from functools import cached_property, lru_cache

from leafscar.corpus.folding import fold
from leafscar.harness import tokens

Name = tuple[str, ...]
"""The folded words of a proper name or a code."""

FUNCTION_WORDS = frozenset(
    """a about after also an and any are as at be been before being between both but by can could did do does
    during each for from had has have he her him his how however if in into is it its many may more most much
    no not of on one or other our over s shall she should since so some such than that the their them then
    there these they this those to under until upon was we were what when where whether which while who whom
    whose why will with within would you your""".split()  # noqa: SIM905
)
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")
# A code such as INC-2041, a word, or a mark that ends a name.
_PIECE = re.compile(rf"[A-Z]+[-/]?\d[\w/-]*|[^\W_{_CJK}]+(?:\.(?<=\b[A-Z]\.))?|[^\s'’&-]|\n")
_JOINERS = frozenset(("of", "the", "de", "la", "le", "du", "del", "da", "van", "von", "der", "al", "for"))
_QUALIFIER = re.compile(r"\s*\(.*\)$")
_SENTENCE_END = re.compile(r"(?<=[a-z0-9)\"”][.!?])\s+|(?<=[\n。])")
_COMMONEST, _UNLISTED = 300, tokens.FIRST_CONTROL  # Tokens below the first are single bytes.
_STEM = 6
_LONGEST_NAME = 80  # Characters. Beyond this, capitals are emphasis.


class Reading:
    """A passage or a question, taken apart."""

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


def words_of(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(fold(text)))


def terms_of(text: str) -> frozenset[str]:
    return frozenset(map(stem, words_of(text)))


def _line(words: Name) -> str:
    return f" {' '.join(words)} "


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """Crude, but it serves any language with endings: "directed" and "director" agree."""
    return word.removesuffix("s")[:_STEM] if len(word) > 3 else word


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
        merely_first = len(run) == 1 and before in ".!?:\n*#|" and _is_ordinary(written)
        if run and not merely_first and len(written) <= _LONGEST_NAME:
            names.setdefault(words_of(written), written)
        run, before = [], piece
    return names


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
def _is_ordinary(word: str) -> bool:
    """It is more often written without a capital."""
    return _frequency_rank(word.lower()) < _frequency_rank(word)


def _frequency_rank(word: str) -> int:
    """The tools give no corpus statistics, but a BPE vocabulary is a frequency list.

    The commoner a word, the lower its token, and a rare word has no token of its own.
    """
    ids = tokens.encode(f" {word}")
    return ids[0] if len(ids) == 1 else _UNLISTED
