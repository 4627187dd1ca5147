"""Reads the times and durations that are typed on the command line, or refuses them."""

import re
from datetime import timedelta
from typing import Annotated

import typer

from leafscar.errors import InvalidArgument

Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this ISO 8601 date or time on; UTC by default.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Up to this time, or to the end of this date.")
]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION_PART = re.compile(r"([0-9]{1,5}(?:\.[0-9]{1,3})?)([smhd])")
_DURATION = re.compile(f"(?:{_DURATION_PART.pattern}){{1,4}}")


def parse_duration(text: str) -> timedelta:
    """One or more of a number and its unit, as in 90s, 15m, 1h30m or 7d."""
    if _DURATION.fullmatch(text):
        parts = (timedelta(**{_UNITS[unit]: float(number)}) for number, unit in _DURATION_PART.findall(text))
        if duration := sum(parts, timedelta()):
            return duration
    raise InvalidArgument(f"{text[:40]!r} is not a length of time such as 90s, 15m, 1h30m or 7d.")
