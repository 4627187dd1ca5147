"""Reviewing answers: the queue, and one answer at a time."""

from starlette.responses import Response

from leafscar.doors.console.site import go_to
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import review_pb2 as api

_CONCERNS = {
    "": ("Any", api.CONCERN_UNSPECIFIED),
    "weak": ("Weak evidence", api.CONCERN_WEAK),
    "unsupported": ("Unsupported", api.CONCERN_UNSUPPORTED),
    "down": ("Rated down", api.CONCERN_RATED_DOWN),
    "sampled": ("Drawn at random", api.CONCERN_SAMPLED),
}
_VERDICTS = {
    "yes": common.ASSESSMENT_RIGHT,
    "no": common.ASSESSMENT_WRONG,
    "undo": common.ASSESSMENT_UNSPECIFIED,
}


async def queue(visit: Visit) -> Response:
    corpus, listing = visit.corpus("review", "audit"), None
    with visit.form:
        listing = await visit.review.ListAnswersToReview(_listing(visit, corpus))
    concerns = {value: label for value, (label, _) in _CONCERNS.items()}
    return await visit.show("answers_queue.html", corpus=corpus, listing=listing, concerns=concerns)


async def draw(visit: Visit) -> Response:
    corpus = visit.corpus("review")
    with visit.form:
        if not (await visit.review.SampleAnswers(api.SampleAnswersRequest(corpus=corpus))).drawn:
            raise InvalidArgument("No answer is left to draw.")
        return go_to("/review/answers", corpus=corpus, concern="sampled")
    return await queue(visit)


async def one(visit: Visit) -> Response:
    request = api.GetAnswerToReviewRequest(run=visit.form.text("run"), answer=visit.form.number("answer"))
    item = (await visit.review.GetAnswerToReview(request)).answer
    passages = {passage.chunk_id: passage for passage in item.passages}
    return await visit.show(
        "answer.html", corpus=visit.corpus("review", "audit"), item=item, results=passages
    )


async def assess(visit: Visit) -> Response:
    """After a verdict, it goes on to the next answer that the reviewer can read."""
    form, corpus = visit.form, visit.corpus("review")
    place = {"corpus": corpus, "concern": form.text("concern")}
    with form:
        if (verdict := form.text("verdict")) not in _VERDICTS:
            raise InvalidArgument("The verdict is yes or no.")
        request = api.ReviewAnswerRequest(
            run=form.text("run"), answer=form.number("answer"), comment=form.text("comment")
        )
        request.assessment, request.withdraw = _VERDICTS[verdict], verdict == "undo"
        await visit.review.ReviewAnswer(request)
        if request.withdraw:
            return go_to("/review/answers/view", **place, run=request.run, answer=request.answer)
        for item in (await visit.review.ListAnswersToReview(_listing(visit, corpus))).answers:
            if item.answer.text:
                return go_to("/review/answers/view", **place, run=item.answer.run, answer=item.answer.number)
        return go_to("/review/answers", **place)
    return await one(visit)


def _listing(visit: Visit, corpus: str) -> api.ListAnswersToReviewRequest:
    if (concern := visit.form.text("concern")) not in _CONCERNS:
        raise InvalidArgument("Choose a reason from the list.", field="concern")
    return api.ListAnswersToReviewRequest(
        corpus=corpus,
        concern=_CONCERNS[concern][1],
        reviewed=bool(visit.form.text("reviewed")),
        page_token=visit.form.text("page"),
    )
