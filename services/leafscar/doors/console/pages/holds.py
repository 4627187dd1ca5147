"""Legal holds."""

from google.protobuf.json_format import MessageToDict
from starlette.responses import Response

from leafscar.doors.console.pages.runs import PAGE, selector_of
from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument
from leafscar.record.format import short_id
from leafscar.selectors import parse_filters
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import DocumentSelector


async def listing(visit: Visit) -> Response:
    corpus = visit.corpus("records", "audit")
    found = await visit.retention.ListHolds(
        api.ListHoldsRequest(corpus=corpus, page_size=PAGE, page_token=visit.text("page"))
    )
    return await visit.show(
        "holds.html", corpus=corpus, listing=found, as_dict=MessageToDict, request_id=short_id()
    )


async def place(visit: Visit) -> Response:
    runs, documents = selector_of(visit), DocumentSelector(ids=filter(None, [visit.text("document")]))
    documents.filters.extend(parse_filters(filter(None, [visit.text("metadata")])))
    if bool(runs.ByteSize() or documents.ByteSize()) == bool(visit.text("everything")):
        raise InvalidArgument("Say which searches or documents to hold, or else hold the whole collection.")
    request = api.PlaceHoldRequest(
        corpus=visit.corpus("records"),
        reason=visit.text("reason"),
        request_id=visit.text("request"),
        runs=runs if runs.ByteSize() else None,
        documents=documents if documents.ByteSize() else None,
        with_runs=bool(visit.text("with_runs") and documents.ByteSize()),
    )
    placed = await visit.retention.PlaceHold(request)
    return go_to(
        "/requests/holds",
        corpus=request.corpus,
        placed=placed.hold_id,
        held_runs=str(placed.runs) * placed.HasField("runs"),
        held_documents=str(placed.documents) * placed.HasField("documents"),
    )


async def release(visit: Visit) -> Response:
    request = api.ReleaseHoldRequest(
        corpus=visit.text("corpus"), hold_id=visit.text("hold"), reason=visit.text("reason")
    )
    await visit.retention.ReleaseHold(request)
    return go_to("/requests/holds", corpus=request.corpus)
