"""Legal holds, and the retention period."""

import math

from starlette.responses import Response

from leafscar.doors.console.pages.runs import selector_of
from leafscar.doors.console.site import PAGE, go_to
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument
from leafscar.record.format import short_id
from leafscar.selectors import parse_filters
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import DocumentSelector

_DAYS_IN_A_YEAR = 365.25


async def listing(visit: Visit) -> Response:
    request = api.ListHoldsRequest(corpus=visit.corpus("records", "audit", or_every=True), page_size=PAGE)
    request.released, request.page_token = not visit.form.text("in_force"), visit.form.text("page")
    return await visit.show(
        "holds.html", corpus=request.corpus, listing=await visit.retention.ListHolds(request)
    )


async def one(visit: Visit) -> Response:
    request = api.GetHoldRequest(corpus=visit.form.text("corpus"), hold_id=visit.form.text("hold"))
    return await visit.show("hold.html", found=await visit.retention.GetHold(request))


async def new(visit: Visit) -> Response:
    visit.needs("records")
    return await visit.show("new_hold.html", corpus=visit.form.text("corpus"), request_id=short_id())


async def place(visit: Visit) -> Response:
    form = visit.form
    with form:
        corpus, runs = form.required("corpus", "Choose the collection."), selector_of(form)
        ids, filters = filter(None, [form.text("document")]), form.parsed("metadata", parse_filters)
        documents = DocumentSelector(ids=ids, filters=filters)
        if bool(runs.ByteSize() or documents.ByteSize()) == bool(form.text("everything")):
            raise InvalidArgument(
                "Either say which searches or documents to hold, or hold the whole collection.",
                field="everything",
            )
        request = api.PlaceHoldRequest(
            corpus=corpus,
            reason=form.text("reason"),
            runs=runs if runs.ByteSize() else None,
            documents=documents if documents.ByteSize() else None,
            with_runs=bool(form.text("with_runs") and documents.ByteSize()),
        )
        request.request_id = visit.request_id_for(request)
        return go_to(
            "/requests/holds/view", corpus=corpus, hold=(await visit.retention.PlaceHold(request)).hold_id
        )
    return await new(visit)


async def release(visit: Visit) -> Response:
    corpus, hold_id = visit.form.text("corpus"), visit.form.text("hold")
    with visit.form:
        await visit.retention.ReleaseHold(
            api.ReleaseHoldRequest(corpus=corpus, hold_id=hold_id, reason=visit.form.text("reason"))
        )
        return go_to("/requests/holds/view", corpus=corpus, hold=hold_id)
    return await one(visit)


async def retention(visit: Visit) -> Response:
    corpus = visit.corpus("records")
    holds = await visit.retention.ListHolds(api.ListHoldsRequest(corpus=corpus, page_size=1))
    return await visit.show("retention.html", corpus=corpus, days=holds.retention_days)


async def set_retention(visit: Visit) -> Response:
    with visit.form:
        visit.form.required("days", "Say how long records are kept.")
        days = visit.form.number("days")
        if visit.form.text("unit") == "years":
            days = math.ceil(days * _DAYS_IN_A_YEAR)  # Never fewer days than those years can have.
        request = api.SetRetentionRequest(corpus=visit.corpus("records"), days=min(days, 2**32 - 1))
        request.reason = visit.form.text("reason")
        await visit.retention.SetRetention(request)
        return go_to("/requests/dispose", corpus=request.corpus)
    return await retention(visit)
