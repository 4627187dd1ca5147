"""The search form, and the page that shows a run's steps as they happen."""

from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit, closing
from leafscar.record.format import short_id
from leafscar.report.page import asked
from leafscar.v1.search_pb2 import CancelRunRequest, GetRunRequest, SearchRequest, WatchRunRequest

_RESULTS = 10


async def form(visit: Visit) -> Response:
    return await visit.show("search.html", corpus=visit.corpus("search"), request_id=short_id())


async def start(visit: Visit) -> Response:
    request = SearchRequest(
        corpus=visit.corpus("search"),
        query=visit.text("query"),
        policy="single-pass" if visit.text("depth") == "quick" else "",
        top_k=_RESULTS,
        labels=visit.labels(),
        purpose=visit.text("purpose"),
        as_of=visit.day("as_of", end=True),
    )
    # A second click gets the same run. Going back and asking something else gets another.
    request.request_id = f"{visit.text('request')} {visit.site.secret('form', str(request))}"
    async with closing(visit.search.Search(request)) as updates:
        first = await anext(updates)
    return go_to(f"/search/{first.event.stream.removeprefix('runs/')}")


async def watch(visit: Visit) -> Response:
    summary = (await visit.search.GetRun(GetRunRequest(run=visit.run))).run
    return visit.stream(
        "watch.html", visit.search.WatchRun(WatchRunRequest(run=visit.run)), summary=summary, asked=asked
    )


async def cancel(visit: Visit) -> Response:
    await visit.search.CancelRun(CancelRunRequest(run=visit.run))
    return go_to(f"/{visit.run}")
