"""Stored versions gain the facets of their ids and of the mail addresses in their metadata.

It is Python because Postgres reads a pattern, folds case and parses JSON in ways of its own. The facets are spelt
as they were at this revision, whatever becomes of the live code.
"""

import json
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from alembic import op

revision = "0005"
down_revision = "0004"

_PAGE = """
    SELECT version, facets, body FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from)
    WHERE version > %s AND NOT erased ORDER BY version LIMIT 1000"""
_LONGEST = 200
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*)?")
_NUMERAL = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?")
_ADDRESS = re.compile(r"(?<![\w.%+-])\w[\w.%+'-]{0,63}@[\w-]+(?:\.[\w-]+)+")
_DISPLAY_NAME = re.compile(r'"[^"]*"\s*<')


def upgrade() -> None:
    connection, after = op.get_bind(), 0
    while page := connection.exec_driver_sql(_PAGE, (after,)).all():
        if changes := list(_changes(page)):
            connection.exec_driver_sql("UPDATE versions SET facets = %s WHERE version = %s", changes)
        after = page[-1].version


def _changes(page: Sequence[Any]) -> Iterator[tuple[list[str], int]]:
    """A facet that does not belong, and content that is garbled, are left for `audit verify` to report."""
    for version, facets, body in page:
        with suppress(ValueError, TypeError, AttributeError):
            content = json.loads(body)
            yield (
                sorted({*facets, *_of_id(content.get("id", "")), *_of_metadata(content.get("metadata", {}))}),
                version,
            )


def _of_id(text: str) -> Iterator[str]:
    for start in range(0, len(text) + 1, _LONGEST):
        before = sha256(text[:start].encode()).hexdigest() if start else ""
        yield f"\x1fi{before}:{_short(text[start : start + _LONGEST])}"


def _of_metadata(value: object, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _of_metadata(child, f"{field}.{name}" if field else name)
    elif isinstance(value, list):
        for child in value or [None]:
            yield from _of_metadata(child, field)
    else:
        yield from (f"{_short(field)}\x1f{each}" for each in _spellings(value))


def _spellings(value: object) -> list[str]:
    if isinstance(value, bool):
        return ["B", f"b{value:d}"]
    if isinstance(value, int | float):
        return ["N", f"n{_sortable(value)}"]
    if not isinstance(value, str):
        return [""]
    with suppress(ValueError, OverflowError):
        if _DATE.fullmatch(value):
            moment = datetime.fromisoformat(value)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return ["D", f"d{moment.isoformat(timespec='microseconds')}"]
    numeral = ["M", f"m{_sortable(float(value))}"] if _NUMERAL.fullmatch(value) else []
    addresses = _ADDRESS.findall(_DISPLAY_NAME.sub("<", value)) if "@" in value else []
    return ["S", f"s{_short(value)}", *numeral, *(f"a{_short(each.lower())}" for each in addresses)]


def _sortable(number: float) -> str:
    [bits] = struct.unpack(">Q", struct.pack(">d", number + 0.0))
    return f"{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def _short(text: str) -> str:
    if len(text) > _LONGEST:
        text = text[:_LONGEST] + sha256(text.encode()).hexdigest()
    return text.replace("\0", "\ufffd").replace("\x1f", "\ufffd")
