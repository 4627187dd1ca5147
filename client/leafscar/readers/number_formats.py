"""A number in an Excel cell, with all its digits and what its format adds to the meaning."""

import datetime
import re
from collections.abc import Callable
from functools import lru_cache, partial

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, from_excel

_CURRENCY = re.compile(r"\[\$([^-\]]+)|([$€£¥₹])(?!-)")
_CURRENCY_CODE = re.compile(r'" ?([A-Z]{3}) ?"')
_LITERAL = re.compile(r'"([^"]*)"|\\(.)')
_CODE = re.compile(r'(?:"[^"0]*"|\\[^0]|[-/( ])*0(?:0|"[^"0]*"|\\[^0]|[-/() ])*')  # Such as `"INV-"0000`.


@lru_cache(maxsize=4096)
def speller(style: str, *, from_1904: bool = False) -> Callable[[float], str]:
    """How to write a number in this format: as a date, a percentage, a code or an amount."""
    if is_date_format(style):
        return partial(
            _moment, CALENDAR_MAC_1904 if from_1904 else CALENDAR_WINDOWS_1900, is_timedelta_format(style)
        )
    if "%" in _LITERAL.sub("", style):
        return lambda value: f"{value * 100:.13g}%"
    if _CODE.fullmatch(style) and "00" in style:
        return partial(_code, _LITERAL.sub(r"\1\2", style))
    style = re.sub(r"[_*].", "", style)  # Padding as wide as a character, which is not shown.
    if currency := _CURRENCY.search(style):
        return lambda value: f"{currency[1] or currency[2]}{_digits(value)}"
    if code := _CURRENCY_CODE.search(style):
        return lambda value: f"{_digits(value)} {code[1]}"
    return _digits


def iso_moment(text: str) -> str:
    """`2025-03-01T00:00:00` as a date, since that is what it most often is."""
    return text[:19].replace("T", " ").removesuffix(" 00:00:00")


def _digits(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _code(pattern: str, value: float) -> str:
    """Each `0` takes a digit, and the first takes any that are over."""
    if value < 0 or value % 1:
        return _digits(value)
    places = pattern.count("0")
    digits = f"{int(value):0{places}d}"
    parts = iter([digits[: len(digits) - places + 1], *digits[len(digits) - places + 1 :]])
    return re.sub("0", lambda _: next(parts), pattern)


def _moment(epoch: datetime.datetime, is_duration: bool, value: float) -> str:
    try:
        moment = from_excel(value, epoch, timedelta=is_duration)
    except (OverflowError, ValueError):
        return _digits(value)
    return iso_moment(moment.isoformat()) if isinstance(moment, datetime.datetime) else str(moment)
