"""CorpusService, which corpus.proto documents."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from leafscar.corpus.catalog import Catalog, Corpus
from leafscar.corpus.documents import Documents, not_found
from leafscar.corpus.glossary import Glossaries
from leafscar.corpus.ingest.ingester import Ingester
from leafscar.corpus.ingest.narrowing import narrowed
from leafscar.corpus.reindex import Reindexer
from leafscar.doors.gate import CallContext, needs
from leafscar.doors.servicers.paging import Page
from leafscar.doors.servicers.reads import note_read
from leafscar.errors import InvalidArgument, NotFound, PermissionDenied
from leafscar.governance.access.directory import Directory
from leafscar.governance.access.listings import Listings
from leafscar.governance.access.permissions import Permissions
from leafscar.governance.access.reading import EVERYTHING, Reader
from leafscar.harness.state import index_of
from leafscar.ledger import Ledger
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.v1 import corpus_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT, ROLE_INGEST, ROLE_RECORDS, ROLE_REVIEW, ROLE_SEARCH
from leafscar.v1.service_facts_pb2 import INGESTED_UNCHANGED


@dataclass(frozen=True)
class CorpusService:
    ledger: Ledger
    catalog: Catalog
    listings: Listings
    documents: Documents
    directory: Directory
    ingester: Ingester
    permissions: Permissions
    reindexer: Reindexer
    checkpointer: Checkpointer
    glossaries: Glossaries

    @needs(ROLE_INGEST)
    async def CreateCorpus(
        self, request: api.CreateCorpusRequest, call: CallContext
    ) -> api.CreateCorpusResponse:
        corpus = await self.catalog.create(call.author, request.name, request.analyzer, request.chunk_tokens)
        return api.CreateCorpusResponse(corpus=await self.listings.describe(corpus, _lister(call)))

    @needs(ROLE_SEARCH, ROLE_INGEST, ROLE_REVIEW, ROLE_AUDIT, ROLE_RECORDS)
    async def GetCorpus(self, request: api.GetCorpusRequest, call: CallContext) -> api.GetCorpusResponse:
        return api.GetCorpusResponse(corpus=await self.listings.describe(call.live_corpus, _lister(call)))

    @needs()
    async def ListCorpora(
        self, request: api.ListCorporaRequest, call: CallContext
    ) -> api.ListCorporaResponse:
        page = Page(request, "")
        keys = None if self.permissions.is_root(call.caller) else self.permissions.keys_of(call.caller)
        described, after = list[api.Corpus](), page.after
        while len(described) < page.limit and (found := await self.listings.corpora(keys, after, page.limit)):
            after = found[-1].name
            for corpus in found:
                with suppress(PermissionDenied):  # The app may not act for its user there.
                    described.append(
                        await self.listings.describe(corpus, await self._counted_for(call, corpus))
                    )
        corpora, token = page.cut(described, lambda corpus: corpus.name)
        return api.ListCorporaResponse(corpora=corpora, next_page_token=token)

    @needs(ROLE_ADMIN)
    async def DeleteCorpus(
        self, request: api.DeleteCorpusRequest, call: CallContext
    ) -> api.DeleteCorpusResponse:
        await self.catalog.delete(call.author, call.corpus)
        await self.checkpointer.publish_now()
        return api.DeleteCorpusResponse()

    @needs(ROLE_ADMIN, throughout=True)
    async def ReindexCorpus(
        self, request: api.ReindexCorpusRequest, call: CallContext
    ) -> AsyncIterator[api.ReindexCorpusResponse]:
        if request.candidate and (request.analyzer or request.chunk_tokens):
            raise InvalidArgument(
                "A candidate has only an embedder of its own, and no analyzer or chunk size."
            )
        async for progress in (
            self.reindexer.embed_for_candidate(call.live_corpus)
            if request.candidate
            else self.reindexer.reindex(call.author, call.live_corpus, request.analyzer, request.chunk_tokens)
        ):
            yield progress
        reindexed = await self.catalog.refreshed(call.corpus)
        yield api.ReindexCorpusResponse(corpus=await self.listings.describe(reindexed, EVERYTHING))

    @needs(ROLE_INGEST)
    async def SetGlossary(
        self, request: api.SetGlossaryRequest, call: CallContext
    ) -> api.SetGlossaryResponse:
        return api.SetGlossaryResponse(
            glossary=await self.glossaries.set(call.author, call.live_corpus, request.text)
        )

    @needs(ROLE_SEARCH, ROLE_INGEST, ROLE_AUDIT)
    async def GetGlossary(
        self, request: api.GetGlossaryRequest, call: CallContext
    ) -> api.GetGlossaryResponse:
        corpus = call.corpus if call.reader.with_deleted else call.live_corpus
        if request.version not in (0, corpus.glossary_seq) and not call.reader.with_deleted:
            raise PermissionDenied("An earlier version of the glossary needs the audit role.")
        return api.GetGlossaryResponse(
            glossary=await self.glossaries.get(corpus, request.version or corpus.glossary_seq)
        )

    @needs(ROLE_INGEST)
    async def Ingest(
        self, request: api.IngestRequest, call: CallContext
    ) -> AsyncIterator[api.IngestResponse]:
        if request.allow_erased and not call.is_admin:
            raise PermissionDenied("Only an admin may let an erased document back in.")
        await self.documents.respell(call.live_corpus, request.documents)
        if await self._hidden_from_user(call, [document.id for document in request.documents]):
            raise PermissionDenied("The batch would replace a document that this user may not read.")
        if any(document.keeps_text for document in request.documents):
            if len(request.documents) > 1:
                raise InvalidArgument("A document that keeps its text must be alone in its batch.")
            if not (document := await narrowed(self.documents, call.live_corpus, request.documents[0])):
                yield api.IngestResponse(outcomes=[api.IngestOutcome(ingested=INGESTED_UNCHANGED)])
                return
            request.documents[0].CopyFrom(document)
        async for response in self.ingester.ingest(call.author, call.live_corpus, request):
            if response.corpus_version and any(each.readers or each.denied for each in request.documents):
                await self.checkpointer.publish_now()
            yield response

    @needs(ROLE_SEARCH, ROLE_INGEST, ROLE_AUDIT)
    async def GetDocument(
        self, request: api.GetDocumentRequest, call: CallContext
    ) -> api.GetDocumentResponse:
        version = await self._readable(call, request.document_id, request.version)
        page = Page(request, 0)
        await note_read(self.ledger, call, document_id=request.document_id, version=version.version)
        found = await self.documents.chunks(version, page.after, page.limit)
        chunks, token = page.cut(found, lambda chunk: index_of(chunk.id) + 1)
        return api.GetDocumentResponse(document=version, chunks=chunks, next_page_token=token)

    @needs(ROLE_SEARCH, ROLE_INGEST, ROLE_AUDIT)
    async def ListDocuments(
        self, request: api.ListDocumentsRequest, call: CallContext
    ) -> api.ListDocumentsResponse:
        page = Page(request, 0)
        found = await self.listings.documents(
            call.live_corpus, _lister(call), page.after, page.limit, restricted=request.restricted
        )
        described = [version.described for version in found]
        await self.listings.withhold(call.reader, described)
        documents, token = page.cut(described, lambda document: document.version)
        return api.ListDocumentsResponse(documents=documents, next_page_token=token)

    @needs(ROLE_INGEST)
    async def ListFingerprints(
        self, request: api.ListFingerprintsRequest, call: CallContext
    ) -> api.ListFingerprintsResponse:
        page = Page(request, 0)
        found = await self.listings.fingerprints(
            call.live_corpus, _lister(call), request.sources, page.after, page.limit
        )
        listed, token = page.cut(found, lambda each: each.version)
        return api.ListFingerprintsResponse(fingerprints=listed, next_page_token=token)

    @needs(ROLE_SEARCH, ROLE_INGEST, ROLE_AUDIT)
    async def FindDocuments(
        self, request: api.FindDocumentsRequest, call: CallContext
    ) -> api.FindDocumentsResponse:
        corpus, page = call.corpus if ROLE_AUDIT in call.roles else call.live_corpus, Page(request, 0)
        found = await self.directory.page(corpus, call.reader, request.name, page.after, page.limit)
        if request.name and not (found or page.after):
            alike = await self.directory.suggestions(corpus, call.reader, request.name)
            return api.FindDocumentsResponse(suggestions=alike)
        documents, token = page.cut(found, lambda document: document.version)
        return api.FindDocumentsResponse(documents=documents, next_page_token=token)

    @needs(ROLE_INGEST)
    async def DeleteDocuments(
        self, request: api.DeleteDocumentsRequest, call: CallContext
    ) -> api.DeleteDocumentsResponse:
        if hidden := await self._hidden_from_user(call, request.document_ids):
            raise not_found(call.corpus, hidden[0])
        kept = await self.documents.delete(call.author, call.live_corpus, request)
        await self.checkpointer.publish_now()
        return api.DeleteDocumentsResponse(kept=kept)

    async def _readable(self, call: CallContext, document_id: str, number: int) -> api.DocumentVersion:
        """Says why a version cannot be read only to a caller who may know that it exists."""
        absent, named = not_found(call.corpus, document_id), f"The document {document_id[:200]!r}"
        if not (found := await self.documents.get(call.live_corpus, document_id, number)):
            raise absent
        version, may_know = found.described, ROLE_AUDIT in call.roles or _lister(call) is EVERYTHING
        if version.erased:
            raise NotFound(f"{named}, or that version of it, was erased.") if may_know else absent
        if await self.listings.is_hidden(replace(call.reader, with_deleted=True), version.version):
            raise (
                NotFound(f"{named} is restricted, and you are not among its readers.") if may_know else absent
            )
        if (version.valid_to and not number) or await self.listings.is_hidden(call.reader, version.version):
            raise NotFound(f"{named} was deleted. An auditor can still read its versions.")
        return version

    async def _hidden_from_user(self, call: CallContext, document_ids: Sequence[str]) -> list[str]:
        if not call.caller.delegation:
            return []
        return await self.listings.hidden(call.corpus, call.caller.clearance, document_ids)

    async def _counted_for(self, call: CallContext, corpus: Corpus) -> Reader:
        if call.caller.delegation:
            return Reader.of(*await self.permissions.standing(call.caller, corpus.id))
        return _lister(call)


def _lister(call: CallContext) -> Reader:
    """A caller who may replace or delete any document may also list them all, which a sync needs."""
    return EVERYTHING if ROLE_INGEST in call.roles and not call.caller.delegation else call.reader
