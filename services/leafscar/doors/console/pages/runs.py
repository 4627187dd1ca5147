"""Lists of runs, and packages of them."""

from starlette.responses import Response

from leafscar.doors.console.downloads import download
from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument
from leafscar.harness.names import word
from leafscar.v1.audit_pb2 import ExportPackageRequest, ListRunsRequest, ListStaleAnswersRequest
from leafscar.v1.common_pb2 import RUN_STATE_UNSPECIFIED, RunSelector, RunState

PAGE = 50

_STATES = {word(RunState, state): state for state in RunState.values() if state}
_ELSEWHERE = {"review": "/review", "records": "/requests", "search": "/search", "ingest": "/documents"}


def selector_of(visit: Visit) -> RunSelector:
    if (state := visit.text("state")) and state not in _STATES:
        raise InvalidArgument(f"A run's state is one of {', '.join(_STATES)}.")
    return RunSelector(
        users=filter(None, [visit.text("user")]),
        labels=visit.labels(),
        words=visit.text("words"),
        state=_STATES.get(state, RUN_STATE_UNSPECIFIED),
        since=visit.day("since"),
        until=visit.day("until", end=True),
    )


async def first_page(visit: Visit) -> Response:
    if not visit.may("audit"):
        path = next((path for role, path in _ELSEWHERE.items() if visit.may(role)), None)
        return go_to(path) if path else await visit.show("no_role.html")
    corpus, selector = visit.corpus("audit", or_every=True), selector_of(visit)
    listing = await visit.audit.ListRuns(
        ListRunsRequest(corpus=corpus, selector=selector, page_size=PAGE, page_token=visit.text("page"))
    )
    return await visit.show(
        "runs.html", corpus=corpus, listing=listing, states=_STATES, filtered=bool(selector.ByteSize())
    )


async def package(visit: Visit) -> Response:
    return await visit.show("package.html", corpus=visit.corpus("audit", or_every=True), states=_STATES)


async def export(visit: Visit) -> Response:
    return await download(visit.audit.ExportPackage(_package_of(visit)), "package.leafscar.zip")


async def check_export(visit: Visit) -> Response:
    """Builds the package and discards it, to show the error that an aborted download cannot report."""
    return visit.stream("package_check.html", visit.audit.ExportPackage(_package_of(visit)))


async def stale(visit: Visit) -> Response:
    corpus = visit.corpus("audit", or_every=True)
    request = ListStaleAnswersRequest(corpus=corpus, page_size=PAGE, page_token=visit.text("page"))
    return await visit.show("stale.html", corpus=corpus, listing=await visit.audit.ListStaleAnswers(request))


def _package_of(visit: Visit) -> ExportPackageRequest:
    return ExportPackageRequest(
        corpus=visit.corpus("audit", or_every=True),
        selector=selector_of(visit),
        everything_read=visit.text("contents") == "all",
    )
