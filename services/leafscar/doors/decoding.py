"""Turns a request's body into its message. A worker process imports this module, so it imports little."""

import resource
from collections.abc import Mapping

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from leafscar.errors import InvalidArgument

MOST_VALUES = 1_000_000
_MOST_MEMORY = 512 << 20


def decode(body: bytes, kind: type[Message], *, is_json: bool) -> Message:
    """JSON with an unknown field is refused, because that might be a mistyped filter."""
    try:
        return json_format.Parse(body, kind()) if is_json else kind.FromString(body)
    except (json_format.ParseError, DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgument(" ".join(str(error).split())[:1500]) from None


def vetted(body: bytes, kind: type[Message], *, is_json: bool) -> bytes:
    """Raises unless the request would take memory in step with its size. Returns JSON's binary form."""
    request, values = decode(body, kind, is_json=is_json), 0
    waiting = [request]
    while waiting:
        for field, value in waiting.pop().ListFields():
            parts = value if field.is_repeated else [value]
            if (values := values + len(parts)) > MOST_VALUES:
                raise InvalidArgument(
                    f"The request has over {MOST_VALUES:,} values. Send several smaller ones."
                )
            if field.message_type:
                entries = parts.values() if isinstance(parts, Mapping) else parts
                waiting += (entry for entry in entries if isinstance(entry, Message))
    return request.SerializeToString() if is_json else b""


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
