"""The source of each version.

Rows are filled in from Python, because they must be exactly those of a replay. Garbled events are passed over, and
left for `audit verify` to report.
"""

import json
from contextlib import suppress
from hashlib import sha256

from alembic import op

from leafscar.migrations import run_scripts

revision = "0009"
down_revision = "0008"

_CONTENTS = """SELECT version, body FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from)
               WHERE version > %s AND NOT erased ORDER BY version LIMIT 1000"""


def upgrade() -> None:
    run_scripts(__file__)
    connection, after = op.get_bind(), 0
    while page := connection.exec_driver_sql(_CONTENTS, (after,)).all():
        changes = [(*_source_and_file(body), version) for version, body in page]
        connection.exec_driver_sql("UPDATE versions SET source = %s, file = %s WHERE version = %s", changes)
        after = page[-1][0]


def _source_and_file(body: bytes) -> tuple[str | None, str | None]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        content = json.loads(body)
        source, file = (
            content.get("origin", {}).get(name, "").replace("\0", "") for name in ("folder", "file")
        )
        return source or None, file or sha256(content["id"].rpartition("/")[2].encode()).hexdigest()
    return None, None
