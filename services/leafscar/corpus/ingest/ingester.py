"""Ingests a batch of documents. The slow work comes first, and then one transaction commits them all."""

import asyncio
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from psycopg.errors import UndefinedTable

from leafscar.corpus import catalog, erased_texts, storage
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Version, current_versions, document_key
from leafscar.corpus.drafts import MAX_WEIGHT_BYTES, Draft, digest_of, objection, weight
from leafscar.corpus.embedding import Embedders, embed
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.ingest.admission import Admission
from leafscar.corpus.ingest.outcomes import ERASED, PERHAPS_ERASED, Decision, explained
from leafscar.corpus.vectors import Vectors
from leafscar.errors import FailedPrecondition, InvalidArgument, LeafscarError, Unavailable
from leafscar.ledger import Author, Ledger, requested
from leafscar.ledger.postgres import Connection, rows
from leafscar.operations.turns import in_thread, unhurried
from leafscar.record.format import passages_hash
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.corpus_pb2 import Document, IngestRequest, IngestResponse
from leafscar.v1.events_pb2 import Event

_BATCHES_AT_ONCE, _EVENTS_AT_ONCE = 2, 100

Decisions = dict[int, Decision]


@dataclass(frozen=True)
class Ingester:
    ledger: Ledger
    embedders: Embedders
    indexer: Indexer
    _turns: defaultdict[str, asyncio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: asyncio.Semaphore(_BATCHES_AT_ONCE))
    )
    """A semaphore for each corpus, so that a flood of batches for one uses bounded threads and memory."""

    async def ingest(
        self, author: Author, corpus: Corpus, request: IngestRequest
    ) -> AsyncIterator[IngestResponse]:
        """Yields progress and, once the batch is searchable, the outcome."""
        async with self._turns[corpus.id], aclosing(self._store(author, corpus, request)) as responses:
            async for response in responses:
                if not (response.corpus_version or request.dry_run):
                    yield response
        try:
            if not request.dry_run:
                await self.indexer.reach(corpus, response.corpus_version)
        except LeafscarError as error:
            kind = Unavailable if isinstance(error, Unavailable) else FailedPrecondition
            raise kind(f"The batch is stored, and will be searchable once indexed. {error}") from None
        yield response

    async def _store(
        self, author: Author, corpus: Corpus, request: IngestRequest
    ) -> AsyncGenerator[IngestResponse]:
        embedder = await self.embedders.of(corpus)
        drafts, causes = await in_thread(self._check, corpus, request.documents)
        async with self.ledger.database.connection() as connection:
            earlier = await self.ledger.repeated(connection, author)
            decisions, current = await self._compare(connection, corpus, drafts, request)
        decisions |= {at: Decision(facts.INGESTED_INVALID, cause) for at, cause in causes.items()}

        def respond(batch: facts.BatchIngested) -> IngestResponse:
            outcomes = (
                explained(outcome, request.documents[at], decisions[at])
                for at, outcome in enumerate(batch.outcomes)
            )
            return IngestResponse(outcomes=outcomes, corpus_version=batch.corpus_version)

        if earlier or request.dry_run:
            yield respond(
                earlier.batch_ingested if earlier else facts.BatchIngested(outcomes=_in_order(decisions))
            )
            return
        changed = {at: draft for at, draft in drafts.items() if decisions[at].is_new_version}
        await in_thread(_cut, changed.values(), corpus.chunk_tokens)

        vectors = await self._reusable(corpus, [current[d.key] for d in changed.values() if d.key in current])
        texts = list(
            {text: None for draft in changed.values() for text in draft.texts if text not in vectors}
        )
        async for done in embed(corpus, embedder, texts, into=vectors):
            yield IngestResponse(chunks_embedded=done, chunks_to_embed=len(texts))

        response = respond(await self._commit(author, corpus, request, drafts, vectors, decisions))
        response.chunks_embedded = response.chunks_to_embed = len(texts)
        yield response

    def _check(
        self, corpus: Corpus, documents: Sequence[Document]
    ) -> tuple[dict[int, Draft], dict[int, str]]:
        """By index in the batch: the valid documents' drafts, and why the others are invalid."""
        drafts, causes, ids, size = {}, {}, set(), corpus.chunk_tokens
        for at, document in enumerate(documents):
            if cause := objection(document, size) or ("Its id comes twice." if document.id in ids else ""):
                causes[at] = cause
            else:
                key = document_key(self.ledger.keys, corpus, document.id)
                drafts[at] = Draft(document, key, digest_of(document))
                ids.add(document.id)
        if sum(weight(draft.document, size) for draft in drafts.values()) > 2 * MAX_WEIGHT_BYTES:
            raise InvalidArgument(
                "The batch has too many pages, for the size of their metadata. Send several."
            )
        return drafts, causes

    async def _compare(
        self, connection: Connection, corpus: Corpus, drafts: Mapping[int, Draft], request: IngestRequest
    ) -> tuple[Decisions, dict[str, Version]]:
        current = await current_versions(connection, self.ledger.keys, [each.key for each in drafts.values()])
        decisions = await Admission(self.ledger.keys, corpus, request).decide(connection, drafts, current)
        if not request.allow_erased:
            differing = {
                at: draft
                for at, draft in drafts.items()
                if decisions[at].ingested != facts.INGESTED_UNCHANGED
            }
            await in_thread(self._key_texts, corpus, differing.values())
            barred = await self._barred(connection, corpus, differing.values(), current)
            new = [draft for draft in differing.values() if draft.key not in current]
            moved = await erased_texts.perhaps_under_a_prefix(connection, self.ledger.keys, corpus, new)
            decisions |= {at: PERHAPS_ERASED for at, draft in differing.items() if draft.key in moved}
            decisions |= {at: ERASED for at, draft in differing.items() if draft.key in barred}
        return decisions, current

    def _key_texts(self, corpus: Corpus, drafts: Iterable[Draft]) -> None:
        for draft in drafts:
            draft.text_key = draft.text_key or erased_texts.text_key(
                self.ledger.keys, corpus, draft.document.text
            )

    async def _barred(
        self,
        connection: Connection,
        corpus: Corpus,
        drafts: Collection[Draft],
        current: Mapping[str, Version],
    ) -> set[str]:
        """The documents that would bring back an erased id or text. A document may keep the text that it has now."""
        barred = await erased_texts.erased_ids(connection, [draft.key for draft in drafts])
        texts = await erased_texts.barred(connection, [draft.text_key for draft in drafts])
        for draft in (draft for draft in drafts if draft.text_key in texts):
            held = current.get(draft.key)
            if held is None or draft.text_key != await erased_texts.text_key_of(
                connection, self.ledger.keys, corpus, held.described.version
            ):
                barred.add(draft.key)
        return barred

    async def _reusable(self, corpus: Corpus, replaced: Sequence[Version]) -> dict[str, Vectors]:
        vectors: dict[str, Vectors] = {}
        async with self.ledger.database.connection() as connection:
            with suppress(UndefinedTable):  # A reindex has ended, as the commit will find.
                for version in replaced:
                    vectors |= await storage.vectors_by_text(connection, corpus, version.described.version)
        return vectors

    async def _commit(
        self,
        author: Author,
        corpus: Corpus,
        request: IngestRequest,
        drafts: Mapping[int, Draft],
        vectors: Mapping[str, Vectors],
        decisions: Decisions,
    ) -> facts.BatchIngested:
        async with self.ledger.database.transaction(corpus.id) as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return earlier.batch_ingested
            writer = await self.ledger.writer(connection, corpus.id, author)
            if not corpus.is_set_up_like(await catalog.live(connection, corpus.id)):
                raise Unavailable("The corpus was reindexed while this batch was embedded. Send it again.")
            # Another ingest, or an erasure, may have come while this one was embedding.
            pending = {
                at: draft for at, draft in drafts.items() if decisions[at].owner or decisions[at].original
            }
            again, current = await self._compare(connection, corpus, pending, request)
            if any(again[at].is_new_version and not draft.passages for at, draft in pending.items()):
                raise Unavailable(
                    "Another call changed one of the batch's documents meanwhile. Send it again."
                )
            decisions |= again
            changed = [at for at in pending if decisions[at].is_new_version]
            query = "SELECT nextval('version_numbers') FROM generate_series(1, %s)"
            numbers = [n for (n,) in await rows(connection, query, (len(changed),))]
            numbered = list(zip(numbers, changed, strict=True))
            new = [(version, 0, drafts[at]) for version, at in numbered]
            await storage.write_chunks(connection, self.ledger.keys, corpus, new, vectors)
            kept = [
                (current[draft.key].described.version, at)
                for at, draft in pending.items()
                if decisions[at].keeps_version
            ]
            async for version, at in unhurried([*numbered, *kept]):
                if original := decisions[at].original:
                    writer.add(
                        Event(original_recorded=facts.OriginalRecorded(version=version, content=original))
                    )
                if decisions[at].is_new_version:
                    writer.add(
                        Event(document_added=_added(version, drafts[at], decisions[at], corpus.chunk_tokens))
                    )
                if len(writer.staged) >= _EVENTS_AT_ONCE:  # Postgres ends a transaction that idles.
                    await writer.flush(connection)
            if claims := [
                facts.Claim(version=current[draft.key].described.version, owner=decisions[at].owner)
                for at, draft in pending.items()
                if decisions[at].owner and not decisions[at].is_new_version
            ]:
                writer.add(Event(documents_claimed=facts.DocumentsClaimed(claims=claims)))
            await writer.flush(connection)

            batch = facts.BatchIngested(corpus=corpus.id, corpus_version=writer.seq)
            batch.outcomes.extend(_in_order(decisions))
            if author.request:
                receipts = await self.ledger.writer(connection, author.actor, author)
                receipts.add(requested(Event(batch_ingested=batch), author))
                await receipts.flush(connection)
            return batch


def _cut(drafts: Iterable[Draft], chunk_tokens: int) -> None:
    for draft in drafts:
        draft.cut(chunk_tokens)


def _in_order(decisions: Decisions) -> list[facts.Ingested.ValueType]:
    return [decisions[at].ingested for at in sorted(decisions)]


def _added(version: int, draft: Draft, decision: Decision, chunk_tokens: int) -> facts.DocumentAdded:
    stored = decision.merged or draft
    document = stored.document
    content = facts.DocumentAdded.Content(
        id=document.id,
        title=document.title,
        metadata=document.metadata,
        readers=document.readers,
        digest=stored.digest,
        origin=document.origin if document.HasField("origin") else None,
        file_fields=document.file_fields,
        denied=document.denied,
    )
    if content.origin.folders:
        del content.origin.folders[:]
    return facts.DocumentAdded(
        document_key=draft.key,
        version=version,
        chunks=len(draft.passages),
        passages_hash=passages_hash(draft.passages),
        chunk_tokens=chunk_tokens,
        owner=decision.owner,
        content=content,
    )
