"""BacktestService, which backtest.proto documents."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from leafscar.audit.queries import Queries
from leafscar.audit.questions import Questions
from leafscar.doors.gate import CallContext, needs
from leafscar.doors.servicers.paging import Page
from leafscar.doors.servicers.reads import note_read
from leafscar.governance.retention.holds import reason_of
from leafscar.ledger import Ledger
from leafscar.search.backtests.register import Register
from leafscar.search.backtests.reports import Reports
from leafscar.search.backtests.runner import Runner
from leafscar.v1 import backtest_pb2 as api
from leafscar.v1.common_pb2 import ROLE_AUDIT, ROLE_OVERSIGHT, ROLE_REVIEW


@dataclass(frozen=True)
class BacktestService:
    ledger: Ledger
    register: Register
    runner: Runner
    reports: Reports
    queries: Queries
    questions: Questions

    @needs(ROLE_OVERSIGHT)
    async def CreateBacktest(
        self, request: api.CreateBacktestRequest, call: CallContext
    ) -> api.CreateBacktestResponse:
        started = await self.register.plan(call.reader, call.live_corpus, request)
        await self.runner.check(started)
        started.asked = await note_read(self.ledger, call, selector=request.selector, whole=True)
        entry = await self.register.begin(call.author, call.corpus, started)
        return api.CreateBacktestResponse(backtest=await self.reports.describe(entry))

    @needs(ROLE_OVERSIGHT, throughout=True)
    async def RunBacktest(
        self, request: api.RunBacktestRequest, call: CallContext
    ) -> AsyncIterator[api.RunBacktestResponse]:
        entry = await self.register.get(call.corpus, request.backtest)
        total = len(entry.started.runs)
        if not entry.end:
            async for done in self.runner.run(call.author, call.reader, entry):
                yield api.RunBacktestResponse(done=done, total=total)
            entry = await self.register.get(call.corpus, request.backtest)
        yield api.RunBacktestResponse(done=total, total=total, backtest=await self.reports.describe(entry))

    @needs(ROLE_AUDIT)
    async def GetBacktest(
        self, request: api.GetBacktestRequest, call: CallContext
    ) -> api.GetBacktestResponse:
        entry = await self.register.get(call.corpus, request.backtest)
        await note_read(self.ledger, call, stream=entry.start.stream)
        if request.check:
            await self.reports.check(entry)
        return await self.reports.report(call.reader, entry)

    @needs(ROLE_AUDIT)
    async def ListBacktests(
        self, request: api.ListBacktestsRequest, call: CallContext
    ) -> api.ListBacktestsResponse:
        await note_read(self.ledger, call)
        page = Page(request, "", most=20)
        entries = await self.register.page(call.corpus, page.after, page.limit)
        listed, token = page.cut(
            [await self.reports.describe(each) for each in entries], lambda each: each.id
        )
        return api.ListBacktestsResponse(backtests=listed, next_page_token=token)

    @needs(ROLE_OVERSIGHT)
    async def ApproveBacktest(
        self, request: api.ApproveBacktestRequest, call: CallContext
    ) -> api.ApproveBacktestResponse:
        reason, entry = reason_of(request.reason), await self.register.get(call.corpus, request.backtest)
        await self.reports.check(entry)
        entry = await self.register.approve(call.author, entry, reason)
        return api.ApproveBacktestResponse(backtest=await self.reports.describe(entry))

    @needs(ROLE_AUDIT, ROLE_REVIEW)
    async def ListChanges(
        self, request: api.ListChangesRequest, call: CallContext
    ) -> api.ListChangesResponse:
        page = Page(request, 0)
        found = await self.queries.changes(call.found, page.after, page.limit)
        changes, token = page.cut(found, lambda change: change.seq)
        return api.ListChangesResponse(changes=changes, next_page_token=token)

    @needs(ROLE_AUDIT, throughout=True)
    async def ExportQuestions(
        self, request: api.ExportQuestionsRequest, call: CallContext
    ) -> AsyncIterator[api.ExportQuestionsResponse]:
        is_noted = False
        async for question in self.questions.export(call.reader, call.corpus, request.selector):
            is_noted = is_noted or bool(await note_read(self.ledger, call, selector=request.selector))
            yield question
