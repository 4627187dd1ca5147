"""The search form, and the page that shows a run's steps as they happen."""

from contextlib import suppress

from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.stories import own_run
from leafscar.doors.console.visit import Visit, closing
from leafscar.errors import NotFound, PermissionDenied
from leafscar.record.format import short_id
from leafscar.report.page import POLICIES, asked
from leafscar.selectors import parse_labels
from leafscar.v1.search_pb2 import (
    CancelRunRequest,
    ListOwnRunsRequest,
    ListPoliciesRequest,
    SearchRequest,
    WatchRunRequest,
)

_RESULTS = _OWN_RUNS = 10


def watching(run: str) -> str:
    return f"/search/{run.removeprefix('runs/')}"


async def form(visit: Visit) -> Response:
    corpus, offered = visit.corpus("search"), await visit.search.ListPolicies(ListPoliciesRequest())
    policies = {name: POLICIES.get(name, name).capitalize() for name in offered.policies}
    own = None
    with suppress(NotFound, PermissionDenied):  # The form is still needed, to choose another collection.
        request = ListOwnRunsRequest(corpus=corpus, page_size=_OWN_RUNS, page_token=visit.form.text("page"))
        own = await visit.search.ListOwnRuns(request)
    return await visit.show(
        "search.html", own=own, corpus=corpus, policies=policies, most=_RESULTS, request_id=short_id()
    )


async def start(visit: Visit) -> Response:
    with visit.form:
        request = SearchRequest(
            corpus=visit.corpus("search"),
            other_corpora=[*map(str, visit.form.fields.getlist("also"))],
            follows=visit.form.text("follows"),
            query=visit.form.required("query", "Type a question."),
            policy=visit.form.text("policy"),
            top_k=_RESULTS,
            labels=visit.form.parsed("label", parse_labels),
            purpose=visit.form.text("purpose"),
            as_of=visit.form.day("as_of", end=True),
        )
        request.request_id = visit.request_id_for(request)
        async with closing(visit.search.Search(request)) as updates:
            return go_to(watching((await anext(updates)).event.stream))
    return await form(visit)


async def watch(visit: Visit) -> Response:
    try:
        summary = await own_run(visit, visit.run)
    except PermissionDenied:
        return go_to(f"/{visit.run}")  # An auditor who was sent this address gets the run's record.
    updates = visit.search.WatchRun(WatchRunRequest(run=visit.run))
    return visit.stream("watch.html", updates, summary=summary, asked=asked)


async def cancel(visit: Visit) -> Response:
    await visit.search.CancelRun(CancelRunRequest(run=visit.run))
    return go_to(f"/{visit.run}")
