"""What closed defaults need: deleted versions, barred texts, caseless names, and generations of API keys.

Rows that follow from events are filled in from Python, because they must be exactly those of a replay. Garbled
events are passed over, and left for `audit verify` to report.
"""

import json
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from alembic import op

from leafscar.migrations import run_scripts

revision = "0008"
down_revision = "0007"

_GARBLED = ValueError, LookupError, TypeError
_KEYS_MADE = """SELECT body FROM events JOIN contents USING (stream, seq)
                WHERE stream = 'access' AND position('"apiKeyCreated"' IN record) > 0"""
_ERASURES = "SELECT id, record FROM erasures e JOIN events ON (stream, events.seq) = (corpus, e.seq)"


def upgrade() -> None:
    run_scripts(__file__)
    _fill("users", "id", "name", "caseless", _caseless)
    _fill("callers", "actor", "name", "caseless", _caseless)
    _fill("runs", "name", "labels", "labels", _caseless_labels)
    connection = op.get_bind()
    for (body,) in connection.exec_driver_sql(_KEYS_MADE).all():
        with suppress(*_GARBLED):
            add = "INSERT INTO key_names VALUES (%s, 0) ON CONFLICT DO NOTHING"
            connection.exec_driver_sql(add, (json.loads(body)["name"],))
    for erasure, record in connection.exec_driver_sql(_ERASURES).all():
        with suppress(*_GARBLED):
            if json.loads(record)["erasureApplied"].get("disposal"):
                unbar = "UPDATE erasures SET document_keys = '{}' WHERE id = %s"
                connection.exec_driver_sql(unbar, (erasure,))


def _fill(table: str, key: str, source: str, target: str, derive: Callable[[Any], Any]) -> None:
    connection, after = op.get_bind(), ""
    query = (
        f"SELECT {key}, {source} FROM {table} WHERE {key} > %s AND {source} IS NOT NULL ORDER BY 1 LIMIT 1000"
    )
    while page := connection.exec_driver_sql(query, (after,)).all():
        changes = [(derive(value), name) for name, value in page]
        connection.exec_driver_sql(f"UPDATE {table} SET {target} = %s WHERE {key} = %s", changes)
        after = page[-1][0]


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


def _caseless_labels(labels: list[str]) -> list[str]:
    with suppress(*_GARBLED):
        return sorted({json.dumps([*map(_caseless, json.loads(pair))]) for pair in labels})
    return labels
