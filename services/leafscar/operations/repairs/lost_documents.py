"""Reapplies the deletions and the changes of readers that came after a backup."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from leafscar.corpus.catalog import Corpus
from leafscar.governance.retention import holds
from leafscar.ledger import Author, Ledger
from leafscar.ledger.checkpoints import Published, restrictions
from leafscar.ledger.checkpoints.restrictions import Restriction
from leafscar.ledger.postgres import rows
from leafscar.ledger.projections.spelling import walls_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import LostChange
from leafscar.v1.service_facts_pb2 import DocumentDeleted, DocumentOutdated, DocumentRestricted

NOBODY = "erased-"
"""This prefix plus an erasure's id is the only reader of a document that a hold kept from being erased again."""

_PAGE = 1000
_DOCUMENTS = """
    SELECT document_key, max(version), bool_and(deleted) FILTER (WHERE NOT erased), max(readers),
           bool_and(outdated) FILTER (WHERE NOT erased),
           json_agg(walls ORDER BY version) FILTER (WHERE NOT erased) -> -1
    FROM versions WHERE corpus = %s AND document_key = ANY (%s) GROUP BY document_key HAVING NOT bool_and(erased)"""
_UNKNOWN = """
    SELECT key, coalesce(had_readers, false), coalesce(had_denied, false)
    FROM unnest(%s::text[] COLLATE "C") AS key LEFT JOIN restricted_documents ON document_key = key
    WHERE NOT EXISTS (SELECT FROM versions WHERE document_key = key)"""


class _Kept(NamedTuple):
    """A document's state in the backup."""

    key: str
    version: int
    deleted: bool
    readers: Sequence[str]
    outdated: bool
    walls: Sequence[str]


@dataclass
class LostDocuments:
    latest: dict[str, Restriction] = field(default_factory=dict)
    """By document key: its latest version whose readers are known."""
    deleted: dict[str, int] = field(default_factory=dict)
    """By document key: the latest version that a deletion ended."""
    keys: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The document keys, by corpus."""
    highest_version: int = 0

    @classmethod
    def find(cls, published: Published, epoch: int) -> Self:
        """Reads the published restrictions. This method blocks."""
        lost = cls()
        for corpus, each in restrictions.since(published, epoch):
            lost.keys[corpus].add(each.document_key)
            key, lost.highest_version = each.document_key, max(lost.highest_version, each.version)
            if each.deleted:
                lost.deleted[key] = max(lost.deleted.get(key, 0), each.version)
            elif (
                each.readers is not None and each.version > lost.latest.get(key, Restriction(key, 0)).version
            ):
                lost.latest[key] = each
        return lost

    async def apply(self, ledger: Ledger, author: Author, corpus: Corpus) -> AsyncIterator[LostChange]:
        """Reapplies one corpus's lost changes. It is idempotent."""
        keys, made = sorted(self.keys[corpus.id]), Counter[str | None]()
        for start in range(0, len(keys), _PAGE):
            async with ledger.database.transaction(corpus.id) as connection:
                writer = await ledger.writer(connection, corpus.id, author)
                may_be_held = await holds.any_has_filters(ledger, connection, corpus)
                page = keys[start : start + _PAGE]
                for key, *noted in await rows(connection, _UNKNOWN, ([*self.latest.keys() & page],)):
                    readers, denied = (
                        noted[0] or bool(self.latest[key].readers),
                        noted[1] or bool(self.latest[key].denied),
                    )
                    if [readers, denied] != noted:
                        lost = DocumentRestricted(document_key=key, had_readers=readers, had_denied=denied)
                        writer.add(Event(document_restricted=lost))
                for row in await rows(connection, _DOCUMENTS, (corpus.id, page)):
                    events = self._events(_Kept(*row), may_be_held=may_be_held)
                    made.update(writer.add(event).WhichOneof("fact") for event in events)
                await writer.flush(connection)
        for fact, what in (
            ("document_deleted", "Deleted documents"),
            ("document_restricted", "Changes of readers"),
            ("document_outdated", "Documents that holds by filter cover until they are ingested again"),
        ):
            if made[fact]:
                yield LostChange(description=f"{what} in {corpus.name}: {made[fact]:,}.", restored=True)

    def _events(self, kept: _Kept, *, may_be_held: bool) -> Iterator[Event]:
        """A document that was later made public keeps the backup's readers, and any document keeps its walls."""
        if (later := self.latest.get(kept.key)) and later.version > kept.version:
            is_closed = any(reader.startswith(NOBODY) for reader in kept.readers)
            readers = later.readers if later.readers and not is_closed else kept.readers
            if set(readers) != set(kept.readers) or set(walls_of(later.denied)) - set(kept.walls):
                yield restriction(kept.key, readers, later.denied)
            if may_be_held and not kept.outdated:
                yield Event(document_outdated=DocumentOutdated(document_key=kept.key))
        if not kept.deleted and self.deleted.get(kept.key, 0) >= kept.version:
            yield deletion(kept.key)


def restriction(key: str, readers: Sequence[str], denied: Sequence[str] = ()) -> Event:
    content = DocumentRestricted.Content(readers=readers, denied=denied)
    return Event(document_restricted=DocumentRestricted(document_key=key, content=content))


def deletion(key: str) -> Event:
    return Event(document_deleted=DocumentDeleted(document_key=key))
