"""Recognises an erased text when it is ingested again, under any id, in any corpus of the same name."""

import re
import unicodedata
from collections.abc import Collection
from hashlib import sha256

from leafscar.corpus.catalog import Corpus
from leafscar.ledger import Keyring, passages
from leafscar.ledger.postgres import Connection, rows, value

_PIECE = re.compile(r"(?s).{1,65536}\S*")  # One call on a long text would hold the GIL.


def text_key(keys: Keyring, corpus: Corpus, text: str) -> str:
    digest = sha256()
    for piece in _PIECE.finditer(text):
        digest.update(_letters(piece[0]))
    return keys.hide("erased text", corpus.name, digest.digest())


async def text_key_of(connection: Connection, keys: Keyring, corpus: Corpus, version: int) -> str:
    """The `text_key` of a stored version, from its passages."""
    first = await value(connection, "SELECT first_chunk FROM versions WHERE version = %s", (version,))
    digest = sha256()
    async for row in passages.of_version(connection, version, passages.ALL_CHUNKS[first:]):
        digest.update(_letters(row.peek().text))
    return keys.hide("erased text", corpus.name, digest.digest())


async def barred(connection: Connection, text_keys: Collection[str]) -> set[str]:
    query = "SELECT text_key FROM barred_texts WHERE text_key = ANY (%s)"
    return {key for (key,) in await rows(connection, query, (list(text_keys),))}


def _letters(text: str) -> bytes:
    """Without white space, which lies between passages and changes with line endings."""
    return "".join(unicodedata.normalize("NFD", text).split()).encode()
