"""Amounts, dates, spaced numbers and umlauts in one form, so that each matches however it is written or typed."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import product
from typing import NamedTuple

from leafscar.corpus.text.folding import Table, fold
from leafscar.record.figures.dates import MONTH_NUMBERS

_SCALES = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "bn": 9, "billion": 9}
_NATIONAL_DIGITS = 9  # Of a telephone number, with neither its country's code nor a leading 0.

_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<year>[12]\d{3})(?!\d)"
_WORD = r"(?P<month>[^\W\d_]{3,10})\.?"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"(?<!\d){_YEAR}[-/.年](?P<month>\d\d?)[-/.月]{_DAY}(?!\d)",
        rf"(?<![\d.]){_DAY}[-/.](?P<either>\d\d?)[-/.]{_YEAR}",
        rf"(?<!\d){_DAY}\.?(?:\s(?:day of|of|de)\b)?[\s-]?{_WORD}(?:,|\sde)?[\s-]?{_YEAR}",
        rf"\b{_WORD}\s(?:{_DAY}(?:,\s?|\s))?{_YEAR}",
    )
]
_FOUR_DIGITS, _LONGEST_DATE, _AFTER_A_YEAR = re.compile(r"[12]\d{3,}"), 32, 10
_AMOUNT = re.compile(
    rf"""(?=\d) (?<![\d.,]) (?P<whole> \d{{1,3}} (?P<mark>[,.'’\ ]) \d{{3}} (?:(?P=mark)\d{{3}}){{0,5}}
                              | \d\d?(?:,\d\d){{1,4}},\d{{3}} | \d{{1,20}} ) (?!\d)
        (?: [.,] (?P<fraction>\d{{1,8}}) (?!\d) )? (?![.,]\d) (?: \ ? (?P<scale>{"|".join(_SCALES)}) \b )?""",
    re.VERBOSE,
)
_ACCOUNT = re.compile(r"\b[a-z]{2}\d\d(?:[ -]?[a-z\d]{4}){2,7}?(?:[ -]?\d{1,4}){1,7}\b")
_ACCOUNTS_START = re.compile(r"\d\d(?<=\b[a-z]{2}\d\d)")  # It is far quicker to find.
_SPACED = re.compile(r"\d(?<![\d,.]\d)(?:(?:[ ./-]|\) ?| ?\((?:0\) ?)?)?\d){5,19}(?![\d,]\d|\d)")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_WITH_UMLAUT = re.compile(r"\b[^\W\d_]{0,40}?(?:[äöüøå]|[aou]e|aa)[^\W\d_]{0,40}\b")
_DIGIT, _UMLAUT = re.compile(r"\d"), re.compile("[äöüøå]")


class Value(NamedTuple):
    start: int
    end: int
    terms: tuple[str, ...]
    """Several where it can be read in several ways, as 03/11/2024 can."""
    broader: tuple[str, ...] = ()
    """What else finds it: a date's month."""


def _plain_character(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    return (
        " "
        if character.isspace()
        else {"٬": ",", "٫": ".", "‑": "-", "–": "-"}.get(character, character.lower()[0])
    )


_PLAIN = Table(_plain_character)


def values_in(text: str, *, typed: bool = False) -> Iterator[Value]:
    """The values of a text whose accents are composed. Only if it was `typed` does `oe` count as an umlaut."""
    plain = text.translate(_PLAIN)
    if _DIGIT.search(plain):
        yield from _dates(plain)
        yield from map(_amount, _AMOUNT.finditer(plain))
        yield from map(_spaced, _SPACED.finditer(plain))
        for account in _ACCOUNT.finditer(plain) if _ACCOUNTS_START.search(plain) else ():
            yield Value(*account.span(), (re.sub("[ -]", "", account[0]),))
    if typed or _UMLAUT.search(plain):
        for word in _WITH_UMLAUT.finditer(plain):
            yield Value(*word.span(), (fold(spelt_out(word[0])),))


def spelt_out(text: str) -> str:
    """In lower case, and with each umlaut as a keyboard without it gives it."""
    return text.lower().translate(_UMLAUTS)


def other_forms(text: str) -> list[str]:
    """The terms of a text's values that are not already among its words."""
    return [
        term
        for value in values_in(text)
        for term in dict.fromkeys((*value.terms, *value.broader))
        if term != text[value.start : value.end].lower() or "-" in term
    ]


def _dates(plain: str) -> Iterator[Value]:
    ends = set()
    for found in (
        found
        for pattern, near in product(_DATES, _near_years(plain))
        for found in pattern.finditer(plain, *near)
    ):
        parts, days = found.groupdict(), []
        day, month = int(parts["day"] or 1), parts.get("month") or parts["either"]
        number = int(month) if month.isdigit() else MONTH_NUMBERS.get(month, 0)
        for order in [(number, day), *[(day, number)] * ("either" in parts)]:
            with suppress(ValueError):
                days.append(date(int(parts["year"]), *order).isoformat())
        months = tuple(each[:7] for each in days)
        if days and found.end() not in ends:
            ends.add(found.end())
            yield Value(*found.span(), tuple(days), months) if parts["day"] else Value(*found.span(), months)


def _near_years(plain: str) -> list[list[int]]:
    """The spans that could hold a date. Trying each pattern everywhere would be a tenth of an ingest's work."""
    spans: list[list[int]] = []
    for year in _FOUR_DIGITS.finditer(plain):
        if not spans or spans[-1][1] < year.start() - _LONGEST_DATE:
            spans.append([max(year.start() - _LONGEST_DATE, 0), 0])
        spans[-1][1] = year.end() + _AFTER_A_YEAR
    return spans


def _amount(found: re.Match[str]) -> Value:
    """1.234 may be either of two amounts. A space may divide a number's digits, or two numbers."""
    whole, fraction = found["whole"], found["fraction"]
    if found[0].isdigit():  # The commonest by far.
        return Value(*found.span(), (whole,))
    readings = [f"{re.sub(r'[^0-9]', '', whole)}.{fraction or 0}"]
    if whole.count(".") == 1 and not fraction:
        readings = [whole, *readings * (whole[0] != "0")]
    elif whole[0] == "0" and len(whole) > 1:  # A code.
        return Value(*found.span(), (whole.replace(" ", ""),))
    scale = _SCALES.get(found["scale"], 0)
    return Value(*found.span(), tuple(f"{Decimal(each).scaleb(scale).normalize():f}" for each in readings))


def _spaced(found: re.Match[str]) -> Value:
    digits = re.sub(r"\(0\)|[^0-9]", "", found[0])
    is_telephone = len(digits) > _NATIONAL_DIGITS and (
        digits[0] == "0" or found.string.endswith("+", 0, found.start())
    )
    return Value(*found.span(), (digits, *[f"+{digits[-_NATIONAL_DIGITS:]}"] * is_telephone))
