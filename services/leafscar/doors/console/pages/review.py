"""Judging prunes, one at a time: the suspects, or a random sample. Each prune has its own URL."""

from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.errors import Erased, InvalidArgument, LeafscarError, PermissionDenied
from leafscar.v1 import review_pb2 as api
from leafscar.v1.common_pb2 import RunSelector


async def suspects(visit: Visit) -> Response:
    corpus, queue = visit.corpus("review", "audit"), None
    with visit.form:
        request = api.ListSuspectsRequest(corpus=corpus, selector=RunSelector(since=visit.form.day("since")))
        request.page_size, request.page_token = 1, visit.form.text("page")
        queue = await visit.review.ListSuspects(request)
    if queue and queue.prunes and not visit.form.text("run"):
        return go_to("/review", **_place(visit), run=queue.prunes[0].run, chunk=queue.prunes[0].chunk.id)
    return await visit.show("suspects.html", corpus=corpus, queue=queue, **await _prune(visit))


async def sample(visit: Visit, left_out: api.LeftOut | None = None) -> Response:
    corpus = visit.corpus("review")
    accuracy = await visit.review.GetPruneAccuracy(api.GetPruneAccuracyRequest(corpus=corpus))
    shown = await _prune(visit) if left_out is None else {"shown": None, "withdrawn": None}
    return await visit.show("sample.html", corpus=corpus, accuracy=accuracy, left_out=left_out, **shown)


async def draw(visit: Visit) -> Response:
    corpus = visit.corpus("review")
    drawn = await visit.review.SamplePrunes(api.SamplePrunesRequest(corpus=corpus, count=1))
    if not drawn.prunes:
        return await sample(visit, drawn.left_out)
    [prune] = drawn.prunes
    return go_to("/review/sample", corpus=corpus, sample=drawn.sample, run=prune.run, chunk=prune.chunk.id)


async def judge(visit: Visit) -> Response:
    """A verdict never replaces another: the standing one must be undone first."""
    form, verdict = visit.form, visit.form.text("verdict")
    judgment = api.RecordJudgmentRequest(
        run=form.text("run"), chunk_id=form.text("chunk"), sample=form.text("sample")
    )
    judgment.relevant, judgment.withdraw = verdict == "yes", verdict == "undo"
    judgment.only_if_unjudged = not judgment.withdraw
    with form:
        if verdict not in ("yes", "no", "undo"):
            raise InvalidArgument("The verdict is yes or no.")
        await visit.review.RecordJudgment(judgment)
        path = "/review/sample" if judgment.sample else "/review"
        if judgment.withdraw:
            return go_to(
                path, **_place(visit), sample=judgment.sample, run=judgment.run, chunk=judgment.chunk_id
            )
        return await draw(visit) if judgment.sample else go_to(path, **_place(visit))
    return await (sample(visit) if judgment.sample else suspects(visit))


def _place(visit: Visit) -> dict[str, str]:
    return {name: visit.form.text(name) for name in ("corpus", "since", "page")}


async def _prune(visit: Visit) -> dict[str, api.GetPruneResponse | LeafscarError | None]:
    """The prune that the URL names, or else why it was withdrawn."""
    request = api.GetPruneRequest(run=visit.form.text("run"), chunk_id=visit.form.text("chunk"))
    request.sampled = bool(visit.form.text("sample"))
    try:
        return {"shown": await visit.review.GetPrune(request) if request.run else None, "withdrawn": None}
    except (Erased, PermissionDenied) as error:
        return {"shown": None, "withdrawn": error}
