"""AuditService, which audit.proto documents."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from leafscar.api.gate import Pass, needs
from leafscar.api.paging import Page
from leafscar.audit.export import Prover
from leafscar.audit.queries import Queries
from leafscar.audit.verify import Verifier
from leafscar.corpus.documents import Documents, document_key
from leafscar.errors import NotFound
from leafscar.ledger.store import Ledger
from leafscar.record import replay
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.common_pb2 import ROLE_AUDIT
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import RecordRead

_STREAM = re.compile(r"access|log|releases|(runs|callers|corpora)/[a-z2-7]{20}(/retention|/reviews)?")


@dataclass(frozen=True)
class AuditService:
    ledger: Ledger
    queries: Queries
    documents: Documents
    prover: Prover
    verifier: Verifier

    @needs(ROLE_AUDIT)
    async def ListRuns(self, request: api.ListRunsRequest, call: Pass) -> api.ListRunsResponse:
        await self._note(call)
        page = Page(request, "")
        found = await self.queries.runs(call.found, request, page.after, page.limit)
        runs, token = page.cut(found, lambda run: run.name)
        return api.ListRunsResponse(runs=runs, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def DescribeRun(self, request: api.DescribeRunRequest, call: Pass) -> api.DescribeRunResponse:
        await self._note(call)
        return api.DescribeRunResponse(run=await self.queries.run(call.run))

    @needs(ROLE_AUDIT)
    async def ListEvents(self, request: api.ListEventsRequest, call: Pass) -> api.ListEventsResponse:
        await self._note(call)
        events, token = await self._events(call.run, Page(request, 0))
        return api.ListEventsResponse(events=events, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def ListStream(self, request: api.ListStreamRequest, call: Pass) -> api.ListStreamResponse:
        await self._note(call, stream=request.stream)
        events, token = await self._events(request.stream, Page(request, 0))
        if not call.is_admin:
            await self.documents.withhold_from(call.caller.groups, events)
        return api.ListStreamResponse(events=events, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def GetContext(self, request: api.GetContextRequest, call: Pass) -> api.GetContextResponse:
        await self._note(call)
        return await asyncio.to_thread(
            replay.context_at, await self.ledger.read_history(call.run), request.turn
        )

    @needs(ROLE_AUDIT)
    async def TraceChunk(self, request: api.TraceChunkRequest, call: Pass) -> api.TraceChunkResponse:
        await self._note(call)
        return replay.trace_chunk(await self.ledger.read_history(call.run), request.chunk_id)

    @needs(ROLE_AUDIT)
    async def ListExposures(self, request: api.ListExposuresRequest, call: Pass) -> api.ListExposuresResponse:
        await self._note(call, document_id=request.document_id)
        page = Page(request, "")
        found = await self.queries.exposures(
            call.corpus,
            request.document_id,
            candidates=request.candidates,
            after=page.after,
            limit=page.limit,
        )
        exposures, token = page.cut(found, lambda exposure: exposure.run)
        return api.ListExposuresResponse(exposures=exposures, next_page_token=token)

    @needs(ROLE_AUDIT)
    async def ListVersions(self, request: api.ListVersionsRequest, call: Pass) -> api.ListVersionsResponse:
        await self._note(call, document_id=request.document_id)
        page = Page(request, 0)
        found = await self.documents.history(call.corpus, request.document_id, page.after, page.limit)
        versions, token = page.cut([version.described for version in found], lambda version: version.version)
        if not call.is_admin:
            await self.documents.withhold(call.caller.groups, versions)
        return api.ListVersionsResponse(versions=versions, next_page_token=token)

    @needs(ROLE_AUDIT, while_halted=True, throughout=True)
    async def VerifyLedger(
        self, request: api.VerifyLedgerRequest, call: Pass
    ) -> AsyncIterator[api.VerifyLedgerResponse]:
        await self._note(call)
        async for finding in self.verifier.verify(self.prover.notary):
            yield finding

    @needs(ROLE_AUDIT, throughout=True)
    async def ExportRun(
        self, request: api.ExportRunRequest, call: Pass
    ) -> AsyncIterator[api.ExportRunResponse]:
        await self._note(call)
        async for data in self.prover.export(call.run):
            yield api.ExportRunResponse(data=data)

    @needs(ROLE_AUDIT)
    async def ProveInclusion(
        self, request: api.ProveInclusionRequest, call: Pass
    ) -> api.ProveInclusionResponse:
        await self._note(call, stream=request.stream)
        return await self.prover.inclusion(request.stream, request.seq)

    @needs(ROLE_AUDIT)
    async def ProveConsistency(
        self, request: api.ProveConsistencyRequest, call: Pass
    ) -> api.ProveConsistencyResponse:
        await self._note(call)
        return await self.prover.consistency(request.old_size)

    @needs(while_halted=True)
    async def GetVerifierKeys(
        self, request: api.GetVerifierKeysRequest, call: Pass
    ) -> api.GetVerifierKeysResponse:
        return api.GetVerifierKeysResponse(verifier_keys=self.ledger.keys.verifier_keys)

    async def _events(self, stream: str, page: Page[int]) -> tuple[list[Event], str]:
        return page.cut(await self.queries.events(stream, page.after, page.limit), lambda event: event.seq)

    async def _note(self, call: Pass, *, document_id: str = "", stream: str | None = None) -> None:
        """Records the read, before it happens."""
        if stream is not None and not _STREAM.fullmatch(stream):  # A record must hold no free text.
            raise NotFound(
                "A stream is access, log, releases, runs/ID, callers/ID, or corpora/ID and its /retention "
                "or /reviews."
            )
        read = RecordRead(method=call.method, corpus=call.found.id if call.found else "", run=call.run)
        read.stream = stream or ""
        read.document_key = document_id and document_key(self.ledger.keys, call.corpus, document_id)
        await self.ledger.record(call.caller.actor, call.author, Event(record_read=read))
