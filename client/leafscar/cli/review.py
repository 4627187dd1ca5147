"""`review` and `judge`: measuring how many prunes are right."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from leafscar.cli.answers import review_answers
from leafscar.cli.common import (
    CorpusName,
    JsonFlag,
    RequestId,
    RunName,
    choose,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_json,
    run_name,
    safe,
    warn,
)
from leafscar.cli.requests import StrongFlag
from leafscar.cli.selectors import run_selector
from leafscar.cli.values import Since
from leafscar.errors import InvalidArgument
from leafscar.selectors import parse_time
from leafscar.v1 import review_pb2 as api

if TYPE_CHECKING:
    from leafscar.client import Client


def review(
    ctx: typer.Context,
    corpus: CorpusName,
    count: Annotated[int, typer.Option(min=0, max=100, help="How many to judge; 0 only reports.")] = 20,
    policy: Annotated[str, typer.Option(help="Only prunes of this policy.")] = "",
    since: Since = None,
    suspects: Annotated[
        bool, typer.Option("--suspects", help="Go through the suspect prunes, strongest first.")
    ] = False,
    strong: StrongFlag = False,
    answers: Annotated[
        bool,
        typer.Option("--answers", help="Go through the answers that are weak, unsupported or rated down."),
    ] = False,
    sample: Annotated[
        bool, typer.Option("--sample", help="With --answers: draw answers at random instead.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Judge a random sample of prunes, and see the prune accuracy. Or judge the suspects, or answers."""
    if answers:
        if policy or suspects or strong or (since and not sample):
            raise InvalidArgument("--answers takes only --count, --sample and, with --sample, --since.")
        drawing = api.SampleAnswersRequest(corpus=corpus, count=count, since=run_selector(since=since).since)
        return review_answers(ctx, drawing if sample else None, corpus, count, as_json)
    if sample:
        raise InvalidArgument("--sample needs --answers. Prunes are sampled by default.")
    if suspects or strong:
        if policy:
            raise InvalidArgument("--policy is for a sample. The suspects are of all policies.")
        queue = api.ListSuspectsRequest(corpus=corpus, selector=run_selector(since=since), only_strong=strong)
        return _review_suspects(ctx, queue, count, as_json)
    asked = api.GetPruneAccuracyRequest(corpus=corpus, policy=policy)
    if since:
        asked.since.FromDatetime(parse_time(since))
    with connect(ctx) as client:
        if count:
            drawn = client.review.SamplePrunes(
                api.SamplePrunesRequest(corpus=corpus, count=count, policy=policy, since=asked.since)
            )
            if not drawn.prunes:
                errors.print("There are no prunes left to judge.")
            _judge_each(client, drawn.prunes, drawn.sample)
        measured = client.review.GetPruneAccuracy(asked)
    if as_json:
        return print_json(measured)
    if not measured.sample_size:
        return console.print("No sampled prune has been judged yet.")
    interval = f"95% interval {measured.low:.1%} to {measured.high:.1%}"
    size = counted(measured.sample_size, "sampled prune")
    console.print(f"\nPrune accuracy {measured.accuracy:.1%} ({interval}), from {size}.", style="bold")
    if measured.unjudged:
        console.print(
            f"{measured.unjudged} more were drawn and not judged. Skipping hard cases biases this.",
            style="dim",
        )


def judge(
    ctx: typer.Context,
    run: RunName,
    relevant: Annotated[
        bool, typer.Option("--relevant/--irrelevant", help="Whether it is relevant to the run's query.")
    ],
    chunk: Annotated[str, typer.Option(help="The chunk's id.")] = "",
    document: Annotated[str, typer.Option(help="The document's id, in place of --chunk.")] = "",
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Record whether a chunk or a document was relevant to a run. It stays out of the accuracy estimate."""
    if bool(chunk) == bool(document):
        raise InvalidArgument("Give either --chunk or --document.")
    request = api.RecordJudgmentRequest(run=run_name(run), relevant=relevant, request_id=request_id)
    setattr(request, "chunk_id" if chunk else "document_id", chunk or document)
    with connect(ctx) as client:
        recorded = client.review.RecordJudgment(request)
    if as_json:
        return print_json(recorded)
    console.print("Recorded.")


def _review_suspects(ctx: typer.Context, queue: api.ListSuspectsRequest, count: int, as_json: bool) -> None:
    with connect(ctx) as client:
        if count:
            queue.page_size = count
            _judge_each(client, client.review.ListSuspects(queue).prunes)
        queue.page_size = 1
        left = client.review.ListSuspects(queue)
    if as_json:
        return print_json(api.ListSuspectsResponse(waiting=left.waiting, strong=left.strong))
    console.print(
        f"\nWaiting: {counted(left.waiting, 'suspect prune')}, {left.strong:,} of them strong.", style="bold"
    )


def _judge_each(client: "Client", prunes: Sequence[api.Prune], sample: str = "") -> None:
    for number, prune in enumerate(prunes, 1):
        if not prune.chunk.HasField("passage"):
            warn(f"The record of {prune.run} does not verify, so its prune of {prune.chunk.id} is skipped.")
            continue
        _show(prune, f"{number} of {len(prunes)}")
        if (verdict := choose("Does it help to answer the query?")) == "q":
            break
        if verdict != "s":
            judgment = api.RecordJudgmentRequest(run=prune.run, chunk_id=prune.chunk.id, sample=sample)
            judgment.relevant = verdict == "y"
            client.review.RecordJudgment(judgment)


def _show(prune: api.Prune, place: str) -> None:
    """The policy's reasoning is left out, so that it cannot sway the reviewer."""
    passage = prune.chunk.passage
    errors.print(Text.assemble((f"\n{place}", "bold"), (f"  {prune.run}, chunk {prune.chunk.id}", "dim")))
    errors.print(Text.assemble(("Query: ", "bold"), one_line(prune.query)))
    errors.print(one_line(passage.title or passage.document), style="cyan")
    errors.print(safe(passage.text))
