"""Verification, within step 1: the passages that events added to documents."""

from collections.abc import Sequence
from hashlib import sha256

from leafscar.corpus.text.folding import fold
from leafscar.errors import LedgerBroken
from leafscar.harness.view import passage_text
from leafscar.ledger import Keyring, passages
from leafscar.ledger.passages import StoredPassage
from leafscar.ledger.postgres import Connection, int_array, rows
from leafscar.record.format import Newer, fact_of
from leafscar.v1.events_pb2 import Event

_VERSIONS = """
    SELECT version, erased, first_chunk,
           (SELECT sha256(coalesce(string_agg(sha256(convert_to(folded, 'UTF8')), '' ORDER BY chunk), ''))
            FROM chunks WHERE chunks.version = versions.version)
    FROM versions WHERE version = ANY (%s::int[])"""


def adds_passages(event: Event) -> bool:
    return event.WhichOneof("fact") in ("document_added", "document_rechunked")


class Added:
    """What is stored of the passages that one event added. Only a version's latest are in the table `chunks`."""

    def __init__(self, event: Event, erased: bool, latest: int, in_table: bytes) -> None:
        self.event, self._erased, self._in_table = event, erased, in_table
        self._fact, first = fact_of(event), event.document_rechunked.first_chunk
        self._is_latest = first >= latest
        stop = passages.ALL_CHUNKS.stop if self._is_latest else first + self._fact.chunks
        self.wanted = self._fact.version, first, stop
        self._commitments, self._folded = sha256(), sha256()
        self.count = 0
        self.is_newer = False

    def take(self, row: StoredPassage, keys: Keyring) -> None:
        self.count += 1
        try:
            chunk = row.open(keys)
        except LedgerBroken:
            self._commitments.update(b"forged")
        except Newer:
            self.is_newer = True
        else:
            self._commitments.update(chunk.commitment)
            self._folded.update(sha256(fold(passage_text(chunk.passage)).encode()).digest())

    @property
    def problem(self) -> str:
        event, erased = self.event, self._erased
        if self.is_newer:
            return ""
        if erased and (self.count or (event.commitment and not event.erased)):
            fault = "was erased, and its text is back"
        elif not erased and event.erased:
            fault = "has lost its content, and no erasure accounts for it"
        elif not erased and self._commitments.digest() != self._fact.passages_hash:
            fault = "has a passage that was edited, added or removed"
        elif self._is_latest and self._in_table != self._folded.digest():
            fault = "is not as it should be in the table `chunks`"
        else:
            return ""
        return f"document version {self._fact.version} {fault}"


async def added_by(connection: Connection, keys: Keyring, events: Sequence[Event]) -> list[Added]:
    """Reads the passages that these events added, a page at a time, however large a document is."""
    found = await rows(connection, _VERSIONS, (int_array(fact_of(event).version for event in events),))
    versions, unknown = {version: state for version, *state in found}, (False, 0, sha256().digest())
    added = [Added(event, *versions.get(fact_of(event).version, unknown)) for event in events]
    async for page in passages.in_ranges(connection, [each.wanted for each in added]):
        for at, passage in page:
            added[at].take(passage, keys)
    return added
