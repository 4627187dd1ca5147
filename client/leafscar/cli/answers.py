"""`answer`, `feedback`, `review --answers` and `audit conversation`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from leafscar.cli.common import (
    JsonFlag,
    RunName,
    choose,
    connect,
    console,
    counted,
    errors,
    missing_text,
    one_line,
    print_json,
    run_name,
    safe,
    warn,
    when,
)
from leafscar.cli.listing import warn_of_closed
from leafscar.cli.selectors import OnBehalfOf, UserGroups, acting
from leafscar.cli.steps import NOT_JUDGED, WITHHELD, show_answers, show_checks
from leafscar.harness.names import not_found, phrase
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import review_pb2 as api
from leafscar.v1.audit_pb2 import DescribeConversationRequest

if TYPE_CHECKING:
    from leafscar.client import Client

_NAMED_DOCUMENTS = 3


class Rating(StrEnum):
    UP = "up"
    DOWN = "down"


def answer(
    ctx: typer.Context,
    run: RunName,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the user was told.")],
    citations: Annotated[
        list[str] | None,
        typer.Option("--cite", metavar="CHUNK[=QUOTE]", help="A cited passage. May be repeated."),
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="The model that wrote it.", show_default=False)
    ] = "",
    prompt: Annotated[
        str,
        typer.Option(
            metavar="TEXT", help="Its prompt, or that prompt's name and version.", show_default=False
        ),
    ] = "",
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    as_json: JsonFlag = False,
) -> None:
    """Record the answer that your app gave, based on a run, and check its citations and figures."""
    quotes = [
        (chunk_id.strip(), quote) for chunk_id, _, quote in (each.partition("=") for each in citations or ())
    ]
    with acting(ctx, on_behalf_of, user_groups) as client:
        recorded = client.record_answer(run_name(run), text, quotes, model=model, prompt=prompt)
    if as_json:
        return print_json(recorded)
    console.print(f"On record as answer {recorded.number} to {recorded.run}.")
    show_checks(recorded)
    errors.print(NOT_JUDGED, style="dim")


def feedback(
    ctx: typer.Context,
    run: RunName,
    rating: Annotated[Rating, typer.Option(help="How the user received the answer.", case_sensitive=False)],
    comment: Annotated[str, typer.Option(metavar="TEXT", help="The user's words.", show_default=False)] = "",
    number: Annotated[
        int | None,
        typer.Option("--answer", min=1, max=2**31 - 1, metavar="N", help="By default, the run's latest."),
    ] = None,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    as_json: JsonFlag = False,
) -> None:
    """Record a user's rating of an answer. An answer that is rated down waits for review."""
    with acting(ctx, on_behalf_of, user_groups) as client:
        recorded = client.record_feedback(run_name(run), rating.value, comment, answer=number or 0)
    if as_json:
        return print_json(recorded)
    rated = (
        f"answer {recorded.answer} to {run_name(run)}"
        if recorded.answer
        else f"{run_name(run)}, which has no answer,"
    )
    console.print(f"On record: {rated} is rated {rating.value}.")


def conversation(ctx: typer.Context, run: RunName, as_json: JsonFlag = False) -> None:
    """Show a run's whole conversation: each question, what it found, its answers and their ratings."""
    from leafscar.client import pages

    request = DescribeConversationRequest(run=run_name(run))
    with connect(ctx) as client:
        runs = [each for page in pages(client.audit.DescribeConversation, request) for each in page.runs]
    if as_json:
        return print_json(*runs)
    for number, each in enumerate(runs, 1):
        question = safe(each.query) or ("[withheld]" if each.withheld else "[erased]")
        console.print(f"\n{number}. {question}", style="bold")
        about = [each.name, when(each.create_time), each.user or each.caller, " and ".join(each.corpora)]
        console.print(f"  {one_line(', '.join(about))}", style="dim")
        if each.sought:
            console.print(f"  Searched for: {one_line(each.sought)}", style="dim")
        documents = list(
            dict.fromkeys(result.document_id or f"[{missing_text(result)}]" for result in each.results)
        )
        more = f" and {len(documents) - _NAMED_DOCUMENTS} more" if documents[_NAMED_DOCUMENTS:] else ""
        found = (
            f"Found in: {', '.join(documents[:_NAMED_DOCUMENTS])}{more}"
            if documents
            else "Nothing was returned."
        )
        console.print(f"  {one_line(found)}", style="cyan")
        if each.weak:
            console.print(f"  {one_line(f'Weak evidence. {not_found(each.gaps)}')}", style="yellow")
        if each.withheld:
            console.print(f"  {WITHHELD}", style="yellow")
        show_answers(each)
    if any(each.answers for each in runs):
        errors.print(f"\n{NOT_JUDGED}", style="dim")


def review_answers(
    ctx: typer.Context, drawing: api.SampleAnswersRequest | None, corpus: str, count: int, as_json: bool
) -> None:
    """Goes through the queue or, after drawing more answers into it, through the random sample alone."""
    queue = api.ListAnswersToReviewRequest(
        corpus=corpus, concern=api.CONCERN_SAMPLED if drawing else api.CONCERN_UNSPECIFIED
    )
    with connect(ctx) as client:
        if drawing and count:
            errors.print(f"Drew {counted(client.review.SampleAnswers(drawing).drawn, 'answer')}.")
        if count:
            _assess_each(client, queue, count)
        left = client.review.ListAnswersToReview(api.ListAnswersToReviewRequest(corpus=corpus, page_size=1))
    warn_of_closed(left.closed_runs)
    if as_json:
        return print_json(api.ListAnswersToReviewResponse(total=left.total))
    console.print(f"\nWaiting: {counted(left.total, 'answer')}.", style="bold")


def _assess_each(client: "Client", queue: api.ListAnswersToReviewRequest, count: int) -> None:
    from leafscar.client import pages

    for item in (each for page in pages(client.review.ListAnswersToReview, queue) for each in page.answers):
        if not item.answer.text:
            warn(
                f"The answer to {item.answer.run} is {missing_text(item.answer) or 'broken'}, so it is skipped."
            )
            continue
        _show(item)
        if (verdict := choose("Is the answer right?")) == "q":
            return
        if verdict != "s":
            assessment = common.ASSESSMENT_RIGHT if verdict == "y" else common.ASSESSMENT_WRONG
            client.review.ReviewAnswer(
                api.ReviewAnswerRequest(run=item.answer.run, answer=item.answer.number, assessment=assessment)
            )
        if not (count := count - 1):
            return


def _show(item: api.AnswerToReview) -> None:
    concerns = ", ".join(phrase(api.Concern, each) for each in item.concerns)
    errors.print(
        Text.assemble((f"\n{item.answer.run}, answer {item.answer.number}", "bold"), (f"  {concerns}", "dim"))
    )
    for earlier in item.earlier_queries:
        errors.print(f"Earlier: {one_line(earlier, 200)}", style="dim")
    errors.print(Text.assemble(("Question: ", "bold"), one_line(item.query)))
    for passage in item.passages:
        errors.print(one_line(f"{passage.chunk_id} {passage.title or passage.document_id}"), style="cyan")
        errors.print(safe(passage.text))
    errors.print(Text.assemble(("Answer: ", "bold"), safe(item.answer.text)))
    show_checks(item.answer, errors)
    for each in item.feedback:
        errors.print(one_line(f"Rated {phrase(common.Rating, each.rating)}. {each.comment}"))
