"""SearchService, which search.proto documents."""

from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format

from leafscar.audit.descriptions import with_answers
from leafscar.audit.queries import Queries
from leafscar.doors.gate import CallContext, needs, request_of
from leafscar.doors.servicers.paging import Page
from leafscar.doors.servicers.reads import note_read
from leafscar.errors import Erased, FailedPrecondition, InvalidArgument, PermissionDenied, ResourceExhausted
from leafscar.harness.actions import call_tools, give_answer
from leafscar.harness.render2.view import result_text
from leafscar.harness.tools import TOOLS
from leafscar.ledger import Ledger
from leafscar.operations.telemetry import Telemetry
from leafscar.record.summary import summarise
from leafscar.search.policies.base import Policies
from leafscar.search.prefetch import Prefetcher
from leafscar.search.runs.answering import Answering
from leafscar.search.runs.delivery import Delivery
from leafscar.search.runs.forks import ForkPoints
from leafscar.search.runs.starter import Starter
from leafscar.search.runs.steering import Steering
from leafscar.v1 import search_pb2 as api
from leafscar.v1.common_pb2 import ROLE_ADMIN, ROLE_AUDIT, ROLE_SEARCH
from leafscar.v1.events_pb2 import Event

_FORKS_SEARCH = "A fork searches, so it needs the search role too."


