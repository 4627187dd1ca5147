"""A run's answers as the API shows them, with their users' ratings and their reviewers' assessments."""

from collections.abc import Iterable, Sequence

from leafscar.record import answers
from leafscar.v1 import common_pb2 as common
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Answer, CheckedCitation, Feedback, Review, Run


def stream_of(run: str) -> str:
    """The stream of a run's ratings and assessments."""
    return f"feedback/{run.removeprefix('runs/')}"


def streams_about(run: str) -> tuple[str, str]:
    """The streams beside a run's own. Their text is erased, and withheld, with the run's."""
    return answers.stream_of(run), stream_of(run)


def add_to(summary: Run, recorded: Iterable[Event], received: Sequence[Event]) -> None:
    """`recorded` and `received` are the events of those two streams."""
    summary.answers.extend(map(answer_of, recorded))
    summary.unsupported = any(answer.unsupported for answer in summary.answers)
    summary.feedback.extend(feedback_of(event) for event in received if event.HasField("feedback_recorded"))
    summary.rating = max(
        {each.answer: each.rating for each in summary.feedback}.values(), default=summary.rating
    )
    standing = {
        event.answer_reviewed.answer: event for event in received if event.HasField("answer_reviewed")
    }
    for answer in summary.answers:
        if (event := standing.get(answer.number)) and event.answer_reviewed.assessment:
            answer.review.CopyFrom(_review_of(event))


def answer_of(event: Event) -> Answer:
    answer = event.answer_recorded
    quotes = answer.content.citations or [common.Quote(chunk_id=each.chunk) for each in answer.citations]
    citations = [
        CheckedCitation(chunk_id=quote.chunk_id, quote=quote.quote, verdict=checked.verdict, run=checked.run)
        for quote, checked in zip(quotes, answer.citations, strict=True)
    ]
    return Answer(
        run=answer.run,
        number=event.seq,
        text=answer.content.text,
        citations=citations,
        create_time=event.time,
        erased=event.erased,
        withheld=event.withheld,
        model=answer.content.model,
        prompt=answer.content.prompt,
        figures=answer.figures if answer.checks else None,
        unsupported_figures=answer.content.unsupported_figures,
        unsupported_figure_count=answer.unsupported_figures,
        unsupported=answers.is_unsupported(answer),
    )


def feedback_of(event: Event) -> Feedback:
    fact = event.feedback_recorded
    return Feedback(
        answer=fact.answer,
        rating=fact.rating,
        comment=fact.content.comment,
        create_time=event.time,
        erased=event.erased,
        withheld=event.withheld,
    )


def _review_of(event: Event) -> Review:
    fact, caller = event.answer_reviewed, event.actor_name or event.actor
    return Review(
        assessment=fact.assessment, comment=fact.content.comment, caller=caller, create_time=event.time
    )
