"""Finds the request fields that the gate acts on, by their `part` option in the protos."""

from collections.abc import Mapping
from copy import copy
from functools import cache

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from leafscar.v1 import options_pb2
from leafscar.v1.options_pb2 import PART_DELIVERY, Part


def named(request: Message, part: Part.ValueType) -> str | None:
    """The value of the field with this `part`. None if the request type has no such field, which differs from empty."""
    fields = _fields(request.DESCRIPTOR).get(part)
    return str(getattr(request, fields[0])) if fields else None


def listed(request: Message, part: Part.ValueType) -> list[str]:
    """The values of the repeated field with this `part`."""
    return [each for name in _fields(request.DESCRIPTOR).get(part, ()) for each in getattr(request, name)]


def asked(request: Message) -> Message:
    """The request without its delivery options, which a retry may change."""
    if fields := _fields(request.DESCRIPTOR).get(PART_DELIVERY):
        request = copy(request)
        for name in fields:
            request.ClearField(name)
    return request


@cache
def _fields(request: Descriptor) -> Mapping[Part.ValueType, list[str]]:
    found: dict[Part.ValueType, list[str]] = {}
    for field in request.fields:
        found.setdefault(field.GetOptions().Extensions[options_pb2.part], []).append(field.name)
    return found
