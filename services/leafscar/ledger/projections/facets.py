"""Metadata as sortable strings, so that a filter means the same in Postgres and in OpenSearch.

A facet is the field, a separator, a letter for the value's type, and the value, written so that byte
order is the value's order. Equality is then a term, and any comparison is a range of terms.

The letters are `s`, `n`, `d` and `b`. A string that spells a number also has a facet with `m`, so that
it equals only itself and yet compares as a number. Each mail address in a string has one with `a`. A moment
in a zone, in a field at the top, has one with `w` for its day as written.

A document's id has no field, and the letter `i`. It is kept in pieces, so that any prefix of it is a range.
"""

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256

from google.protobuf.struct_pb2 import Struct, Value

_SEPARATOR = "\x1f"
LONGEST = 200
"""How many characters of a string a facet spells out. Both engines limit the size of an indexed term."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?")
_IN_A_ZONE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.]{5,18}[+-](?!00:?00)[0-9]{2}:?[0-9]{2}")
_PLAIN_FIELD = re.compile(r"[ -~]{1,200}")
_NUMERAL = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?")
_ADDRESS = re.compile(r"(?<![\w.%+-])\w[\w.%+'-]{0,63}@[\w-]+(?:\.[\w-]+)+")
_DISPLAY_NAME = re.compile(r'"[^"]*"\s*<')  # It may spell an address that is not the sender's.


def document_facets(document_id: str, metadata: Struct) -> list[str]:
    """An id of under `LONGEST` characters has one facet, and metadata adds at least one more."""
    pieces = (_id_piece(document_id, start) for start in range(0, len(document_id) + 1, LONGEST))
    return sorted({*pieces, *facets_of(metadata)})


def facets_of(metadata: Struct) -> list[str]:
    """A facet for each value, and one that says that its field has values of its type."""
    found = set()
    for field, value in _leaves(Value(struct_value=metadata), ""):
        found |= {type_facet(field, value), facet(field, value)}
        if (number := as_number(value.string_value)) is not None:
            found |= {field_facet(field) + "M", numeral_facet(field, number)}
        found.update(address_facet(field, address) for address in addresses_in(value.string_value))
    for field, value in metadata.fields.items():
        if _PLAIN_FIELD.fullmatch(field) and _IN_A_ZONE.fullmatch(value.string_value):
            found.add(written_day_facet(field, value.string_value[: len("YYYY-MM-DD")]))
    return sorted(found)


def written_day_facet(field: str, day: str) -> str:
    return f"{field_facet(field)}w{day}"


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


def address_facet(field: str, address: str) -> str:
    return f"{field_facet(field)}a{_short(address.lower())}"


def id_facet(text: str) -> str:
    """The facet of this id's last piece. Any id with this prefix has a facet that starts with it."""
    return _id_piece(text, len(text) - len(text) % LONGEST)


def prefix_facets(field: str, prefix: str) -> list[str]:
    """What the facet of a string, a date or an address with this prefix starts with."""
    starts = [field_facet(field) + letter + _short(prefix) for letter in "sd"]
    return [*starts, address_facet(field, prefix)] if "@" in prefix else starts


def addresses_in(text: str) -> list[str]:
    return _ADDRESS.findall(_DISPLAY_NAME.sub("<", text)) if "@" in text else []


def as_number(text: str) -> float | None:
    return float(text) if _NUMERAL.fullmatch(text) else None


def as_date(text: str) -> datetime | None:
    """Parses an ISO 8601 date or time into UTC. A time with no zone is taken as UTC."""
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


def _id_piece(text: str, start: int) -> str:
    """A digest stands for all that comes before the piece."""
    before = sha256(text[:start].encode()).hexdigest() if start else ""
    return f"{_SEPARATOR}i{before}:{_short(text[start : start + LONGEST])}"


def _sortable(number: float) -> str:
    [bits] = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # Adding 0.0 turns -0.0 into 0.0.
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def _short(text: str) -> str:
    if len(text) > LONGEST:
        text = text[:LONGEST] + sha256(text.encode()).hexdigest()
    return text.replace("\0", "\ufffd").replace(_SEPARATOR, "\ufffd")
