"""Python's values as the API holds them, with nothing lost: its only kind of number is a double."""

import re
import uuid
from collections.abc import Iterable, Mapping, MutableSequence, Set
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Integral
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from leafscar.errors import InvalidArgument
from leafscar.v1.common_pb2 import RATING_DOWN, RATING_UP, Quote, Rating

Scalar = str | float | bool
Corpora = str | Iterable[str]
Citations = Mapping[str, str] | Iterable[str | tuple[str, str]]

LARGEST_EXACT_INTEGER = 2**53
_PLAIN_NUMERAL = re.compile(r"(?!-0$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


def several(texts: str | Iterable[str]) -> list[str]:
    """A lone string is one item, and never its characters."""
    return [texts] if isinstance(texts, str) else list(texts)


def new_id() -> str:
    return uuid.uuid4().hex


def as_corpora(corpora: Corpora) -> list[str]:
    """A corpus's name has no comma, so "policies,contracts" is two."""
    names = [name.strip() for each in several(corpora) for name in each.split(",")]
    if not (names := [*dict.fromkeys(filter(None, names))]):
        raise InvalidArgument("Name a corpus.")
    return names


def as_rating(rating: str) -> Rating.ValueType:
    if rating not in ("up", "down"):
        raise InvalidArgument(f"A rating is 'up' or 'down', not {rating!r}.")
    return RATING_UP if rating == "up" else RATING_DOWN


def number_or_text(text: str) -> float | str:
    """A number, if it converts back to the same digits. So `1234.10`, `007` and `1e5` stay text."""
    if _PLAIN_NUMERAL.fullmatch(text):
        number = float(text)
        if abs(number) <= LARGEST_EXACT_INTEGER and Decimal(repr(number)) == Decimal(text):
            return number
    return text


def scalar(value: object) -> Scalar:
    """Converts a value the same way for metadata and for filters, so that a filter matches the value as ingested."""
    match value:
        case str() | bool() | float():
            return value
        case Integral():
            return int(value) if abs(int(value)) <= LARGEST_EXACT_INTEGER else str(value)
        case Decimal():
            return number_or_text(str(value))
        case date():
            return value.isoformat()
    raise InvalidArgument(
        f"Metadata and filters take strings, dates, numbers and booleans, not {type(value).__name__}."
    )


def as_json(value: object) -> Any:
    """Nested values as a JSON parser would give them."""
    match value:
        case None:
            return None
        case Mapping():
            if not all(isinstance(key, str) for key in value):
                raise InvalidArgument("The keys of metadata must be strings.")
            return {key: as_json(item) for key, item in value.items()}
        case MutableSequence() | tuple():
            return [as_json(item) for item in value]
        case Set():  # In an order that every process agrees on, or each ingest would make a new version.
            return sorted(map(as_json, value), key=repr)
    return scalar(value)


def as_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if not all(isinstance(each, str) for pair in (labels or {}).items() for each in pair):
        raise InvalidArgument("A label's key and value are strings.")
    return dict(labels or {})


def as_time(moment: date | None) -> Timestamp | None:
    """A date stands for its end, in UTC."""
    if moment is None:
        return None
    if not isinstance(moment, date) or (isinstance(moment, datetime) and moment.tzinfo is None):
        raise InvalidArgument("`as_of` takes a date, or a datetime with a time zone.")
    stamp = Timestamp()
    stamp.FromDatetime(moment if isinstance(moment, datetime) else datetime.combine(moment, time.max, UTC))
    return stamp


def as_quotes(citations: Citations) -> list[Quote]:
    match citations:
        case str():
            citations = [citations]
        case tuple((str(chunk_id), str(quote))) if not re.fullmatch(
            r"\d+_\d+", quote
        ):  # One pair, not two ids.
            citations = {chunk_id: quote}
    given = citations.items() if isinstance(citations, Mapping) else citations
    pairs = ((each, "") if isinstance(each, str) else each for each in given)
    return [Quote(chunk_id=chunk_id, quote=quote) for chunk_id, quote in pairs]
