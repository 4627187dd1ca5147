"""Metadata as sortable strings, so that a filter means the same in Postgres and in OpenSearch.

A facet is the field, a separator, a letter for the value's type, and the value, written so that byte
order is the value's order. Equality is then a term, and any comparison is a range of terms.

The letters are `s`, `n`, `d` and `b`. A string that spells a number also has a facet with `m`, so that
it equals only itself and yet compares as a number.
"""

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256

from google.protobuf.struct_pb2 import Struct, Value

_SEPARATOR = "\x1f"
_LONGEST = 200  # Characters. Both engines limit the size of an indexed term.
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?")
_NUMERAL = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?")


def facets_of(metadata: Struct) -> list[str]:
    """A facet for each value, and one that says that its field has values of its type."""
    found = set()
    for field, value in _leaves(Value(struct_value=metadata), ""):
        found |= {type_facet(field, value), facet(field, value)}
        if (number := as_number(value.string_value)) is not None:
            found |= {field_facet(field) + "M", numeral_facet(field, number)}
    return sorted(found)


def field_facet(field: str) -> str:
    return _short(field) + _SEPARATOR


def type_facet(field: str, value: Value) -> str:
    prefix = field_facet(field)
    return prefix + facet(field, value)[len(prefix) :][:1].upper()


def facet(field: str, value: Value) -> str:
    match value.WhichOneof("kind"):
        case "number_value":
            written = "n" + _sortable(value.number_value)
        case "bool_value":
            written = f"b{value.bool_value:d}"
        case "string_value":
            moment = as_date(value.string_value)
            written = (
                f"d{moment.isoformat(timespec='microseconds')}"
                if moment
                else "s" + _short(value.string_value)
            )
        case _:
            written = ""
    return field_facet(field) + written


def numeral_facet(field: str, number: float) -> str:
    return f"{field_facet(field)}m{_sortable(number)}"


def as_number(text: str) -> float | None:
    return float(text) if _NUMERAL.fullmatch(text) else None


def as_date(text: str) -> datetime | None:
    """An ISO 8601 date or time, in UTC, which is also what one with no zone is taken to be in."""
    try:
        moment = datetime.fromisoformat(text) if _DATE.fullmatch(text) else None
        return moment.astimezone(UTC).replace(tzinfo=None) if moment and moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def _leaves(value: Value, field: str) -> Iterator[tuple[str, Value]]:
    if value.HasField("struct_value"):
        for name, child in value.struct_value.fields.items():
            yield from _leaves(child, f"{field}.{name}" if field else name)
    elif value.HasField("list_value"):
        for child in value.list_value.values or [Value()]:
            yield from _leaves(child, field)
    else:
        yield field, value


def _sortable(number: float) -> str:
    [bits] = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # Adding 0.0 turns -0.0 into 0.0.
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def _short(text: str) -> str:
    if len(text) > _LONGEST:
        text = text[:_LONGEST] + sha256(text.encode()).hexdigest()
    return text.replace("\0", "\ufffd").replace(_SEPARATOR, "\ufffd")
