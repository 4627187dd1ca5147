"""Judging prunes, one at a time: the suspects, or a random sample."""

from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument
from leafscar.record.format import short_id
from leafscar.v1 import review_pb2 as api
from leafscar.v1.common_pb2 import RunSelector


async def suspects(visit: Visit) -> Response:
    corpus = visit.corpus("review", "audit")
    request = api.ListSuspectsRequest(corpus=corpus, selector=RunSelector(since=visit.day("since")))
    request.page_size, request.page_token = 1, visit.text("page")
    return await visit.show("suspects.html", corpus=corpus, queue=await visit.review.ListSuspects(request))


async def sample(visit: Visit) -> Response:
    """A draw is known by its request id, so its URL shows the same prune again."""
    corpus = visit.corpus("review")
    drawn = await _drawn(visit, corpus, visit.text("draw")) if visit.text("draw") else None
    accuracy = await visit.review.GetPruneAccuracy(api.GetPruneAccuracyRequest(corpus=corpus))
    return await visit.show("sample.html", corpus=corpus, drawn=drawn, accuracy=accuracy)


async def draw(visit: Visit) -> Response:
    await _drawn(visit, corpus := visit.corpus("review"), request_id := short_id())
    return go_to("/review/sample", corpus=corpus, draw=request_id)


async def judge(visit: Visit) -> Response:
    if (verdict := visit.text("verdict")) not in ("yes", "no"):
        raise InvalidArgument("The verdict is yes or no.")
    judgment = api.RecordJudgmentRequest(
        run=visit.text("run"), chunk_id=visit.text("chunk"), sample=visit.text("sample")
    )
    judgment.relevant = verdict == "yes"
    await visit.review.RecordJudgment(judgment)
    if judgment.sample:
        return await draw(visit)
    return go_to("/review", **{name: visit.text(name) for name in ("corpus", "since", "page")})


async def _drawn(visit: Visit, corpus: str, request_id: str) -> api.SamplePrunesResponse:
    return await visit.review.SamplePrunes(
        api.SamplePrunesRequest(corpus=corpus, count=1, request_id=request_id)
    )
