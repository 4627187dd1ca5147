"""The dates in a plain text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MONTHS = (  # In English, German, French and Spanish.
    "jan january januar janvier enero",
    "feb february februar février febrero",
    "mar march märz mars marzo",
    "apr april avril abril",
    "may mai mayo",
    "jun june juni juin junio",
    "jul july juli juillet julio",
    "aug august août agosto",
    "sep sept september septembre septiembre",
    "oct october oktober octobre octubre",
    "nov november novembre noviembre",
    "dec december dezember décembre diciembre",
)
MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split()}

_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<year>[12]\d{3})(?![.,]?\d)"
_MONTH = rf"(?P<month>{'|'.join(MONTH_NUMBERS)})\b"
_BEGINS, _OF = r"(?<!\d)(?<!\d[.,/])", r"\.?(?:\s{1,3}(?:day\s{1,3}of|of|de))?[\s-]{0,3}"
_PATTERNS = [  # The fuller forms come first.
    re.compile(pattern)
    for pattern in (
        rf"{_BEGINS}(?P<year>[12]\d{{3}})[-/.年](?P<month>\d\d?)[-/.月]{_DAY}(?!\d)日?",
        rf"{_BEGINS}{_DAY}[-/.](?P<either>\d\d?)[-/.]{_YEAR}",
        rf"{_BEGINS}{_DAY}/(?P<either>\d\d?)/(?P<year>\d\d)(?![\d/])",
        rf"{_BEGINS}{_DAY}{_OF}{_MONTH}\.?(?:,|\sde)?[\s-]{{0,3}}{_YEAR}",
        rf"\b{_MONTH}\.?\s{{1,3}}(?:the\s)?{_DAY}(?:\s?,\s{{0,3}}|\s{{1,3}}){_YEAR}",
        rf"\b{_MONTH}(?:[.,]|\s(?:of|de))?\s{{1,3}}{_YEAR}",
        rf"{_BEGINS}(?P<year>(?:19|20)\d\d)[-年](?P<month>0[1-9]|1[0-2])(?![\d-])",
        rf"{_BEGINS}{_DAY}{_OF}{_MONTH}",
        rf"\b{_MONTH}\.?\s{_DAY}(?![.,]?\d|\w)",
    )
]


class Date(NamedTuple):
    """0 stands for a part that is not given."""

    year: int
    month: int
    day: int


Found = tuple[int, int, list[Date]]
"""A date's start and end, and its readings: 03/11/2024 has two."""


def take_from(plain: str, original: str) -> tuple[list[Found], str]:
    """The dates, and the text with those blanked out."""
    dates = []

    def take(found: re.Match[str]) -> str:
        if not (readings := list(_readings(found, original))):
            return found[0]
        dates.append((*found.span(), readings))
        return "|" * len(found[0])

    for pattern in _PATTERNS:
        plain = pattern.sub(take, plain)
    return dates, plain


def _readings(found: re.Match[str], original: str) -> Iterator[Date]:
    parts = found.groupdict()
    written, year, day = (
        parts.get("month") or parts["either"],
        int(parts.get("year", 0)),
        int(parts.get("day", 0)),
    )
    if not year and written in ("may", "mar", "march") and original[found.start("month")].islower():
        return  # A verb, as in "clause 12 may be waived".
    if "either" in parts and year < 100:
        year += 2000 if year < 70 else 1900
    month = int(written) if written.isdigit() else MONTH_NUMBERS[written]
    for date in [Date(year, month, day), *([Date(year, day, month)] if "either" in parts else [])]:
        if 1 <= date.month <= 12 and date.day <= 31 and (date.day or "day" not in parts):
            yield date
