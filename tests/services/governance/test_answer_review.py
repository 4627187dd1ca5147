"""Ratings, the queue of answers, and its verdicts."""

import pytest

from leafscar import errors
from leafscar.governance.review import remarks
from leafscar.record.bundle import verify_bundle
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import review_pb2 as api

SOUND = {"text": "It is €12m.", "citations": [{"chunk_id": "4_0", "quote": "at €12 million"}]}


async def answered(replica, query="vessel lease cap", **answer):
    run = (await replica.search(query)).name
    await replica.RecordAnswer(run=run, **SOUND | answer)
    return run


async def waiting(replica, **asked):
    found = await replica.ListAnswersToReview(corpus="firm", **asked)
    return {item.answer.run: list(item.concerns) for item in found.answers}


async def test_weak_unsupported_and_rated_down_answers_wait_until_they_have_a_verdict(site, replica):
    sound, disliked = await answered(replica), await answered(replica)
    weak = await answered(replica, "Who won the Zorblax regatta?", text="I cannot say.", citations=[])
    invented = await answered(replica, text="The penalty is $2,000,000.", model="writer", prompt="v7")
    await replica.RecordFeedback(run=sound, rating=common.RATING_DOWN)
    await replica.RecordFeedback(run=sound, rating=common.RATING_UP)
    await replica.RecordFeedback(run=disliked, rating=common.RATING_DOWN, comment="Too short.")
    concerns = {
        invented: [api.CONCERN_UNSUPPORTED],
        weak: [api.CONCERN_WEAK],
        disliked: [api.CONCERN_RATED_DOWN],
    }
    assert await waiting(replica) == concerns
    for selector, run in (
        ({"weak": True}, weak),
        ({"unsupported": True}, invented),
        ({"rated": common.RATING_DOWN}, disliked),
    ):
        assert [each.name for each in (await replica.ListRuns(selector=selector)).runs] == [run]
    first = await replica.ListAnswersToReview(corpus="firm", page_size=2)
    assert (first.total, list(await waiting(replica, page_token=first.next_page_token))) == (3, [disliked])

    reviewer = await replica.user("reviewer", "review")
    item = (await reviewer.GetAnswerToReview(run=invented)).answer
    assert (item.answer.model, item.answer.prompt, item.passages[0].document_id) == ("writer", "v7", "cap")
    await reviewer.ReviewAnswer(run=invented, assessment=common.ASSESSMENT_WRONG, comment="No such penalty.")
    assert (set(await waiting(replica)), list(await waiting(replica, reviewed=True))) == (
        {weak, disliked},
        [invented],
    )
    review = (await replica.DescribeRun(run=invented)).run.answers[0].review
    assert (review.caller, review.comment) == ("key:reviewer", "No such penalty.")
    assert not (await replica.GetRun(run=invented)).run.answers[0].HasField("review")
    assert len(verify_bundle(await replica.bundle(invented), site.keys.verifier_keys).feedback) == 1
    await reviewer.ReviewAnswer(run=invented, withdraw=True)
    assert await waiting(replica) == concerns

    await replica.EraseRun(run=disliked, reason="A request.")
    assert disliked not in await waiting(replica)
    assert [
        (each.rating, each.erased) for each in (await replica.DescribeRun(run=disliked)).run.feedback
    ] == [(common.RATING_DOWN, True)]
    assert await replica.problems() == []


async def test_only_answers_that_were_drawn_count_in_the_share_that_is_right(replica):
    drawn = [await answered(replica) for _ in range(3)]
    assert [(await replica.SampleAnswers(corpus="firm", count=2)).drawn for _ in range(3)] == [2, 1, 0]
    invented = await answered(replica, text="$2,000,000.")
    await replica.RecordFeedback(run=invented, rating=common.RATING_DOWN)
    assert set(await waiting(replica, concern=api.CONCERN_SAMPLED)) == set(drawn)
    for run in (*drawn, invented):
        await replica.ReviewAnswer(
            run=run, assessment=common.ASSESSMENT_RIGHT if run in drawn[:2] else common.ASSESSMENT_WRONG
        )
    [day] = (await replica.GetActivity(corpus="firm", days=1)).days
    assert (
        day.answered,
        day.unsupported,
        day.rated_up,
        day.rated_down,
        day.answers_reviewed,
        day.answers_right,
    ) == (4, 1, 0, 1, 3, 2)
    await replica.Rebuild()
    assert list((await replica.GetActivity(corpus="firm", days=1)).days) == [day]


async def test_a_rating_or_a_verdict_that_cannot_be_taken_says_why(replica, monkeypatch):
    run = (await replica.search()).name
    assert (await replica.RecordFeedback(run=run, rating=common.RATING_UP)).feedback.answer == 0
    with pytest.raises(errors.NotFound, match="None is on record"):
        await replica.ReviewAnswer(run=run, assessment=common.ASSESSMENT_RIGHT)
    await replica.RecordAnswer(run=run, **SOUND)
    with pytest.raises(errors.NotFound, match="Its latest is number 1"):
        await replica.RecordFeedback(run=run, rating=common.RATING_UP, answer=2)
    with pytest.raises(errors.InvalidArgument, match="up or down"):
        await replica.RecordFeedback(run=run)
    with pytest.raises(errors.InvalidArgument, match="right or wrong"):
        await replica.ReviewAnswer(run=run)
    monkeypatch.setattr(remarks, "MOST_REMARKS", 2)
    for _ in range(2):
        await replica.RecordFeedback(run=run, rating=common.RATING_UP, request_id="once")
    with pytest.raises(errors.ResourceExhausted, match="2 ratings"):
        await replica.RecordFeedback(run=run, rating=common.RATING_UP)
    await replica.ReviewAnswer(run=run, assessment=common.ASSESSMENT_RIGHT)
