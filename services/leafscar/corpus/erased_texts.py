"""Recognises an erased text when it is ingested again, under any id, in any corpus of the same name."""

import re
import unicodedata
from collections.abc import Collection
from hashlib import sha256

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import document_key
from leafscar.corpus.drafts import Draft
from leafscar.ledger import Keyring, passages
from leafscar.ledger.postgres import Connection, rows, value

_DEEPEST_PREFIX = 4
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


async def erased_ids(connection: Connection, keys: Collection[str]) -> set[str]:
    """The documents that were erased, and that no admin has let back in since."""
    query = """SELECT key FROM unnest(%s::text[] COLLATE "C") AS key
               WHERE EXISTS (SELECT FROM erasures WHERE document_key = key OR document_keys @> ARRAY[key])
               AND NOT EXISTS (SELECT FROM versions WHERE document_key = key AND NOT erased)"""
    return {key for (key,) in await rows(connection, query, (list(keys),))}


async def perhaps_under_a_prefix(
    connection: Connection, keys: Keyring, corpus: Corpus, drafts: Collection[Draft]
) -> set[str]:
    """The documents whose id ends in an erased id of 0.1.0 or 0.2.0, which kept nothing to know a text by."""
    bare = [
        (document_key(keys, corpus, draft.document.id.split("/", folders)[-1]), draft.key)
        for draft in drafts
        for folders in range(1, min(draft.document.id.count("/"), _DEEPEST_PREFIX) + 1)
    ]
    query = (
        "SELECT document_key FROM versions WHERE document_key = ANY (%s) AND erased AND restricted IS NULL"
    )
    unowned = await rows(connection, query, ([key for key, _ in bare],)) if bare else []
    erased = await erased_ids(connection, [key for (key,) in unowned]) if unowned else set()
    return {key for without, key in bare if without in erased}


def _letters(text: str) -> bytes:
    """Without white space, which lies between passages and changes with line endings."""
    return "".join(unicodedata.normalize("NFD", text).split()).encode()
