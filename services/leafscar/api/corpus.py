"""CorpusService, which corpus.proto documents."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from leafscar.access.permissions import Permissions
from leafscar.api.gate import Pass, needs
from leafscar.api.paging import Page
from leafscar.corpus.catalog import Catalog
from leafscar.corpus.documents import Documents, not_found
from leafscar.corpus.ingest import Ingester
from leafscar.errors import PermissionDenied
from leafscar.harness.state import index_of
from leafscar.maintenance.reindex import Reindexer
from leafscar.v1 import corpus_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT, ROLE_INGEST, ROLE_REVIEW, ROLE_SEARCH
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import RecordRead


@dataclass(frozen=True)
class CorpusService:
    catalog: Catalog
    documents: Documents
    ingester: Ingester
    permissions: Permissions
    reindexer: Reindexer

    @needs(ROLE_INGEST)
    async def CreateCorpus(self, request: api.CreateCorpusRequest, call: Pass) -> api.CreateCorpusResponse:
        corpus = await self.catalog.create(call.author, request.name, request.analyzer, request.chunk_tokens)
        return api.CreateCorpusResponse(corpus=await self.catalog.describe(corpus, None))

    @needs(ROLE_SEARCH, ROLE_INGEST, ROLE_REVIEW, ROLE_AUDIT)
    async def GetCorpus(self, request: api.GetCorpusRequest, call: Pass) -> api.GetCorpusResponse:
        return api.GetCorpusResponse(
            corpus=await self.catalog.describe(call.live_corpus, _listing_groups(call))
        )

    @needs()
    async def ListCorpora(self, request: api.ListCorporaRequest, call: Pass) -> api.ListCorporaResponse:
        page = Page(request, "")
        keys = None if call.roles else self.permissions.keys_of(call.caller)
        found = await self.catalog.granted_to(keys, page.after, page.limit)
        described = [await self.catalog.describe(corpus, _listing_groups(call)) for corpus in found]
        corpora, token = page.cut(described, lambda corpus: corpus.name)
        return api.ListCorporaResponse(corpora=corpora, next_page_token=token)

    @needs(ROLE_ADMIN)
    async def DeleteCorpus(self, request: api.DeleteCorpusRequest, call: Pass) -> api.DeleteCorpusResponse:
        await self.catalog.delete(call.author, call.corpus)
        return api.DeleteCorpusResponse()

    @needs(ROLE_ADMIN, throughout=True)
    async def ReindexCorpus(
        self, request: api.ReindexCorpusRequest, call: Pass
    ) -> AsyncIterator[api.ReindexCorpusResponse]:
        async for progress in self.reindexer.reindex(
            call.author, call.live_corpus, request.analyzer, request.chunk_tokens
        ):
            yield progress

    @needs(ROLE_INGEST)
    async def Ingest(self, request: api.IngestRequest, call: Pass) -> AsyncIterator[api.IngestResponse]:
        if request.allow_erased and not call.is_admin:
            raise PermissionDenied("Only an admin may let an erased document back in.")
        async for response in self.ingester.ingest(call.author, call.live_corpus, request):
            yield response

    @needs(ROLE_SEARCH, ROLE_INGEST)
    async def GetDocument(self, request: api.GetDocumentRequest, call: Pass) -> api.GetDocumentResponse:
        version = await self.documents.get(call.live_corpus, request.document_id)
        if version and not call.is_admin:
            await self.documents.withhold(call.caller.groups, [version.described])
        if version is None or version.described.withheld:
            raise not_found(call.corpus, request.document_id)
        page = Page(request, 0)
        read = RecordRead(method=call.method, corpus=call.corpus.id, document_key=version.key)
        await self.documents.ledger.record(call.caller.actor, call.author, Event(record_read=read))
        found = await self.documents.chunks(version.described, page.after, page.limit)
        chunks, token = page.cut(found, lambda chunk: index_of(chunk.id) + 1)
        return api.GetDocumentResponse(document=version.described, chunks=chunks, next_page_token=token)

    @needs(ROLE_SEARCH, ROLE_INGEST)
    async def ListDocuments(self, request: api.ListDocumentsRequest, call: Pass) -> api.ListDocumentsResponse:
        page = Page(request, 0)
        found = await self.documents.page(call.live_corpus, _listing_groups(call), page.after, page.limit)
        described = [version.described for version in found]
        if not call.is_admin:
            await self.documents.withhold(call.caller.groups, described)
        documents, token = page.cut(described, lambda document: document.version)
        return api.ListDocumentsResponse(documents=documents, next_page_token=token)

    @needs(ROLE_INGEST)
    async def DeleteDocuments(
        self, request: api.DeleteDocumentsRequest, call: Pass
    ) -> api.DeleteDocumentsResponse:
        await self.documents.delete(call.author, call.live_corpus, request.document_ids)
        return api.DeleteDocumentsResponse()


def _listing_groups(call: Pass) -> Sequence[str] | None:
    """Whoever may replace or delete any document may also know that it is there, which a sync needs."""
    return None if ROLE_INGEST in call.roles else call.caller.groups
