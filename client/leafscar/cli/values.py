"""Reads the values, filters and times that are typed on the command line, or refuses them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.errors import InvalidArgument
from leafscar.v1.common_pb2 import Filter

if TYPE_CHECKING:
    from leafscar.client.values import Scalar

Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this ISO 8601 date or time on; UTC by default.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Up to this time, or to the end of this date.")
]

_COMPARISON = re.compile(r"\s*([^<>=!~\s][^<>=!~]*?)\s*(<=|>=|\^=|==?|<|>)\s*([^<>=\s].*?)\s*", re.DOTALL)
_MEMBERSHIP = re.compile(r"\s*(\S.*?)\s+in\s+(?:\[(.*)\]|(\S.*?))\s*", re.DOTALL)
_ITEM = re.compile(r'("(?:[^"\\]|\\.)*")\s*(?:,|$)|([^,\s][^,]*)', re.DOTALL)
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
# `fromisoformat` alone takes a week for its Monday, and the zone in 2026-03-01+02:00 for a time of day.
_TIME = re.compile(r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d)(?P<clock>[Tt _]\d.*)?")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION_PART = re.compile(r"([0-9]{1,5}(?:\.[0-9]{1,3})?)([smhd])")
_DURATION = re.compile(f"(?:{_DURATION_PART.pattern}){{1,4}}")


def parse_value(text: str) -> "Scalar":
    """A number or a boolean where that loses nothing, and else text. Quotes force text, as in `"2020"`."""
    from leafscar.client.values import number_or_text

    if text in ("true", "false"):
        return text == "true"
    return _unquoted(text) if text.startswith('"') else number_or_text(text)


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


def parse_filter(text: str) -> Filter:
    from leafscar.client.filters import ID_FIELD, condition

    if match := _COMPARISON.fullmatch(text):
        field, operator, operand = match.groups()
        operator = operator.replace("==", "=")
        if field == ID_FIELD or operator == "^=":
            return condition(field, operator, _unquoted(operand))
        if operator == "=":
            return condition(field, operator, parse_value(operand))
        bound = Decimal(operand) if _NUMERAL.fullmatch(operand) else parse_value(operand)
        return condition(field, operator, bound)
    if (match := _MEMBERSHIP.fullmatch(text)) and (items := _ITEM.findall(match[2] or match[3] or "")):
        parse = _unquoted if match[1] == ID_FIELD else parse_value
        return condition(match[1], "in", [parse(quoted or bare.strip()) for quoted, bare in items])
    raise InvalidArgument(
        f"Cannot read the filter {text!r}. Write FIELD, one of = < <= > >= ^= in, and a value."
    )


def parse_time(text: str, *, end: bool = False) -> datetime:
    """A bare date is its whole day, so as the `end` of a period it is the midnight that follows."""
    with suppress(ValueError, OverflowError):
        if match := _TIME.fullmatch(text):
            moment = datetime.fromisoformat(text)
            if end and not match["clock"]:
                moment += min(timedelta(days=1), datetime.max - moment)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise InvalidArgument(f"{text!r} is not a time such as 2026-03-01 or 2026-03-01T09:30Z.")


def parse_duration(text: str) -> timedelta:
    """One or more of a number and its unit, as in 90s, 15m, 1h30m or 7d."""
    if _DURATION.fullmatch(text):
        parts = (timedelta(**{_UNITS[unit]: float(number)}) for number, unit in _DURATION_PART.findall(text))
        if duration := sum(parts, timedelta()):
            return duration
    raise InvalidArgument(f"{text[:40]!r} is not a length of time such as 90s, 15m, 1h30m or 7d.")


def _unquoted(text: str) -> str:
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return text
