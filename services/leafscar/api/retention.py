"""RetentionService, which retention.proto documents."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from leafscar.api.gate import Pass, needs
from leafscar.api.paging import Page
from leafscar.api.reads import note_read
from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents
from leafscar.corpus.needle import Needle
from leafscar.errors import InvalidArgument
from leafscar.ledger.notary import Notary
from leafscar.retention.batches import Batches
from leafscar.retention.disposal import Disposal
from leafscar.retention.erasure import Eraser
from leafscar.retention.finding import Finder
from leafscar.retention.forgetting import Forgetting, reason_for
from leafscar.retention.history import past_erasures
from leafscar.retention.holds import Holds, reason_of
from leafscar.retrieval.indexer import Indexer
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT, ROLE_RECORDS, RunSelector
from leafscar.v1.service_facts_pb2 import ErasureApplied, HoldScoped


@dataclass(frozen=True)
class RetentionService:
    eraser: Eraser
    holds: Holds
    documents: Documents
    notary: Notary
    indexer: Indexer

    @needs(ROLE_RECORDS, throughout=True)
    async def FindText(self, request: api.FindTextRequest, call: Pass) -> AsyncIterator[api.FindTextResponse]:
        needle, finder = Needle(request.text), Finder(self.documents.ledger)
        noted = await note_read(finder.ledger, call, text=request.text)
        async for update in finder.text(
            await self._corpora(call), needle, call.groups, everywhere=not call.found
        ):
            if isinstance(update, api.Progress):
                yield api.FindTextResponse(progress=update)
            elif update[1].item.event != noted:
                yield api.FindTextResponse(item=update[1].item)

    @needs(ROLE_RECORDS, throughout=True)
    async def EraseFound(
        self, request: api.EraseFoundRequest, call: Pass
    ) -> AsyncIterator[api.EraseFoundResponse]:
        reason_for(request)
        ledger, user = self.documents.ledger, RunSelector(users=[request.user]) if request.user else None
        await note_read(ledger, call, text=request.text, selector=user)
        forgetting = Forgetting(Finder(ledger), self._batches)
        async for response in forgetting.erase(call.author, await self._corpora(call), request, call.groups):
            yield response

    @needs(ROLE_RECORDS, throughout=True)
    async def Dispose(self, request: api.DisposeRequest, call: Pass) -> AsyncIterator[api.DisposeResponse]:
        await note_read(self.documents.ledger, call, selector=request.runs)
        async for response in Disposal(self.documents.ledger, self._batches).dispose(
            call.author, call.corpus, request
        ):
            yield response

    @needs(ROLE_RECORDS)
    async def EraseDocument(self, request: api.EraseDocumentRequest, call: Pass) -> api.EraseDocumentResponse:
        numbers = await self.documents.numbers(call.corpus, request.document_id)
        if request.versions or request.old_versions:
            asked = self.eraser.of_versions(_old(request, numbers), whole_runs=request.whole_runs)
        else:
            asked = self.eraser.of_document(call.corpus, request.document_id, whole_runs=request.whole_runs)
        erasure = await self._erase(call, asked, request)
        erasure.also_in.extend(await self.eraser.namesakes_holding(call.corpus, request.document_id))
        return api.EraseDocumentResponse(erasure=erasure)

    @needs(ROLE_RECORDS)
    async def EraseRun(self, request: api.EraseRunRequest, call: Pass) -> api.EraseRunResponse:
        return api.EraseRunResponse(erasure=await self._erase(call, self.eraser.of_run(call.run), request))

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def ListErasures(self, request: api.ListErasuresRequest, call: Pass) -> api.ListErasuresResponse:
        page, ledger = Page(request, call.corpus.version + 1), self.documents.ledger
        await note_read(ledger, call)
        erasures, token = page.cut(
            await past_erasures(ledger, call.corpus, page.after, page.limit), lambda each: each.seq
        )
        return api.ListErasuresResponse(erasures=erasures, next_page_token=token)

    @needs(ROLE_RECORDS)
    async def PlaceHold(self, request: api.PlaceHoldRequest, call: Pass) -> api.PlaceHoldResponse:
        if request.WhichOneof("subject") and not (request.document_id or request.held_run):
            raise InvalidArgument(
                "The document or run to hold is empty. Leave it out to hold the whole corpus."
            )
        selectors = {name: getattr(request, name) for name in ("runs", "documents") if request.HasField(name)}
        scope = HoldScoped.Content(**selectors)
        hold = await self.holds.place(
            call.author,
            call.corpus,
            request.document_id,
            request.held_run,
            request.reason,
            scope=scope if selectors else None,
            with_runs=request.with_runs,
        )
        await self.notary.publish_now()
        return api.PlaceHoldResponse(hold_id=hold, **await self.holds.matches(call.corpus, scope))

    @needs(ROLE_ADMIN)
    async def ReleaseHold(self, request: api.ReleaseHoldRequest, call: Pass) -> api.ReleaseHoldResponse:
        await self.holds.release(call.author, call.corpus, request.hold_id, request.reason)
        await self.notary.publish_now()
        return api.ReleaseHoldResponse()

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def ListHolds(self, request: api.ListHoldsRequest, call: Pass) -> api.ListHoldsResponse:
        page = Page(request, "")
        holds, token = page.cut(
            await self.holds.in_force(call.corpus, page.after, page.limit), lambda hold: hold.id
        )
        return api.ListHoldsResponse(
            holds=holds, next_page_token=token, retention_days=call.corpus.retention_days
        )

    @needs(ROLE_RECORDS)
    async def SetRetention(self, request: api.SetRetentionRequest, call: Pass) -> api.SetRetentionResponse:
        await self.holds.set_retention(
            call.author, call.corpus, request.days, request.reason, may_shorten=call.is_admin
        )
        await self.notary.publish_now()
        return api.SetRetentionResponse()

    @property
    def _batches(self) -> Batches:
        return Batches(self.eraser, self.notary, self.indexer)

    async def _corpora(self, call: Pass) -> list[Corpus]:
        """With none named, all, and the deleted among them: they keep their text.

        One whose name has gone to another is called by its id, which is what reaches it.
        """
        if call.found:
            return [call.found]
        async with self.documents.ledger.database.connection() as connection:
            every = sorted(await catalog.every(connection), key=lambda corpus: corpus.created)
        last = {corpus.name: corpus for corpus in every}
        return [each if last[each.name] is each else replace(each, name=each.id) for each in every]

    async def _erase(
        self, call: Pass, asked: ErasureApplied, request: api.EraseDocumentRequest | api.EraseRunRequest
    ) -> api.Erasure:
        if request.preview:
            asked.content.override_retention = request.override_retention
            return await self.eraser.preview(call.corpus, asked)
        asked.content.CopyFrom(reason_of(request.reason, request.override_retention))
        erasure = await self.eraser.erase(call.author, call.corpus, asked)
        await self._batches.settle(call.corpus)
        return erasure


def _old(request: api.EraseDocumentRequest, numbers: list[int]) -> list[int]:
    *old, latest = numbers
    if request.versions and request.old_versions:
        raise InvalidArgument("Name the versions to erase, or ask for all the old ones.")
    if latest in request.versions:
        raise InvalidArgument(
            f"Version {latest} is the latest. Ingest the corrected text first, or erase the document."
        )
    if others := set(request.versions).difference(old):
        raise InvalidArgument(
            f"The document has no version {min(others)}. `leafscar audit versions` lists them."
        )
    if not old:
        raise InvalidArgument("The document has only one version. Ingest the corrected text first.")
    return list(request.versions or old)
