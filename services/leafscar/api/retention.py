"""RetentionService, which retention.proto documents."""

from dataclasses import dataclass

from leafscar.api.gate import Pass, needs
from leafscar.api.paging import Page
from leafscar.corpus.documents import Documents
from leafscar.errors import InvalidArgument, Unavailable
from leafscar.ledger.notary import Notary
from leafscar.retention.erasure import Eraser
from leafscar.retention.holds import Holds, reason_of
from leafscar.retrieval.indexer import Indexer
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT
from leafscar.v1.service_facts_pb2 import ErasureApplied


@dataclass(frozen=True)
class RetentionService:
    eraser: Eraser
    holds: Holds
    documents: Documents
    notary: Notary
    indexer: Indexer

    @needs(ROLE_ADMIN)
    async def EraseDocument(self, request: api.EraseDocumentRequest, call: Pass) -> api.EraseDocumentResponse:
        await self.documents.history(
            call.corpus, request.document_id, after=0, limit=1
        )  # Or it is not found.
        asked = self.eraser.of_document(call.corpus, request.document_id, whole_runs=request.whole_runs)
        erasure = await self._erase(call, asked, request)
        erasure.also_in.extend(await self.eraser.namesakes_holding(call.corpus, request.document_id))
        return api.EraseDocumentResponse(erasure=erasure)

    @needs(ROLE_ADMIN)
    async def EraseRun(self, request: api.EraseRunRequest, call: Pass) -> api.EraseRunResponse:
        return api.EraseRunResponse(erasure=await self._erase(call, self.eraser.of_run(call.run), request))

    @needs(ROLE_ADMIN)
    async def PlaceHold(self, request: api.PlaceHoldRequest, call: Pass) -> api.PlaceHoldResponse:
        if request.WhichOneof("subject") and not (request.document_id or request.held_run):
            raise InvalidArgument(
                "The document or run to hold is empty. Leave it out to hold the whole corpus."
            )
        hold = await self.holds.place(
            call.author, call.corpus, request.document_id, request.held_run, request.reason
        )
        return api.PlaceHoldResponse(hold_id=hold)

    @needs(ROLE_ADMIN)
    async def ReleaseHold(self, request: api.ReleaseHoldRequest, call: Pass) -> api.ReleaseHoldResponse:
        await self.holds.release(call.author, call.corpus, request.hold_id, request.reason)
        return api.ReleaseHoldResponse()

    @needs(ROLE_AUDIT)
    async def ListHolds(self, request: api.ListHoldsRequest, call: Pass) -> api.ListHoldsResponse:
        page = Page(request, "")
        holds, token = page.cut(
            await self.holds.in_force(call.corpus, page.after, page.limit), lambda hold: hold.id
        )
        return api.ListHoldsResponse(
            holds=holds, next_page_token=token, retention_days=call.corpus.retention_days
        )

    @needs(ROLE_ADMIN)
    async def SetRetention(self, request: api.SetRetentionRequest, call: Pass) -> api.SetRetentionResponse:
        await self.holds.set_retention(call.author, call.corpus, request.days, request.reason)
        return api.SetRetentionResponse()

    async def _erase(
        self, call: Pass, asked: ErasureApplied, request: api.EraseDocumentRequest | api.EraseRunRequest
    ) -> api.Erasure:
        """Answers only once the erasure would outlast a restore, and has reached the index."""
        if request.preview:
            return await self.eraser.preview(call.corpus, asked)
        asked.content.CopyFrom(reason_of(request.reason))
        erasure = await self.eraser.erase(call.author, call.corpus, asked)
        try:
            await self.notary.checkpoint()
            await self.indexer.catch_up(call.corpus)
        except Unavailable as error:
            raise Unavailable(
                f"The text is gone from Postgres, and the rest will follow unaided. {error}"
            ) from None
        return erasure
