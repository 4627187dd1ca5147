"""A number in an Excel cell, with all its digits and what its format adds to the meaning."""

import datetime
import re
from collections.abc import Callable
from functools import lru_cache, partial

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, from_excel

_PIECE = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^\]]*\]|[_*].|\[[^\]]*\]|([0#?](?:[eE][-+])?|(?i:general))|(.)'
)
_CONDITION, _SIGNS = re.compile(r"\[[<>=]"), frozenset("$€£¥₹")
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
    before, after, thousands = _units(style)
    if not before and not after:
        return _digits
    if thousands:  # As in `0.0,,"m"`. The unit is true only of the figure as it is scaled.
        return lambda value: f"{before}{_digits(value / 1000**thousands)}{after}"
    return lambda value: f"{before}{_digits(value)}{after}"


def _units(style: str) -> tuple[str, str, int]:
    """The currency or unit that stands before a positive number and after it, and how often 1,000 divides it."""
    sides, thousands = [""], 0
    for piece in _PIECE.finditer(style):
        quoted, escaped, currency, digit, bare = piece.groups("")
        if bare == ";":
            if _CONDITION.search(style):
                return "", "", 0  # Each range of values has a unit of its own.
            break
        if digit:
            sides[1:], thousands = [""], 0
        elif bare == ",":
            thousands += len(sides) > 1
        elif bare not in (".", "@"):
            sides[-1] += quoted + escaped + currency + bare
    if len(sides) == 1:
        return "", "", 0
    before, after = (side.strip(" ()+-\xa0") for side in sides)
    if after in _SIGNS and not before:
        return after, "", 0
    return before + " " * before[-1:].isalpha(), f" {after}".rstrip(), thousands if after else 0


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
