"""AuditService, which audit.proto documents."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from leafscar.audit import exposures, ledger_state, stale
from leafscar.audit.export import PIECE_BYTES, Prover
from leafscar.audit.exposures import Exposures
from leafscar.audit.feed import Feed
from leafscar.audit.packages import Packer
from leafscar.audit.queries import Queries
from leafscar.audit.verification.verifier import Verifier
from leafscar.audit.why import Explainer
from leafscar.corpus.documents import Documents
from leafscar.doors.gate import CallContext, needs
from leafscar.doors.servicers.paging import Page
from leafscar.doors.servicers.reads import note_read
from leafscar.errors import InvalidArgument, NotFound
from leafscar.governance import selection
from leafscar.governance.access.directory import Directory
from leafscar.governance.access.listings import Listings
from leafscar.governance.access.reading import Reader
from leafscar.ledger import Ledger, verifications
from leafscar.operations.turns import in_thread
from leafscar.record import replay
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.common_pb2 import ROLE_AUDIT, ROLE_RECORDS
from leafscar.v1.events_pb2 import Event


@dataclass(frozen=True)
class AuditService:
    ledger: Ledger
    queries: Queries
    documents: Documents
    listings: Listings
    directory: Directory
    exposures: Exposures
    explainer: Explainer
    prover: Prover
    packer: Packer
    verifier: Verifier
    feed: Feed

    @needs(ROLE_AUDIT)
    async def ListRuns(self, request: api.ListRunsRequest, call: CallContext) -> api.ListRunsResponse:
        page = Page(request, "")
        found = await self.queries.runs(call.found, request, call.reader, page.after, page.limit)
        await note_read(self.ledger, call, selector=request.selector if found else None)
        runs, token = page.cut(found, lambda run: run.name)
        closed = await selection.passed_over(self.ledger, call.found, request.selector, call.reader)
        return api.ListRunsResponse(runs=runs, next_page_token=token, closed_runs=closed)

    @needs(ROLE_AUDIT)
    async def DescribeRun(
        self, request: api.DescribeRunRequest, call: CallContext
    ) -> api.DescribeRunResponse:
        await note_read(self.ledger, call)
        return api.DescribeRunResponse(run=await self.queries.run(call.run, call.reader))

    @needs(ROLE_AUDIT)
    async def DescribeConversation(
        self, request: api.DescribeConversationRequest, call: CallContext
    ) -> api.DescribeConversationResponse:
        await note_read(self.ledger, call)
        page = Page(request, "", most=20)
        found = await self.queries.conversation(call.run, call.reader, page.after, page.limit)
        runs, token = page.cut(found, lambda run: run.name)
        return api.DescribeConversationResponse(runs=runs, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def ListEvents(self, request: api.ListEventsRequest, call: CallContext) -> api.ListEventsResponse:
        await note_read(self.ledger, call)
        events, token = await self._events(call.run, call.reader, Page(request, 0))
        return api.ListEventsResponse(events=events, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def ListStream(self, request: api.ListStreamRequest, call: CallContext) -> api.ListStreamResponse:
        await note_read(self.ledger, call, stream=request.stream)
        events, token = await self._events(request.stream, call.reader, Page(request, 0))
        return api.ListStreamResponse(events=events, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def GetContext(self, request: api.GetContextRequest, call: CallContext) -> api.GetContextResponse:
        await note_read(self.ledger, call)
        record = await call.reader.read_run(self.ledger, call.run)
        return await in_thread(replay.context_at, record.history, request.turn)

    @needs(ROLE_AUDIT)
    async def TraceChunk(self, request: api.TraceChunkRequest, call: CallContext) -> api.TraceChunkResponse:
        await note_read(self.ledger, call)
        record = await call.reader.read_run(self.ledger, call.run)
        return replay.trace_chunk(record.history, request.chunk_id)

    @needs(ROLE_AUDIT)
    async def ListExposures(
        self, request: api.ListExposuresRequest, call: CallContext
    ) -> api.ListExposuresResponse:
        await note_read(self.ledger, call, document_id=request.document_id)
        page = Page(request, "")
        found = await self.exposures.page(call.corpus, request, page.after, page.limit)
        listed, token = page.cut(found, exposures.place_of)
        return api.ListExposuresResponse(exposures=listed, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def ListStaleAnswers(
        self, request: api.ListStaleAnswersRequest, call: CallContext
    ) -> api.ListStaleAnswersResponse:
        await note_read(self.ledger, call)
        page = Page(request, "")
        answers, token = page.cut(
            await stale.page(self.ledger, call.found, call.reader, page.after, page.limit), stale.place_of
        )
        return api.ListStaleAnswersResponse(answers=answers, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def ExplainMissing(
        self, request: api.ExplainMissingRequest, call: CallContext
    ) -> api.ExplainMissingResponse:
        call, document_id = await self._locate(call, request)
        why = await self.explainer.explain(call.corpus, call.run, document_id, request.text, call.reader)
        why.corpus = call.corpus.address
        why.document_id, is_there = document_id, why.reason > api.MISSING_ERASED
        await note_read(self.ledger, call, document_id=document_id, text=request.text if is_there else "")
        return why

    @needs(ROLE_AUDIT)
    async def ListVersions(
        self, request: api.ListVersionsRequest, call: CallContext
    ) -> api.ListVersionsResponse:
        await note_read(self.ledger, call, document_id=request.document_id)
        page = Page(request, 0)
        found = await self.documents.history(call.corpus, request.document_id, page.after, page.limit)
        versions, token = page.cut([version.described for version in found], lambda version: version.version)
        await self.listings.withhold(call.reader, versions)
        return api.ListVersionsResponse(versions=versions, next_page_token=token)

    @needs(ROLE_AUDIT, while_halted=True, throughout=True)
    async def VerifyLedger(
        self, request: api.VerifyLedgerRequest, call: CallContext
    ) -> AsyncIterator[api.VerifyLedgerResponse]:
        await note_read(self.ledger, call)
        async for finding in self.verifier.verify(request, call.author):
            yield finding

    @needs(ROLE_AUDIT, throughout=True)
    async def TailLog(
        self, request: api.TailLogRequest, call: CallContext
    ) -> AsyncIterator[api.TailLogResponse]:
        await note_read(self.ledger, call)
        async for response in self.feed.tail(request):
            yield response

    @needs(ROLE_AUDIT, while_halted=True)
    async def GetLastVerification(
        self, request: api.GetLastVerificationRequest, call: CallContext
    ) -> api.GetLastVerificationResponse:
        async with self.ledger.database.connection() as connection:
            last = await verifications.last(self.ledger.keys, connection)
        return api.GetLastVerificationResponse(event=last if last.seq else None)

    @needs(while_halted=True)
    async def GetLedgerState(
        self, request: api.GetLedgerStateRequest, call: CallContext
    ) -> api.GetLedgerStateResponse:
        return await ledger_state.state_of(self.ledger)

    @needs(ROLE_AUDIT, throughout=True)
    async def ExportRun(
        self, request: api.ExportRunRequest, call: CallContext
    ) -> AsyncIterator[api.ExportRunResponse]:
        await note_read(self.ledger, call)
        async for data in self.prover.export(call.run, call.reader, everything_read=request.everything_read):
            yield api.ExportRunResponse(data=data)

    @needs(ROLE_AUDIT, throughout=True)
    async def ExportPackage(
        self, request: api.ExportPackageRequest, call: CallContext
    ) -> AsyncIterator[api.ExportPackageResponse]:
        names = await self.packer.selected(call.found, request.selector, call.reader)
        await note_read(self.ledger, call, selector=request.selector)
        async for response in self.packer.export(call.found, names, request, call.reader):
            yield response

    @needs(ROLE_AUDIT, ROLE_RECORDS)
    async def ExportCertificate(
        self, request: api.ExportCertificateRequest, call: CallContext
    ) -> AsyncIterator[api.ExportCertificateResponse]:
        await note_read(self.ledger, call)
        data = await self.prover.certificate(call.corpus, request.erasure_id)
        for start in range(0, len(data), PIECE_BYTES):
            yield api.ExportCertificateResponse(data=data[start : start + PIECE_BYTES])

    @needs(ROLE_AUDIT)
    async def ProveInclusion(
        self, request: api.ProveInclusionRequest, call: CallContext
    ) -> api.ProveInclusionResponse:
        await note_read(self.ledger, call, stream=request.stream)
        return await self.prover.inclusion(request.stream, request.seq)

    @needs(ROLE_AUDIT)
    async def ProveConsistency(
        self, request: api.ProveConsistencyRequest, call: CallContext
    ) -> api.ProveConsistencyResponse:
        await note_read(self.ledger, call)
        return await self.prover.consistency(request.old_size)

    @needs(while_halted=True)
    async def GetVerifierKeys(
        self, request: api.GetVerifierKeysRequest, call: CallContext
    ) -> api.GetVerifierKeysResponse:
        return api.GetVerifierKeysResponse(verifier_keys=self.ledger.keys.verifier_keys)

    async def _locate(self, call: CallContext, asked: api.ExplainMissingRequest) -> tuple[CallContext, str]:
        """The call, about the one of the run's corpora that has the document, and the document's id."""
        corpora = [each for each in call.corpora if asked.in_corpus in ("", each.name, each.id)]
        found, absent = [], NotFound(f"The run did not search {asked.in_corpus[:100]!r}.")
        for corpus in corpora:
            try:
                id_ = await self.directory.id_of(corpus, call.reader, asked.document_id)
                await self.documents.numbers(corpus, id_)
                found.append((replace(call, found=corpus), id_))
            except NotFound as error:
                absent = error
        if len(found) > 1:
            names = " and ".join(each.corpus.name for each, _ in found)
            raise InvalidArgument(
                f"{names} each have such a document. Say which corpus you mean.", field="in_corpus"
            )
        if not found:
            raise absent
        return found[0]

    async def _events(self, stream: str, reader: Reader, page: Page[int]) -> tuple[list[Event], str]:
        return page.cut(
            await self.queries.events(stream, reader, page.after, page.limit), lambda event: event.seq
        )
