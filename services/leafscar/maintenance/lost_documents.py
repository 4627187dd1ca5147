"""Makes again the deletions and the changes of readers that came after a backup."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from leafscar.corpus.catalog import Corpus
from leafscar.ledger import restrictions
from leafscar.ledger.database import rows
from leafscar.ledger.published import Published
from leafscar.ledger.restrictions import Restriction
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import LostChange
from leafscar.v1.service_facts_pb2 import DocumentDeleted, DocumentRestricted

NOBODY = "erased-"
"""With an erasure's id, the only reader of what a hold kept that erasure from taking again."""

_PAGE = 1000
_DOCUMENTS = """
    SELECT document_key, max(version), bool_and(deleted) FILTER (WHERE NOT erased), max(readers) FROM versions
    WHERE corpus = %s AND document_key = ANY (%s) GROUP BY document_key HAVING NOT bool_and(erased)"""


@dataclass
class LostDocuments:
    latest: dict[str, Restriction] = field(default_factory=dict)
    """By document key: its latest version whose readers are known."""
    deleted: dict[str, int] = field(default_factory=dict)
    """By document key: the latest version that a deletion ended."""
    highest_version: int = 0

    @classmethod
    def find(cls, published: Published, epoch: int) -> Self:
        """It blocks."""
        lost = cls()
        for each in restrictions.since(published, epoch):
            key, lost.highest_version = each.document_key, max(lost.highest_version, each.version)
            if each.deleted:
                lost.deleted[key] = max(lost.deleted.get(key, 0), each.version)
            elif (
                each.readers is not None and each.version > lost.latest.get(key, Restriction(key, 0)).version
            ):
                lost.latest[key] = each
        return lost

    async def apply(self, ledger: Ledger, author: Author, corpus: Corpus) -> AsyncIterator[LostChange]:
        """Run again, it changes nothing more."""
        query = "SELECT DISTINCT document_key FROM versions WHERE corpus = %s"
        held = (key for (key,) in await ledger.database.rows(query, (corpus.id,)))
        keys, made = [key for key in held if key in self.latest or key in self.deleted], Counter[str | None]()
        for start in range(0, len(keys), _PAGE):
            async with ledger.database.transaction(corpus.id) as connection:
                writer = await ledger.writer(connection, corpus.id, author)
                for document in await rows(connection, _DOCUMENTS, (corpus.id, keys[start : start + _PAGE])):
                    made.update(writer.add(event).WhichOneof("fact") for event in self._events(*document))
                await writer.flush(connection)
        for fact, what in (
            ("document_deleted", "Deleted documents"),
            ("document_restricted", "Changes of readers"),
        ):
            if made[fact]:
                yield LostChange(description=f"{what} in {corpus.name}: {made[fact]:,}.", restored=True)

    def _events(self, key: str, version: int, is_deleted: bool, readers: Sequence[str]) -> list[Event]:
        """For a document as the backup has it. One that was opened to all keeps the backup's readers."""
        events, later = [], self.latest.get(key)
        is_closed = any(reader.startswith(NOBODY) for reader in readers)
        since = later.readers if later and later.version > version else None
        if since and set(since) != set(readers) and not is_closed:
            events.append(restriction(key, since))
        if not is_deleted and self.deleted.get(key, 0) >= version:
            events.append(deletion(key))
        return events


def restriction(key: str, readers: Sequence[str]) -> Event:
    content = DocumentRestricted.Content(readers=readers)
    return Event(document_restricted=DocumentRestricted(document_key=key, content=content))


def deletion(key: str) -> Event:
    return Event(document_deleted=DocumentDeleted(document_key=key))
