"""ProtoJSON for what the ledger stores.

protobuf's own `json_format` is pure Python, and costs more than the commit that follows it. This
writes and reads the same JSON from a plan made once for each field.
"""

import binascii
import math
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import orjson
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Value
from google.protobuf.timestamp_pb2 import Timestamp

M = TypeVar("M", bound=Message)
Convert = Callable[[Any], Any]

FIRST_DETACHED_FIELD = 100
"""Fields numbered from here up are stored apart, or not at all."""

_UTC_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?Z", re.ASCII)
_WIDE = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)
_REAL = (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE)


def dumps(message: Message) -> bytes:
    return orjson.dumps(_to_json(message))


def loads(data: bytes, kind: type[M]) -> M:
    """Raises ValueError for anything but ProtoJSON of `kind` with no field that this release lacks."""
    try:
        return kind(**_from_json(kind.DESCRIPTOR, orjson.loads(data)))
    except (KeyError, TypeError, AttributeError, json_format.ParseError) as error:
        raise ValueError(f"it is no {kind.__name__} that this release knows ({error!r})") from error


def _to_json(message: Message) -> dict[str, Any]:
    writers, fields = _writers(message.DESCRIPTOR), {}
    for field, value in message.ListFields():
        if writer := writers.get(field):
            key, convert = writer
            fields[key] = convert(value) if convert else value
    return fields


def _from_json(descriptor: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments for the message's constructor, which checks their types."""
    readers, arguments = _readers(descriptor), {}
    for key, value in fields.items():
        name, convert = readers[key]
        arguments[name] = convert(value) if convert else value
    return arguments


@cache
def _writers(descriptor: Any) -> dict[Any, tuple[str, Convert | None]]:
    return {
        field: (field.json_name, _writer(field))
        for field in descriptor.fields
        if field.number < FIRST_DETACHED_FIELD
    }


def _writer(field: Field) -> Convert | None:
    convert: Convert
    if _is_map(field):
        return lambda entries: dict(sorted(entries.items()))
    if field.message_type is Timestamp.DESCRIPTOR:
        convert = _time_text
    elif field.message_type is Value.DESCRIPTOR:
        convert = lambda value: value.string_value or json_format.MessageToDict(value)  # noqa: E731
    elif field.message_type:
        convert = json_format.MessageToDict if _is_well_known(field.message_type) else _to_json
    elif field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        convert = lambda number: names.get(number, number)  # noqa: E731
    elif field.type == Field.TYPE_BYTES:
        convert = lambda data: binascii.b2a_base64(data, newline=False).decode()  # noqa: E731
    elif field.cpp_type in _WIDE:
        convert = str
    elif field.cpp_type in _REAL:
        convert = _real
    else:
        return (lambda values: values[:]) if field.is_repeated else None
    return _each(convert) if field.is_repeated else convert


@cache
def _readers(descriptor: Descriptor) -> dict[str, tuple[str, Convert | None]]:
    return {
        field.json_name: (field.name, _each(read) if (read := _reader(field)) and field.is_repeated else read)
        for field in descriptor.fields
        if field.number < FIRST_DETACHED_FIELD
    }


def _reader(field: Field) -> Convert | None:
    if (inner := field.message_type) and not _is_map(field):
        if inner is Timestamp.DESCRIPTOR:
            return _time
        if inner is Value.DESCRIPTOR:
            return _value
        if _is_well_known(inner):
            return lambda value: json_format.ParseDict(value, message_factory.GetMessageClass(inner)())
        return partial(_from_json, inner)
    if field.type == Field.TYPE_BYTES:
        return binascii.a2b_base64
    return int if field.cpp_type in _WIDE else float if field.cpp_type in _REAL else None


def _each(convert: Convert) -> Convert:
    return lambda values: [*map(convert, values)]


def _value(value: Any) -> Value:
    """A filter can have thousands, and protobuf's parser is slow to start."""
    return Value(string_value=value) if isinstance(value, str) else json_format.ParseDict(value, Value())


def _time_text(time: Timestamp) -> str:
    """Writes the usual form of an event's time quickly, and leaves any other to protobuf."""
    micros, nanos = divmod(time.nanos, 1000)
    if nanos or not micros % 1000:
        return time.ToJsonString()
    return f"{_whole_second(time.seconds)}.{micros:06}Z"


@lru_cache(maxsize=4)
def _whole_second(seconds: int) -> str:
    return Timestamp(seconds=seconds).ToJsonString().removesuffix("Z")


def _time(text: str) -> Any:
    """Parses the form that we write quickly, and leaves any other to protobuf's slower parser."""
    if match := _UTC_TIME.fullmatch(text):
        return {"seconds": _seconds_of(match[1]), "nanos": int((match[2] or "").ljust(9, "0"))}
    return json_format.ParseDict(text, Timestamp())  # type: ignore[arg-type]


@lru_cache(maxsize=4)
def _seconds_of(whole_second: str) -> int:
    return int(datetime.fromisoformat(f"{whole_second}Z").timestamp())


def _real(value: float) -> float | str:
    return value if math.isfinite(value) else {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, "NaN")


def _is_map(field: Field) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _is_well_known(descriptor: Descriptor) -> bool:
    return descriptor.full_name.startswith("google.protobuf.")
