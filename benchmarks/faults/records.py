"""Operations on documents: ingest, delete, erase, and the holds that block erasure.

A document's ingests, deletions and erasures take turns, so that their order is known. Holds race with them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from random import Random

from benchmarks.faults import texts
from benchmarks.faults.callers import Caller
from benchmarks.faults.told import NEVER, Document, Hold, Told
from leafscar.errors import ErasureBlocked, NotFound
from leafscar.v1 import corpus_pb2, retention_pb2

_REASON = "A fault run."
_FEWEST = 20  # Removals leave this many current documents in a corpus, so that searches find some.
_AT_FIRST = 50


class Records:
    def __init__(self, told: Told, corpora: Sequence[str], admin: Caller) -> None:
        self._told, self._corpora, self._admin = told, corpora, admin
        self._numbers = count(1)
        self._busy: set[str] = set()
        self._releasable: list[tuple[Document, Hold]] = []

    async def prepare(self, dice: Random) -> None:
        """Fills the corpora. However short the run, one document is erased, and one stays under a hold."""
        for number, corpus in enumerate(self._corpora):
            await self._ingest(f"first-{number}", dice, [self._new(corpus) for _ in range(_AT_FIRST)])
        held, erased = self._told.documents[:2]
        await self._hold("first-hold", held)
        self._releasable.clear()
        await self._erase("first-refusal", held)
        await self._erase("first-erasure", erased)

    async def ingest(self, request_id: str, dice: Random) -> None:
        """A new document, and new versions of up to two others, which may have been deleted."""
        corpus = dice.choice(self._corpora)
        others = dice.sample(self._idle(corpus), dice.randrange(3))
        await self._ingest(request_id, dice, [self._new(corpus), *others])

    async def delete(self, request_id: str, dice: Random) -> None:
        if current := [document for document in self._removable(dice) if not document.deleted]:
            document = dice.choice(current)
            request = corpus_pb2.DeleteDocumentsRequest(
                corpus=document.corpus, document_ids=[document.id], request_id=request_id
            )
            with self._turn(document):
                await self._admin.send("corpus_service.DeleteDocuments", request)
                document.deleted = True

    async def erase(self, request_id: str, dice: Random) -> None:
        """It prefers a document that a run has just been shown, or one that is held."""
        if documents := self._removable(dice):
            latest = max(documents, key=lambda document: self._told.shown.get(document.marker, 0))
            held = [document for document in documents if document.standing_holds]
            document = dice.choice(dice.choice([[latest], held or documents, documents, documents]))
            await self._erase(request_id, document, whole_runs=dice.random() < 0.25)

    async def hold(self, request_id: str, dice: Random) -> None:
        """It prefers a document that is being changed or erased."""
        kept = [document for document in self._told.documents if document.erased == NEVER]
        busy = [document for document in kept if document.id in self._busy]
        await self._hold(request_id, dice.choice(busy or kept))

    async def release(self, request_id: str, dice: Random) -> None:
        if not self._releasable:
            await self.hold(f"{request_id}-hold", dice)
        if self._releasable:
            document, hold = self._releasable.pop(dice.randrange(len(self._releasable)))
            request = retention_pb2.ReleaseHoldRequest(
                corpus=document.corpus, hold_id=hold.id, reason=_REASON, request_id=request_id
            )
            hold.released = (await self._admin.send("retention.ReleaseHold", request)).span

    async def _ingest(self, request_id: str, dice: Random, documents: Sequence[Document]) -> None:
        batch = [texts.document(dice, each.id, each.marker, each.revision + 1) for each in documents]
        request = corpus_pb2.IngestRequest(corpus=documents[0].corpus, documents=batch, request_id=request_id)
        with self._turn(*documents):
            await self._admin.send("corpus_service.Ingest", request)
            for document in documents:
                if not document.revision:
                    self._told.documents.append(document)
                document.revision, document.deleted = document.revision + 1, False

    async def _erase(self, request_id: str, document: Document, *, whole_runs: bool = False) -> None:
        request = retention_pb2.EraseDocumentRequest(
            corpus=document.corpus,
            document_id=document.id,
            reason=_REASON,
            whole_runs=whole_runs,
            request_id=request_id,
        )
        with self._turn(document):
            outcome = await self._admin.send("retention.EraseDocument", request, refusals=(ErasureBlocked,))
            if outcome.refusal:
                document.blocked.append(outcome.span)
            else:
                document.erased = outcome.span

    async def _hold(self, request_id: str, document: Document) -> None:
        request = retention_pb2.PlaceHoldRequest(
            corpus=document.corpus, document_id=document.id, reason=_REASON, request_id=request_id
        )
        outcome = await self._admin.send("retention.PlaceHold", request, refusals=(NotFound,))
        if outcome.refusal:
            document.not_found.append(outcome.span)
        else:
            document.holds.append(hold := Hold(outcome.reply.hold_id, outcome.span))
            self._releasable.append((document, hold))

    def _new(self, corpus: str) -> Document:
        number = next(self._numbers)
        return Document(corpus, f"document-{number}", texts.marker(number))

    def _idle(self, corpus: str) -> list[Document]:
        return [
            document
            for document in self._told.documents
            if document.corpus == corpus and document.erased == NEVER and document.id not in self._busy
        ]

    def _removable(self, dice: Random) -> list[Document]:
        documents = self._idle(dice.choice(self._corpora))
        return documents if sum(not document.deleted for document in documents) > _FEWEST else []

    @contextmanager
    def _turn(self, *documents: Document) -> Iterator[None]:
        """After a command with no outcome, its documents stay busy: nothing is known of them any more."""
        ids = {document.id for document in documents}
        self._busy |= ids
        yield
        self._busy -= ids
