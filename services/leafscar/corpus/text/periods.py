"""The years and quarters that a question names, and the documents that they choose."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_ORDINALS = "first", "second", "third", "fourth"
_YEAR = re.compile(
    r"(?:(?<![^\W_])(?:(?:fiscal|financial|calendar)(?: year)?|[FC]Y)[ '’_-]?"
    r"(?:(?P<short>\d\d)|(?P<marked>(?:19|20)\d\d))"
    r"|(?<![\d$€£.,])(?P<plain>(?:19[5-9]|20\d)\d))(?!\d|[.,]\d)",
    re.IGNORECASE,
)
_QUARTER = re.compile(rf"(?<![^\W\d_])(?:Q([1-4])(?!\d)|({'|'.join(_ORDINALS)}) quarter)", re.IGNORECASE)
_STAMP = re.compile(r"(?<!\d)((?:19|20)\d\d)[01]\d[0-3]\d(?!\d)")
_HEAD_CHARACTERS = 600
YEARS_COMPARED = 2
"""A report also gives the figures of this many years before its own."""


class Period(NamedTuple):
    """0 stands for a part that is not known."""

    year: int = 0
    quarter: int = 0

    @classmethod
    def of_document(cls, document_id: str, title: str, opening: str) -> "Period":
        """By its file's name, or else its folders, its title or its first lines."""
        folders, _, name = document_id.replace(".", " ").rpartition("/")
        for text in (name, folders, title, opening[:_HEAD_CHARACTERS]):
            if years := years_in(_STAMP.sub(r"\1", text)):
                return cls(max(years), max(_quarters(text), default=0))
        return cls()


def years_in(text: str) -> list[int]:
    return [int(each["marked"] or each["plain"] or f"20{each['short']}") for each in _YEAR.finditer(text)]


def spans_in(question: str) -> list[tuple[int, int]]:
    return [each.span() for pattern in (_YEAR, _QUARTER) for each in pattern.finditer(question)]


def _quarters(text: str) -> Iterator[int]:
    return (int(digit or _ORDINALS.index(word.lower()) + 1) for digit, word in _QUARTER.findall(text))


def chosen_by(question: str, periods: Mapping[int, Period]) -> Sequence[int]:
    """Of one party's documents, those for the question's periods. All of them where it names none, or none fits."""
    quarters, chosen = set(_quarters(question)), list[int]()
    for year in sorted(set(years_in(question)), reverse=True):
        if not any(0 <= periods[each].year - year <= YEARS_COMPARED for each in chosen):
            chosen += _for_year(year, quarters, periods)
    if not chosen and not years_in(question):
        chosen = [each for each, period in periods.items() if period.quarter in quarters]
    return (
        [*chosen, *(each for each, period in periods.items() if not period.year and each not in chosen)]
        if chosen
        else [*periods]
    )


def _for_year(year: int, quarters: set[int], periods: Mapping[int, Period]) -> list[int]:
    """That year's documents, or else those of the next that compares it. Without a quarter, a year means all of it."""
    for later in range(year, year + YEARS_COMPARED + 1):
        if of_year := [each for each, period in periods.items() if period.year == later]:
            wanted = quarters | ({0} if 4 in quarters else set()) or {0, 4}
            return [each for each in of_year if periods[each].quarter in wanted] or of_year
    return []


def others(question: str, periods: Sequence[Period]) -> tuple[int, ...]:
    """The documents' years, if the question names years and each document is known to be of another."""
    years = years_in(question)
    fits = (not each.year or 0 <= each.year - year <= YEARS_COMPARED for each in periods for year in years)
    return tuple(each.year for each in periods) if years and not any(fits) else ()
