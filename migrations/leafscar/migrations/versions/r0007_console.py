"""What the console needs: sign-ins, runs by the words of their queries, and counts by day.

The words are filled in from Python, because they must be exactly those of a replay at this revision.
"""

import re
from contextlib import suppress
from itertools import islice

import orjson
from alembic import op

from leafscar.migrations import run_scripts

revision = "0007"
down_revision = "0006"

_PAGE = """SELECT name, body FROM runs JOIN contents ON (stream, seq) = (name, 1)
           WHERE name > %s ORDER BY name LIMIT 1000"""
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W_\u0e00-\u0eff\u2e80-\u9fff]{1,60}")


def upgrade() -> None:
    run_scripts(__file__)
    connection, after = op.get_bind(), ""
    while page := connection.exec_driver_sql(_PAGE, (after,)).all():
        changes = []
        for name, body in page:
            with suppress(
                ValueError, LookupError, TypeError
            ):  # Garbled content is for `audit verify` to report.
                changes.append((_words_of(orjson.loads(body)["query"]) or None, name))
        if changes:
            connection.exec_driver_sql("UPDATE runs SET words = %s WHERE name = %s", changes)
        after = page[-1].name


def _words_of(query: str) -> list[str]:
    return sorted({word[0] for word in islice(_WORD.finditer(query.casefold()), 100)})
