"""Lists of runs, and packages of them."""

from starlette.responses import Response

from leafscar.doors.console.downloads import download
from leafscar.doors.console.forms import Form
from leafscar.doors.console.site import PAGE, go_to
from leafscar.doors.console.visit import Visit, begun
from leafscar.errors import InvalidArgument
from leafscar.selectors import parse_labels
from leafscar.v1 import common_pb2 as common
from leafscar.v1.audit_pb2 import ExportPackageRequest, ListRunsRequest, ListStaleAnswersRequest
from leafscar.v1.common_pb2 import RunSelector

_STATES = {
    "": ("Any", RunSelector()),
    "running": ("Still running", RunSelector(state=common.RUN_STATE_RUNNING)),
    "completed": ("Completed", RunSelector(state=common.RUN_STATE_COMPLETED)),
    "failed": ("Failed", RunSelector(state=common.RUN_STATE_FAILED)),
    "cancelled": ("Cancelled", RunSelector(state=common.RUN_STATE_CANCELLED)),
    "weak": ("Weak evidence", RunSelector(weak=True)),
    "unsupported": ("An unsupported answer", RunSelector(unsupported=True)),
    "rated_down": ("Rated down", RunSelector(rated=common.RATING_DOWN)),
}
_OPTIONS = {value: label for value, (label, _) in _STATES.items()}
_ELSEWHERE = {"review": "/review", "records": "/requests", "search": "/search", "ingest": "/documents"}


def selector_of(form: Form) -> RunSelector:
    if (state := form.text("state")) not in _STATES:
        raise InvalidArgument("Choose a state from the list.", field="state")
    selector = RunSelector(
        users=filter(None, [form.text("user")]),
        labels=form.parsed("label", parse_labels),
        words=form.text("words"),
        conversation=form.text("conversation"),
        backtest=form.text("backtest"),
        since=form.day("since"),
        until=form.day("until", end=True),
    )
    selector.MergeFrom(_STATES[state][1])
    return selector


async def first_page(visit: Visit) -> Response:
    if not visit.may("audit"):
        path = next((path for role, path in _ELSEWHERE.items() if visit.may(role)), None)
        return go_to(path) if path else await visit.show("no_role.html")
    request = ListRunsRequest(corpus=_corpus(visit), page_size=PAGE, page_token=visit.form.text("page"))
    listing = None
    with visit.form:
        request.selector.CopyFrom(selector_of(visit.form))
        listing = await visit.audit.ListRuns(request)
    return await visit.show(
        "runs.html", corpus=request.corpus, listing=listing, states=_OPTIONS, selector=request.selector
    )


async def package(visit: Visit) -> Response:
    return await visit.show("package.html", corpus=_corpus(visit), states=_OPTIONS)


async def export(visit: Visit) -> Response:
    with visit.form:
        return await download(visit.audit.ExportPackage(_package_of(visit)), "package.leafscar.zip")
    return await package(visit)


async def check_export(visit: Visit) -> Response:
    """Builds the package and discards it, to show the error that an aborted download cannot report."""
    with visit.form:
        return visit.stream("package_check.html", await begun(visit.audit.ExportPackage(_package_of(visit))))
    return await package(visit)


async def stale(visit: Visit) -> Response:
    request = ListStaleAnswersRequest(
        corpus=_corpus(visit), page_size=PAGE, page_token=visit.form.text("page")
    )
    return await visit.show(
        "stale.html", corpus=request.corpus, listing=await visit.audit.ListStaleAnswers(request)
    )


def _corpus(visit: Visit) -> str:
    return visit.corpus("audit", or_every=True)


def _package_of(visit: Visit) -> ExportPackageRequest:
    everything = visit.form.text("contents") == "all"
    return ExportPackageRequest(
        corpus=_corpus(visit), selector=selector_of(visit.form), everything_read=everything
    )
