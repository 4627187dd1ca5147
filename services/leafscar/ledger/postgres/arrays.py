"""Arrays as parameters, packed at once. psycopg would look at each item of a list, in Python, to choose a type."""

import struct
from collections.abc import Iterable, Sequence

import orjson
import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format

from leafscar.ledger.postgres.connections import Connection as Connection

_BYTEA = psycopg.postgres.types["bytea"]


def int_array(numbers: Iterable[int]) -> str:
    """For `%s::int[]`."""
    return f"{{{','.join(map(str, numbers))}}}"


def text_array(texts: Iterable[str]) -> str:
    """For `%s::text[]`."""
    quoted = ('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts)
    return f"{{{','.join(quoted)}}}"


def as_json(value: object) -> str | None:
    """For a `%s` that takes `json`. None stays null."""
    return None if value is None else orjson.dumps(value).decode()


class ByteaArray:
    """For a `%b` that takes a `bytea[]`."""

    def __init__(self, items: Sequence[bytes | None]) -> None:
        parts = [struct.pack("!5i", 1, 1, _BYTEA.oid, len(items), 1)]  # One dimension, which may hold nulls.
        parts += [b"\xff" * 4 if item is None else len(item).to_bytes(4) + item for item in items]
        self.packed = b"".join(parts)


class _ByteaArrayDumper(Dumper):
    format, oid = Format.BINARY, _BYTEA.array_oid

    def dump(self, obj: ByteaArray) -> bytes:
        return obj.packed


psycopg.adapters.register_dumper(ByteaArray, _ByteaArrayDumper)