@dataclass(frozen=True)
class SearchService:
    ledger: Ledger
    prefetcher: Prefetcher
    starter: Starter
    fork_points: ForkPoints
    policies: Policies
    queries: Queries
    steering: Steering
    delivery: Delivery
    answering: Answering
    telemetry: Telemetry

    @needs(ROLE_SEARCH)
    async def Search(
        self, request: api.SearchRequest, call: CallContext
    ) -> AsyncIterator[api.SearchResponse]:
        run = await self._search(request, call)
        async for update in self.delivery.follow(call.caller, run, results_only=request.results_only):
            yield api.SearchResponse(**_as_field(update))

    @needs(ROLE_SEARCH)
    async def RunSearch(self, request: api.SearchRequest, call: CallContext) -> api.RunSearchResponse:
        run = await self._search(request, call)
        return api.RunSearchResponse(run=await self.delivery.outcome(call.caller, run))

    @needs(ROLE_SEARCH)
    async def WatchRun(
        self, request: api.WatchRunRequest, call: CallContext
    ) -> AsyncIterator[api.WatchRunResponse]:
        async for update in self.delivery.follow(call.caller, call.run, request.after_seq):
            yield api.WatchRunResponse(**_as_field(update))

    @needs(ROLE_SEARCH)
    async def GetRun(self, request: api.GetRunRequest, call: CallContext) -> api.GetRunResponse:
        run = await self.delivery.get(call.caller, call.run)
        return api.GetRunResponse(run=await with_answers(self.ledger, run))

    @needs(ROLE_SEARCH, ROLE_ADMIN)
    async def CancelRun(self, request: api.CancelRunRequest, call: CallContext) -> api.CancelRunResponse:
        return api.CancelRunResponse(
            state=summarise(await self.steering.cancel(call.caller.actor, call.run, call.author.user)).state
        )

    @needs(ROLE_SEARCH, ROLE_AUDIT)
    async def ForkRun(
        self, request: api.ForkRunRequest, call: CallContext
    ) -> AsyncIterator[api.ForkRunResponse]:
        if ROLE_SEARCH not in call.roles:
            raise PermissionDenied(_FORKS_SEARCH)
        run = await self._once(
            call, self.starter.fork(call.author, call.caller, call.roles, call.corpora, call.run, request)
        )
        async for update in self.delivery.follow(call.caller, run):
            yield api.ForkRunResponse(**_as_field(update))

    @needs(ROLE_SEARCH)
    async def ListOwnRuns(
        self, request: api.ListOwnRunsRequest, call: CallContext
    ) -> api.ListOwnRunsResponse:
        page = Page(request, "")
        found = await self.queries.own_runs(
            call.live_corpus, call.author, call.reader, page.after, page.limit
        )
        runs, token = page.cut(found, lambda run: run.name)
        return api.ListOwnRunsResponse(runs=runs, next_page_token=token)

    @needs(ROLE_SEARCH, ROLE_AUDIT)
    async def ListForks(self, request: api.ListForksRequest, call: CallContext) -> api.ListForksResponse:
        page, owner = Page(request, ""), None if ROLE_AUDIT in call.roles else call.author
        if not owner:
            await note_read(self.ledger, call)
        found = await self.queries.forks(call.run, owner, call.reader, page.after, page.limit)
        forks, token = page.cut(found, lambda fork: fork.name)
        undoable, obstacle = list[str](), _FORKS_SEARCH
        if ROLE_SEARCH in call.roles:
            undoable, obstacle = await self.fork_points.undoable(
                call.caller, await self.ledger.read_history(call.run)
            )
        return api.ListForksResponse(forks=forks, next_page_token=token, undoable=undoable, obstacle=obstacle)

    @needs()
    async def ListPolicies(
        self, request: api.ListPoliciesRequest, call: CallContext
    ) -> api.ListPoliciesResponse:
        return api.ListPoliciesResponse(
            policies=dict.fromkeys([self.policies.default, *self.policies.by_name])
        )

    @needs(ROLE_SEARCH)
    async def OpenRun(self, request: api.OpenRunRequest, call: CallContext) -> api.OpenRunResponse:
        search = api.SearchRequest(**{field.name: value for field, value in request.ListFields()})
        run = await self._once(
            call, self.starter.open(call.author, call.caller, call.roles, call.live_corpora, search)
        )
        return api.OpenRunResponse(run=await self.delivery.get(call.caller, run))

    @needs(ROLE_SEARCH)
    async def ExecuteTool(
        self, request: api.ExecuteToolRequest, call: CallContext
    ) -> api.ExecuteToolResponse:
        if not request.call_id:
            raise InvalidArgument("Give the call an id, so that sending it again is safe.")
        if request.tool not in TOOLS:
            raise InvalidArgument(
                f"There is no tool {request.tool[:40]!r}. The tools are {', '.join(TOOLS)}."
            )
        try:
            arguments = json_format.MessageToDict(request.arguments)
        except (ValueError, json_format.Error):
            raise InvalidArgument("The arguments hold a number that is not finite.") from None
        payload = api.ExecuteToolRequest(tool=request.tool, arguments=request.arguments)
        key = request_of(self.ledger.keys, "call", call.run, request.call_id, call.method, payload)
        response = call_tools(request.reasoning, [(request.tool, arguments)])
        run, turn, repeated = await self.steering.play(call.run, key, response)
        await self.delivery.check(call.caller, run)
        if run.erased:
            raise Erased(
                "The call is on record and is not run again, but its result was erased.", run=run.name
            )
        if repeated:
            self.telemetry.repeated_call()
        [made] = turn.calls
        text = result_text(made.but(gone=frozenset()))  # As at first, whatever has been pruned since.
        return api.ExecuteToolResponse(result=made.result, text=text, repeated=repeated)

    @needs(ROLE_SEARCH)
    async def CloseRun(self, request: api.CloseRunRequest, call: CallContext) -> api.CloseRunResponse:
        payload = api.CloseRunRequest(answer=request.answer)
        key = request_of(self.ledger.keys, "close", call.run, "", call.method, payload)  # A run closes once.
        run, _, _ = await self.steering.play(call.run, key, give_answer(request.reasoning, request.answer))
        return api.CloseRunResponse(run=await self.delivery.summarise(call.caller, run))

    @needs(ROLE_SEARCH)
    async def RecordAnswer(
        self, request: api.RecordAnswerRequest, call: CallContext
    ) -> api.RecordAnswerResponse:
        return api.RecordAnswerResponse(answer=await self.answering.record(call.author, call.caller, request))

    @needs(ROLE_SEARCH)
    async def RecordFeedback(
        self, request: api.RecordFeedbackRequest, call: CallContext
    ) -> api.RecordFeedbackResponse:
        return api.RecordFeedbackResponse(
            feedback=await self.answering.rate(call.author, call.caller, request)
        )

    async def _search(self, request: api.SearchRequest, call: CallContext) -> str:
        self.prefetcher.remember(request.corpus, call.live_corpus)
        return await self._once(
            call, self.starter.search(call.author, call.caller, call.roles, call.live_corpora, request)
        )

    async def _once(self, call: CallContext, start: Awaitable[str]) -> str:
        """A repeated request gets its original run, even if the request could not start a run now."""
        try:
            return await start
        except (InvalidArgument, FailedPrecondition, ResourceExhausted):
            if run := await self.starter.earlier(call.author):
                return run
            raise


def _as_field(update: Event | api.Run) -> dict[str, Any]:
    return {"event" if isinstance(update, Event) else "run": update}
