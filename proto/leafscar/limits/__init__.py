"""Enforces the limits that the protos declare beside their fields."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp

from leafscar.v1 import options_pb2
from leafscar.v1.options_pb2 import Limit

LARGEST_REQUEST = 20 << 20
_LARGEST_COMMAND, _SLACK = 4 << 20, 64 << 10


def excess(message: Message, path: str = "") -> str:
    """Says which field of a message first breaks its limit, and how. Empty if none does."""
    for field, value in message.ListFields():
        if cause := _excess(field, limit_of(field), value, path + field.name):
            return cause
    return ""


@cache
def limit_of(field: Field) -> Limit:
    limit: Limit = field.GetOptions().Extensions[options_pb2.limit]
    return limit


def declared(kind: type[Message], name: str) -> Limit:
    return limit_of(kind.DESCRIPTOR.fields_by_name[name])


@cache
def is_ours(kind: Descriptor | None) -> bool:
    """Whether a message's own fields have limits."""
    return kind is not None and kind.full_name.startswith("leafscar.") and not kind.GetOptions().map_entry


@cache
def most_bytes(request: Descriptor) -> int:
    """The largest body that an RPC reads: room for every field at its limit, within bounds."""
    is_batch = any(limit_of(field).each_apart for field in request.fields)
    return LARGEST_REQUEST if is_batch else min(_SLACK + _room_for(request), _LARGEST_COMMAND)


def _room_for(kind: Descriptor) -> int:
    total = 0
    for field in kind.fields:
        limit, inner = limit_of(field), field.message_type
        each = _room_for(inner) if inner and is_ours(inner) else 4 * limit.characters
        copies = (limit.items or 1) * (2 if inner and inner.GetOptions().map_entry else 1)
        total += limit.bytes + 8 * copies if limit.bytes else (each + 8) * copies
    return total


def _excess(field: Field, limit: Limit, value: Any, name: str) -> str:
    values = value if field.is_repeated else [value]
    if limit.items and len(values) > limit.items:
        return _over(name, len(values), limit.items, "entries")
    if limit.values and (count := sum(len(each.values) for each in values)) > limit.values:
        return _over(name, count, limit.values, "values")
    if isinstance(value, Mapping) and field.is_repeated:  # A map of texts.
        values = [*value, *value.values()]
    if limit.bytes and (size := sum(map(_size, values))) > limit.bytes:
        return _over(name, size, limit.bytes, "bytes")
    if limit.characters and (longest := max(map(len, values))) > limit.characters:
        return _over(name, longest, limit.characters, "characters")
    if limit.depth and _depth(Value(struct_value=value)) > limit.depth:
        return f"`{name}` is nested more than {limit.depth} deep. Flatten it."
    if limit.value and max(values) > limit.value:
        return f"`{name}` is {max(values):,}. The limit is {limit.value:,}."
    if field.enum_type and any(each not in field.enum_type.values_by_number for each in values):
        return f"`{name}` is no {field.enum_type.name.lower()} that this release knows."
    if isinstance(value, Timestamp) and not _is_time(value):
        return f"`{name}` is not a time between the years 1 and 9999."
    if is_ours(field.message_type) and not limit.each_apart:
        return next(filter(None, (excess(each, f"{name}.") for each in values)), "")
    return ""


def _over(name: str, found: int, most: int, unit: str) -> str:
    return f"`{name}` has {found:,} {unit}. The limit is {most:,} {unit}."


def _size(value: str | Message) -> int:
    return len(value.encode()) if isinstance(value, str) else value.ByteSize()


def _depth(value: Value) -> int:
    children = [*value.struct_value.fields.values(), *value.list_value.values]
    return 1 + max(map(_depth, children)) if children else 0


def _is_time(time: Timestamp) -> bool:
    try:
        time.ToDatetime()
    except ValueError:
        return False
    return True
