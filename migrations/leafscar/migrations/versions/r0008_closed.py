"""What closed defaults need: deleted versions, barred texts, caseless names, API keys' generations and sources.

Rows that follow from events are filled in from Python, because they must be exactly those of a replay. Garbled
events are passed over, and left for `audit verify` to report.
"""

import json
import unicodedata
from contextlib import suppress
from hashlib import sha256

from alembic import op

from leafscar.migrations import fill, run_scripts

revision = "0008"
down_revision = "0007"

_GARBLED = ValueError, LookupError, TypeError
_KEYS_MADE = """SELECT body FROM events JOIN contents USING (stream, seq)
                WHERE stream = 'access' AND position('"apiKeyCreated"' IN record) > 0"""
_ERASURES = "SELECT id, record FROM erasures e JOIN events ON (stream, events.seq) = (corpus, e.seq)"

_CONTENTS = """SELECT version, body FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from)
               WHERE version > %s AND NOT erased"""


def upgrade() -> None:
    run_scripts(__file__)
    for table, key in (("users", "id"), ("callers", "actor")):
        names = f"SELECT {key}, name FROM {table} WHERE {key} > %s AND name IS NOT NULL"
        fill(names, f"UPDATE {table} SET caseless = %s WHERE {key} = %s", lambda name: (_caseless(name),))
    labels = "SELECT name, labels FROM runs WHERE name > %s AND labels IS NOT NULL"
    fill(labels, "UPDATE runs SET labels = %s WHERE name = %s", lambda labels: (_caseless_labels(labels),))
    fill(
        _CONTENTS, "UPDATE versions SET source = %s, file = %s WHERE version = %s", _source_and_file, after=0
    )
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


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


def _caseless_labels(labels: list[str]) -> list[str]:
    with suppress(*_GARBLED):
        return sorted({json.dumps([*map(_caseless, json.loads(pair))]) for pair in labels})
    return labels


def _source_and_file(body: bytes) -> tuple[str | None, str | None]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        content = json.loads(body)
        source, file = (
            content.get("origin", {}).get(name, "").replace("\0", "") for name in ("folder", "file")
        )
        return source or None, file or sha256(content["id"].rpartition("/")[2].encode()).hexdigest()
    return None, None
