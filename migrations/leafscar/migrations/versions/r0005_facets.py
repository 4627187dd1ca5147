"""Stored versions gain the facets of their ids and of the mail addresses in their metadata.

It is Python because Postgres reads a pattern, folds case and parses JSON in ways of its own. The facets are spelt
as they were at this revision, whatever becomes of the live code.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

from alembic import op

revision = "0005"
down_revision = "0004"

_PAGE = """
    SELECT version, facets, body FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from)
    WHERE version > %s AND NOT erased ORDER BY version LIMIT 1000"""
_LONGEST = 200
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
                sorted({*facets, *_of_id(content.get("id", "")), *_of_addresses(content.get("metadata"))}),
                version,
            )


def _of_id(text: str) -> Iterator[str]:
    for start in range(0, len(text) + 1, _LONGEST):
        before = sha256(text[:start].encode()).hexdigest() if start else ""
        yield f"\x1fi{before}:{_short(text[start : start + _LONGEST])}"


def _of_addresses(value: object, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _of_addresses(child, f"{field}.{name}" if field else name)
    elif isinstance(value, list):
        for child in value:
            yield from _of_addresses(child, field)
    elif isinstance(value, str) and "@" in value:
        for address in _ADDRESS.findall(_DISPLAY_NAME.sub("<", value)):
            yield f"{_short(field)}\x1fa{_short(address.lower())}"


def _short(text: str) -> str:
    if len(text) > _LONGEST:
        text = text[:_LONGEST] + sha256(text.encode()).hexdigest()
    return text.replace("\0", "\ufffd").replace("\x1f", "\ufffd")
