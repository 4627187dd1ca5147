"""A conversation as one thread, and its erasure."""

from starlette.responses import Response

from leafscar.doors.console.pages.erasure import confirmed
from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.v1.audit_pb2 import DescribeConversationRequest, DescribeRunRequest
from leafscar.v1.retention_pb2 import EraseRunRequest


async def thread(visit: Visit) -> Response:
    request = DescribeConversationRequest(run=visit.run, page_token=visit.form.text("page"))
    listing = await visit.audit.DescribeConversation(request)
    if not listing.runs:
        return go_to(f"/{visit.run}/conversation")
    first = listing.runs[0]
    if first.follows:
        first = (await visit.audit.DescribeRun(DescribeRunRequest(run=first.conversation))).run
    results = {result.chunk_id: result for run in listing.runs for result in run.results}
    return await visit.show("conversation.html", listing=listing, first=first, results=results)


async def preview(visit: Visit) -> Response:
    request = EraseRunRequest(run=visit.run, conversation=True, preview=True)
    return await visit.show("erase_conversation.html", plan=(await visit.retention.EraseRun(request)).erasure)


async def erase(visit: Visit) -> Response:
    request = EraseRunRequest(run=visit.run, conversation=True)
    with visit.form:
        request.reason, request.previewed = confirmed(visit)
        request.request_id = request.previewed
        done = (await visit.retention.EraseRun(request)).erasure
        return go_to("/requests/erasures", corpus=done.corpus, previewed=request.previewed)
    return await preview(visit)
