"""RetentionService, which retention.proto documents."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents, document_key
from leafscar.corpus.text.search_term import SearchTerm
from leafscar.doors.gate import CallContext, needs
from leafscar.doors.servicers.paging import Page
from leafscar.doors.servicers.reads import note_read
from leafscar.errors import ErasureBlocked, InvalidArgument, PermissionDenied
from leafscar.governance.retention.disposal import Disposal
from leafscar.governance.retention.erasure import Eraser
from leafscar.governance.retention.finding import Finder, LeftOut
from leafscar.governance.retention.history import History
from leafscar.governance.retention.holds import Holds, reason_of
from leafscar.governance.retention.items import is_request
from leafscar.governance.retention.plan import Order, Subject, fingerprint, time_of
from leafscar.governance.retention.subject_eraser import SubjectEraser, reason_for
from leafscar.ledger import Ledger
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT, ROLE_RECORDS, RunSelector
from leafscar.v1.service_facts_pb2 import ErasureApplied, HoldScoped


@dataclass(frozen=True)
class RetentionService:
    ledger: Ledger
    eraser: Eraser
    finder: Finder
    subject_eraser: SubjectEraser
    disposal: Disposal
    holds: Holds
    history: History
    documents: Documents
    checkpointer: Checkpointer

    @needs(ROLE_RECORDS, throughout=True)
    async def FindText(
        self, request: api.FindTextRequest, call: CallContext
    ) -> AsyncIterator[api.FindTextResponse]:
        term = SearchTerm(request.text, partial=request.partial)
        await note_read(self.ledger, call)
        noted = ""
        async for update in self.finder.text(
            await self._corpora(call), term, call.reader, everywhere=not call.found
        ):
            if isinstance(update, api.Progress):
                yield api.FindTextResponse(progress=update)
            elif isinstance(update, LeftOut):
                for counted in update.updates:
                    yield api.FindTextResponse(**counted)
            elif not noted or update[1].item.event != noted:
                if not (noted or is_request(update[1].item)):
                    noted = await note_read(self.ledger, call, text=request.text)
                yield api.FindTextResponse(item=update[1].item)

    @needs(ROLE_RECORDS, throughout=True)
    async def EraseFound(
        self, request: api.EraseFoundRequest, call: CallContext
    ) -> AsyncIterator[api.EraseFoundResponse]:
        _check_override(call, request.override_retention)
        reason_for(request)
        user = RunSelector(users=[request.user]) if request.user else None
        await note_read(self.ledger, call)
        is_noted = not request.preview  # An erasure does not put on record the text that it takes off it.
        async for response in self.subject_eraser.erase(
            call.author, await self._corpora(call), request, call.reader
        ):
            if response.HasField("item") and not (is_noted or is_request(response.item)):
                is_noted = bool(await note_read(self.ledger, call, text=request.text, selector=user))
            yield response

    @needs(ROLE_RECORDS, throughout=True)
    async def Dispose(
        self, request: api.DisposeRequest, call: CallContext
    ) -> AsyncIterator[api.DisposeResponse]:
        await note_read(self.ledger, call, selector=request.runs)
        async for response in self.disposal.dispose(call.author, call.corpus, request, call.reader):
            yield response

    @needs(ROLE_RECORDS)
    async def EraseDocument(
        self, request: api.EraseDocumentRequest, call: CallContext
    ) -> api.EraseDocumentResponse:
        numbers = await self.documents.numbers(call.corpus, request.document_id)
        asked = ErasureApplied(whole_runs=request.whole_runs)
        if request.versions or request.old_versions:
            subjects = [Subject(version=each, whole=request.whole_runs) for each in _old(request, numbers)]
        else:
            asked.document_key = document_key(self.ledger.keys, call.corpus, request.document_id)
            subjects = [Subject(document=asked.document_key, whole=request.whole_runs)]
        erased_before = await self.documents.are_erased(numbers)
        erasure = await self._erase(call, asked, subjects, request)
        erasure.erased_before = erased_before
        erasure.also_in.extend(await self.eraser.namesakes_holding(call.corpus, request.document_id))
        return api.EraseDocumentResponse(erasure=erasure)

    @needs(ROLE_RECORDS)
    async def EraseRun(self, request: api.EraseRunRequest, call: CallContext) -> api.EraseRunResponse:
        if request.conversation:  # Every later run goes with the first.
            call = await self._about_first_run(call)
        asked, subject = ErasureApplied(run=call.run, whole_runs=True), Subject(run=call.run, whole=True)
        return api.EraseRunResponse(erasure=await self._erase(call, asked, [subject], request))

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def ListErasures(
        self, request: api.ListErasuresRequest, call: CallContext
    ) -> api.ListErasuresResponse:
        page = Page(request, "")
        await note_read(self.ledger, call)
        found = await self.history.erasures(call.found, request.previewed, page.after, page.limit)
        erasures, token = page.cut(found, lambda past: past.erasure.id)
        return api.ListErasuresResponse(erasures=erasures, next_page_token=token)

    @needs(ROLE_RECORDS)
    async def PlaceHold(self, request: api.PlaceHoldRequest, call: CallContext) -> api.PlaceHoldResponse:
        if request.WhichOneof("subject") and not (request.document_id or request.held_run):
            raise InvalidArgument(
                "The document or run to hold is empty. Leave it out to hold the whole corpus."
            )
        scope = _scope_in(request)
        hold = await self.holds.place(
            call.author,
            call.corpus,
            request.document_id,
            request.held_run,
            request.reason,
            scope=scope if scope.ListFields() else None,
            with_runs=request.with_runs,
        )
        await self.checkpointer.publish_now()
        return api.PlaceHoldResponse(
            hold_id=hold, **await self.holds.matches(call.corpus, scope, call.reader)
        )

    @needs(ROLE_ADMIN)
    async def ReleaseHold(
        self, request: api.ReleaseHoldRequest, call: CallContext
    ) -> api.ReleaseHoldResponse:
        await self.holds.release(call.author, call.corpus, request.hold_id, request.reason)
        await self.checkpointer.publish_now()
        return api.ReleaseHoldResponse()

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def ListHolds(self, request: api.ListHoldsRequest, call: CallContext) -> api.ListHoldsResponse:
        page = Page(request, "")
        found = await self.history.holds(call.found, page.after, page.limit, released=request.released)
        holds, token = page.cut(found, lambda hold: hold.id)
        days = call.found.retention_days if call.found else 0
        return api.ListHoldsResponse(holds=holds, next_page_token=token, retention_days=days)

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def GetHold(self, request: api.GetHoldRequest, call: CallContext) -> api.GetHoldResponse:
        hold = await self.history.hold(call.corpus, request.hold_id)
        scope = HoldScoped.Content() if hold.HasField("release") else _scope_in(hold)
        return api.GetHoldResponse(hold=hold, **await self.holds.matches(call.corpus, scope, call.reader))

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def CountDue(self, request: api.CountDueRequest, call: CallContext) -> api.CountDueResponse:
        return api.CountDueResponse(due=await self.disposal.count(call.found))

    @needs(ROLE_RECORDS)
    async def SetRetention(
        self, request: api.SetRetentionRequest, call: CallContext
    ) -> api.SetRetentionResponse:
        await self.holds.set_retention(
            call.author, call.corpus, request.days, request.reason, may_shorten=call.is_admin
        )
        await self.checkpointer.publish_now()
        return api.SetRetentionResponse()

    async def _about_first_run(self, call: CallContext) -> CallContext:
        """The corpora of a conversation's first run are among those of each later one, so the caller's role holds."""
        query = """SELECT name, corpus FROM runs
                   WHERE name = (SELECT coalesce(conversation, name) FROM runs WHERE name = %s)"""
        [(first, corpus)] = await self.ledger.database.rows(query, (call.run,))
        return replace(call, run=first, found=next(each for each in call.corpora if each.id == corpus))

    async def _corpora(self, call: CallContext) -> list[Corpus]:
        """The named corpus, or else all corpora, including deleted ones, which keep their text.

        A corpus whose name has been reused is listed under its id, which is the only way to address it.
        """
        if call.found:
            return [call.found]
        async with self.ledger.database.connection() as connection:
            every = sorted(await catalog.every(connection), key=lambda corpus: corpus.created)
        last = {corpus.name: corpus for corpus in every}
        return [each if last[each.name] is each else replace(each, name=each.id) for each in every]

    async def _erase(
        self,
        call: CallContext,
        asked: ErasureApplied,
        subjects: Sequence[Subject],
        request: api.EraseDocumentRequest | api.EraseRunRequest,
    ) -> api.Erasure:
        _check_override(call, request.override_retention)
        order = Order(asked, time_of(request.previewed), all_or_nothing=True)
        if request.preview:
            asked.content.override_retention = request.override_retention
            erasure, plan = await self.eraser.preview(call.corpus, order, subjects)
            erasure.fingerprint = fingerprint(order, [plan.digest])
            return erasure
        asked.previewed = request.previewed
        asked.content.CopyFrom(reason_of(request.reason, request.override_retention))
        erasure, _ = await self.eraser.erase(call.author, call.corpus, order, subjects, request.previewed)
        if erasure.blocked_by:
            raise ErasureBlocked(f"Nothing was erased: {erasure.blocked_by}. The refusal is on record.")
        await self.eraser.settle(call.corpus)
        return erasure


def _scope_in(hold: api.PlaceHoldRequest | api.Hold) -> HoldScoped.Content:
    return HoldScoped.Content(
        **{name: getattr(hold, name) for name in ("runs", "documents") if hold.HasField(name)}
    )


def _check_override(call: CallContext, why: str) -> None:
    if why and not call.is_admin:
        raise PermissionDenied("Only an admin may override the retention period, or shorten it.")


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
