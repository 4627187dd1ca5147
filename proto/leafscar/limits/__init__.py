"""Enforces the limits that the protos declare beside their fields."""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, EnumDescriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp

from leafscar.v1 import options_pb2
from leafscar.v1.options_pb2 import Limit

LARGEST_REQUEST = 20 << 20
_LARGEST_COMMAND, _SLACK = 4 << 20, 64 << 10


class _Rule(NamedTuple):
    """What applies to a field. Reading it from the descriptor at each check would take most of the check's time."""

    name: str
    is_repeated: bool
    is_map: bool
    enum: EnumDescriptor | None
    is_time: bool
    has_own_limits: bool
    items: int
    values: int
    bytes: int
    characters: int
    depth: int
    value: int


def excess(message: Message, path: str = "") -> str:
    """Says which field of a message first breaks its limit, and how. Empty if none does."""
    for field, value in message.ListFields():
        if cause := _excess(_rule_of(field), value, path):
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


@cache
def _rule_of(field: Field) -> _Rule:
    limit, inner = limit_of(field), field.message_type
    return _Rule(
        field.name,
        field.is_repeated,
        bool(inner and inner.GetOptions().map_entry),
        field.enum_type,
        inner is Timestamp.DESCRIPTOR and not field.is_repeated,
        is_ours(inner) and not limit.each_apart,
        *(limit.items, limit.values, limit.bytes, limit.characters, limit.depth, limit.value),
    )


def _excess(rule: _Rule, value: Any, path: str) -> str:
    values, name = value if rule.is_repeated else [value], path + rule.name
    if rule.items and len(values) > rule.items:
        return _over(name, len(values), rule.items, "entries")
    if rule.values and (count := sum(len(each.values) for each in values)) > rule.values:
        return _over(name, count, rule.values, "values")
    if rule.is_map:  # Of texts.
        values = [*value, *value.values()]
    if rule.bytes and (size := sum(map(_size, values))) > rule.bytes:
        return _over(name, size, rule.bytes, "bytes")
    if rule.characters and (longest := max(map(len, values))) > rule.characters:
        return _over(name, longest, rule.characters, "characters")
    if rule.depth and _depth(Value(struct_value=value)) > rule.depth:
        return f"`{name}` is nested more than {rule.depth} deep. Flatten it."
    if rule.value and max(values) > rule.value:
        return f"`{name}` is {max(values):,}. The limit is {rule.value:,}."
    if rule.enum and any(each not in rule.enum.values_by_number for each in values):
        return f"`{name}` is no {rule.enum.name.lower()} that this release knows."
    if rule.is_time and not _is_time(value):
        return f"`{name}` is not a time between the years 1 and 9999."
    for each in values if rule.has_own_limits else ():
        if cause := excess(each, f"{name}."):
            return cause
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
