"""Reads the metadata and durations that are typed on the command line, or refuses them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.errors import InvalidArgument
from leafscar.selectors import parse_value

if TYPE_CHECKING:
    from leafscar.client.values import Scalar

Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this ISO 8601 date or time on; UTC by default.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Up to this time, or to the end of this date.")
]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION_PART = re.compile(r"([0-9]{1,5}(?:\.[0-9]{1,3})?)([smhd])")
_DURATION = re.compile(f"(?:{_DURATION_PART.pattern}){{1,4}}")


def parse_metadata(pairs: Iterable[str]) -> dict[str, "Scalar | list[Scalar]"]:
    """A key that is given several values holds a list of them."""
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for pair in dict.fromkeys(pairs):
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InvalidArgument(f"--metadata takes KEY=VALUE, not {pair!r}.")
        texts[key].append(text)
    return {
        key: [*map(parse_value, given)] if len(given) > 1 else parse_value(given[0])
        for key, given in texts.items()
    }


def parse_duration(text: str) -> timedelta:
    """One or more of a number and its unit, as in 90s, 15m, 1h30m or 7d."""
    if _DURATION.fullmatch(text):
        parts = (timedelta(**{_UNITS[unit]: float(number)}) for number, unit in _DURATION_PART.findall(text))
        if duration := sum(parts, timedelta()):
            return duration
    raise InvalidArgument(f"{text[:40]!r} is not a length of time such as 90s, 15m, 1h30m or 7d.")
