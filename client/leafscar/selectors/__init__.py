"""Reads the labels, metadata, filters and times that people type, alike on the command line and in the console.

    matter=17, client="Smith, Jones"
    region in EU,UK, year>=2020

What is in double quotes is a JSON string. A comma starts another label or filter only where a name and an operator
follow it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING

from leafscar.errors import InvalidArgument
from leafscar.v1.common_pb2 import Filter

if TYPE_CHECKING:
    from leafscar.client.values import Scalar

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_NEXT_TERM = rf'\s*+(?:{_QUOTED}\s*+=|[^,"<>=\s]++\s++in\s|[^,"<>=]++[<>=])'
# A quotation mark counts where a name or a value starts, and not as in `size=3"`.
_QUOTED_OR_BREAK = re.compile(rf"(?:^|(?<=[\s,=<>\[])){_QUOTED}|(?P<comma>,)(?={_NEXT_TERM}|[,\s]*+\Z)")
_LABEL = re.compile(rf"({_QUOTED}|[^=]*+)\s*+=(.*)", re.DOTALL)
_PLAIN = re.compile(r'[^,="<>]+')
_COMPARISON = re.compile(r"\s*([^<>=!~\s][^<>=!~]*?)\s*(<=|>=|!=|\^=|==?|<|>)\s*([^<>=\s].*?)\s*", re.DOTALL)
_MEMBERSHIP = re.compile(r"\s*(\S.*?)\s+in\s+(?:\[(.*)\]|(\S.*?))\s*", re.DOTALL)
_ITEM = re.compile(r'("(?:[^"\\]|\\.)*")\s*(?:,|$)|([^,\s][^,]*)', re.DOTALL)
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
# `fromisoformat` alone takes a week for its Monday, and the zone in 2026-03-01+02:00 for a time of day.
_TIME = re.compile(r"\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d)(?P<clock>[Tt _]\d.*)?")


def parse_labels(texts: Iterable[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for term in _terms(texts):
        pair = _LABEL.fullmatch(term)
        key, value = (_label_part(part.strip()) for part in pair.groups()) if pair else ("", "")
        if not (key and value):
            raise InvalidArgument(f"A label is KEY=VALUE, as in matter=2024-017, and not {term!r}.")
        if labels.setdefault(key, value) != value:
            raise InvalidArgument(f"A run has one value for each label, and {key!r} is given two.")
    return labels


def written_label(label: tuple[str, str]) -> str:
    """Formats a label so that `parse_labels` reads it back."""
    return "=".join(part if _is_plain(part) else json.dumps(part, ensure_ascii=False) for part in label)


def parse_filters(texts: Iterable[str] | None) -> list[Filter]:
    return [_filter(term) for term in _terms(texts)]


def parse_value(text: str) -> "Scalar":
    """A number or a boolean where that loses nothing, and else text. Quotes force text, as in `"2020"`."""
    from leafscar.client.values import number_or_text

    if text in ("true", "false"):
        return text == "true"
    return _unquoted(text) if text.startswith('"') else number_or_text(text)


def parse_time(text: str, *, end: bool = False) -> datetime:
    """A bare date is its whole day, so as the `end` of a period it is the midnight that follows."""
    with suppress(ValueError, OverflowError):
        if match := _TIME.fullmatch(text):
            moment = datetime.fromisoformat(text)
            if end and not match["clock"]:
                moment += min(timedelta(days=1), datetime.max - moment)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise InvalidArgument(f"{text!r} is not a time such as 2026-03-01 or 2026-03-01T09:30Z.")


def _terms(texts: Iterable[str] | None) -> Iterator[str]:
    for text in texts or ():
        commas = [found.start() for found in _QUOTED_OR_BREAK.finditer(text) if found["comma"]]
        terms = [
            text[after + 1 : end].strip() for after, end in zip([-1, *commas], [*commas, None], strict=True)
        ]
        yield from [term for term in terms if term] or [text]


def _filter(text: str) -> Filter:
    from leafscar.client.filters import ID_FIELD, condition

    if match := _COMPARISON.fullmatch(text):
        field, operator, operand = match.groups()
        operator = operator.replace("==", "=")
        if field == ID_FIELD or operator == "^=":
            return condition(field, operator, _unquoted(operand))
        if operator in ("=", "!="):
            return condition(field, operator, parse_value(operand))
        bound = Decimal(operand) if _NUMERAL.fullmatch(operand) else parse_value(operand)
        return condition(field, operator, bound)
    if (match := _MEMBERSHIP.fullmatch(text)) and (items := _ITEM.findall(match[2] or match[3] or "")):
        parse = _unquoted if match[1] == ID_FIELD else parse_value
        return condition(match[1], "in", [parse(quoted or bare.strip()) for quoted, bare in items])
    raise InvalidArgument(
        f"Cannot read the filter {text!r}. Write FIELD, one of = != < <= > >= ^= in, and a value."
    )


def _is_plain(part: str) -> bool:
    return bool(_PLAIN.fullmatch(part)) and part.isprintable() and part == part.strip()


def _unquoted(text: str) -> str:
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text)).encode().decode()  # Half of a surrogate pair is no text.
    return text


def _label_part(text: str) -> str:
    """A quote that is left open would make a label that no run has, and so a hold on nothing."""
    if text.startswith('"') and _unquoted(text) == text:
        raise InvalidArgument(
            f"Cannot read {text!r}. What starts with a double quote must be one JSON string."
        )
    return _unquoted(text)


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
