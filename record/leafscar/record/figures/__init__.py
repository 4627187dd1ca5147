"""Finds the amounts, dates and numbers of an answer that its sources lack, however each is spelt.

These rules are part of the format: a change needs a new version of the checks.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from leafscar.record.figures import amounts, dates
from leafscar.record.figures.amounts import Amount

# A citation's mark, a chunk's id, a run's name, a link, and how an answer numbers its own parts.
_NO_FIGURE = re.compile(
    r"\[\^?\d\d?(?:[,;-] ?\d\d?){0,20}\]|\b\d{1,10}_\d{1,10}\b|\bruns/[a-z2-7]{20}|\bhttps?://[^\s)\]]+"
    r"|【[^】]{0,60}】|\b(?:step|passage|source|point) \d\d?\b(?![.,]\d)|\d\ufe0f?\u20e3"
    r"|(?:^|(?<=\n))[ #>]{0,8}\(?\d\d?[.)](?= )"
    r"|\b(?:two|three|four|five) (?:key |main )?(?:points|things|passages|reasons)\b"
)
_EMPHASIS = re.compile(r"[*`~]+|(?<!\w)_+|_+(?!\w)")
_PUNCTUATION = {"٬": ",", "٫": ".", "‑": "-", "–": "-", "’": "'", "％": "%", "＄": "$", "￥": "¥", "，": ","}


class Figures(NamedTuple):
    total: int
    unsupported: list[str]
    """As the answer has them, less Markdown's emphasis, each once."""


class _Figure(NamedTuple):
    start: int
    end: int
    readings: Iterable[Amount | dates.Date]


def check(answer: str, sources: Iterable[str]) -> Figures:
    known = {reading for source in set(sources) for reading in _readings_in(source)}
    answer, figures = _EMPHASIS.sub("", answer), dict[str, bool]()
    for start, end, readings in sorted(_figures_in(answer), key=lambda figure: figure.start):
        figures.setdefault(answer[start:end], not known.isdisjoint(readings))
    return Figures(len(figures), [typed for typed, is_found in figures.items() if not is_found])


def _figures_in(answer: str) -> Iterator[_Figure]:
    plain = _NO_FIGURE.sub(lambda found: "|" * len(found[0]), _plain(answer))
    days, rest = dates.take_from(plain, answer)
    yield from (_Figure(*each) for each in days)
    yield from (_Figure(*each) for each in amounts.stated_in(rest))


def _readings_in(source: str) -> Iterator[Amount | dates.Date]:
    """All that an answer may say of the source's figures: of a date, also just its month or its year."""
    source = _EMPHASIS.sub("", source)
    days, rest = dates.take_from(_plain(source), source)
    for year, month, day in (reading for _, _, readings in days for reading in readings):
        yield from (dates.Date(year, month, day), dates.Date(year, month, 0), dates.Date(0, month, day))
        yield from (Amount(str(part), "") for part in (year, day) if part)
    yield from amounts.supported_by(rest)


def _plain(text: str) -> str:
    """In lower case and with ASCII digits. Each character keeps its place."""
    return "".join(map(_plain_character, text))


@lru_cache(maxsize=1 << 12)
def _plain_character(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if character.isspace() and character != "\n":
        return " "
    return _PUNCTUATION.get(character, character.lower()[0])
