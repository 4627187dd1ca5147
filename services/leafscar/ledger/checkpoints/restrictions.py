"""Each version's readers and each deletion, published so that a restore reopens no document.

An ingest makes many such events, so a file holds a range of a corpus's stream. It is encrypted, and has no text
but the names of readers and of the denied.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson

from leafscar.ledger import stored
from leafscar.ledger.checkpoints.published import Published
from leafscar.ledger.checkpoints.stores import in_store_thread
from leafscar.ledger.postgres import Connection, rows
from leafscar.ledger.stored import StoredEvent
from leafscar.record.format import Broken

_EVENTS_IN_A_FILE = 100
_BEGUN = "documents/0000/begun.json"
_DELETED = "SELECT document_key, valid_to, version FROM versions WHERE document_key = ANY (%s) AND deleted"


class Restriction(NamedTuple):
    """A version's readers, or its deletion. Version numbers only increase, so they order restrictions."""

    document_key: str
    version: int
    readers: Sequence[str] | None = None
    """The readers that the version was ingested with. None if they have been erased, and for a deletion."""
    deleted: bool = False
    denied: Sequence[str] = ()


async def publish(published: Published, connection: Connection, epoch: int, corpus: str, seqs: range) -> None:
    for first in seqs[::_EVENTS_IN_A_FILE]:
        page = await stored.of_stream(
            connection, corpus, after=first - 1, limit=min(_EVENTS_IN_A_FILE, seqs.stop - first)
        )
        if restrictions := await _restrictions(published, connection, page):
            key_id, last = published.keys.key_id, page[-1].hash.hex()[:16]
            content = published.keys.encrypt(key_id, orjson.dumps([[*each] for each in restrictions]))
            name = f"documents/{epoch:04}/{corpus.removeprefix('corpora/')}-{first:010}-{last}.json"
            await in_store_thread(
                published.put, name, {"keyId": key_id, "content": b64encode(content).decode()}
            )


async def publish_earlier(published: Published, connection: Connection, epoch: int) -> None:
    """Once for each ledger: all that releases before 0.3.0 left unpublished."""
    if not await in_store_thread(has_begun, published):
        for corpus, version in await rows(connection, "SELECT id, version FROM corpora"):
            await publish(published, connection, epoch, corpus, range(1, version + 1))
        await in_store_thread(published.put, _BEGUN, {"epoch": epoch})


def has_begun(published: Published) -> bool:
    return any(published.store.files(_BEGUN.rpartition("/")[0] + "/"))


def since(published: Published, epoch: int) -> Iterator[tuple[str, Restriction]]:
    """The restrictions of this epoch and later ones, each with its corpus's id. There may be duplicates."""
    for file in published.store.files("documents/", after=f"documents/{epoch:04}"):
        body, corpus = published.get(file), file.name.rpartition("/")[2].partition("-")[0]
        for fields in orjson.loads(published.keys.decrypt(body["keyId"], b64decode(body["content"]))):
            yield f"corpora/{corpus}", Restriction(*fields)


async def _restrictions(
    published: Published, connection: Connection, page: Sequence[StoredEvent]
) -> list[Restriction]:
    """Skips a tampered event, which verification will report."""
    restrictions, deletions = [], set()
    for row in page:
        if not published.keys.authentic(row.key_id, row.hash, row.mac):
            continue
        with suppress(Broken):
            event = row.envelope()
            if added := event.document_added.document_key:
                content = orjson.loads(row.body) if row.body else {"readers": None}
                readers, denied = content.get("readers", []), content.get("denied") or []
                restrictions.append(Restriction(added, event.document_added.version, readers, denied=denied))
            elif deleted := event.document_deleted.document_key:
                deletions.add((deleted, row.seq))
    if deletions:
        ended = await rows(connection, _DELETED, ([key for key, _ in deletions],))
        restrictions += [
            Restriction(key, n, deleted=True) for key, seq, n in ended if (key, seq) in deletions
        ]
    return restrictions
