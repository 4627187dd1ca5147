"""What lists for people need: documents' names, all of a query's words, and who did what when.

Names and words are filled in from Python, because they must be exactly those of a replay.
"""

import json
import re
import unicodedata
from contextlib import suppress

from leafscar.migrations import fill, run_scripts

revision = "0009"
down_revision = "0008"

_GARBLED = ValueError, LookupError, TypeError, AttributeError
_QUERIES = "SELECT name, body FROM runs JOIN contents ON (stream, seq) = (name, 1) WHERE name > %s"
_DOCUMENTS = """SELECT version, body FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from)
                WHERE version > %s AND NOT erased"""
_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W_\u0e00-\u0eff\u2e80-\u9fff]{1,60}")


def upgrade() -> None:
    run_scripts(__file__)
    fill(_QUERIES, "UPDATE runs SET words = %s WHERE name = %s", _words)
    fill(
        _DOCUMENTS, "UPDATE versions SET title_words = %s, id_words = %s WHERE version = %s", _names, after=0
    )


def _words(body: bytes) -> tuple[list[str] | None]:
    with suppress(*_GARBLED):
        return (sorted(set(_split(json.loads(body)["query"]))) or None,)
    return (None,)


def _names(body: bytes) -> tuple[str, str]:
    with suppress(*_GARBLED):
        content = json.loads(body)
        return " ".join(_split(content.get("title", ""))), " ".join(_split(content["id"]))
    return "", ""


def _split(text: str) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return _WORD.findall("".join(part for part in decomposed if not unicodedata.combining(part)))
