"""`audit find`, `stale`, `why` and `suspects`: the questions that a compliance officer is asked."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated

import typer

from leafscar.cli.common import (
    CorpusName,
    DocumentId,
    JsonFlag,
    RunName,
    connect,
    console,
    errors,
    one_line,
    print_json,
    run_name,
    when,
)
from leafscar.cli.listing import CsvFlag, Prose, print_listing, progress_of, warn_of_closed
from leafscar.cli.selectors import AnyCorpus, InCorpus, Labels, Users, run_selector
from leafscar.cli.values import Since, Until
from leafscar.harness.names import phrase
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.retention_pb2 import FindTextRequest, Item
from leafscar.v1.review_pb2 import ListSuspectsRequest, Prune

Text = Annotated[
    str,
    typer.Argument(
        metavar="TEXT", help="Whole words. Case and accents do not count, and punctuation is a space."
    ),
]
PartialFlag = Annotated[bool, typer.Option("--partial", help="Also match parts of words.")]
StrongFlag = Annotated[bool, typer.Option("--strong", help="Only the strong suspects.")]

ITEM_COLUMNS: Mapping[str, Callable[[Item], object]] = {
    "kind": lambda item: phrase(Item.Kind, item.kind),
    "corpus": lambda item: item.corpus,
    "name": lambda item: item.document_id or item.run or item.event,
    "version": lambda item: f"{item.version}{' (current)' if item.current else ''}" if item.version else "",
    "user": lambda item: item.user,
    "time": lambda item: when(item.create_time),
    "found in": lambda item: ", ".join(item.places),
    "stays, because": lambda item: item.blocked_by,
    "excerpt": lambda item: item.excerpt,
}


def find(
    ctx: typer.Context,
    text: Text,
    corpus: InCorpus = "",
    partial: PartialFlag = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List everything that contains a text: every version of every document, and all queries, reasoning and answers."""

    left_out: dict[str, int] = {}

    def items() -> Iterator[Item]:
        with connect(ctx) as client, progress_of("Looking") as advance:
            for update in client.retention.FindText(
                FindTextRequest(corpus=corpus, text=text, partial=partial)
            ):
                if update.HasField("item"):
                    yield update.item
                elif update.HasField("progress"):
                    advance(update.progress.done, update.progress.total)
                else:
                    left_out.update((field.name, count) for field, count in update.ListFields())

    print_listing(items(), ITEM_COLUMNS, as_json=as_json, as_csv=as_csv, empty="Nothing holds that text.")
    print_left_out(**left_out)


def print_left_out(partial_matches: int = 0, closed_runs: int = 0) -> None:
    warn_of_closed(closed_runs)
    if partial_matches:
        errors.print(
            f"--partial would match {partial_matches:,} more, where it is part of a longer word.",
            style="yellow",
        )


def stale(
    ctx: typer.Context, corpus: AnyCorpus = "", as_json: JsonFlag = False, as_csv: CsvFlag = False
) -> None:
    """List the answers that cite a version which has since been replaced, deleted or erased."""
    from leafscar.client import pages

    columns: dict[str, Callable[[api.StaleAnswer], object]] = {
        "run": lambda each: each.run,
        "answered": lambda each: when(each.create_time),
        "corpus": lambda each: each.corpus,
        "caller": lambda each: each.caller,
        "user": lambda each: each.user,
        "document": lambda each: each.document_id,
        "version": lambda each: each.version,
        "since": lambda each: phrase(api.StaleAnswer.Change, each.change),
        "now": lambda each: each.current_version or "",
    }
    with connect(ctx) as client:
        listing = pages(
            client.audit.ListStaleAnswers, api.ListStaleAnswersRequest(corpus=corpus, page_size=1000)
        )
        answers = (each for page in listing for each in page.answers)
        print_listing(
            answers, columns, as_json=as_json, as_csv=as_csv, empty="Every cited version is still current."
        )


def why(
    ctx: typer.Context,
    run: RunName,
    document: DocumentId,
    text: Annotated[
        str, typer.Option(help="Words of the clause, to ask about it alone.", show_default=False)
    ] = "",
    corpus: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Which of the run's corpora, if several have the document.",
            show_default=False,
        ),
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Say why a document, or a clause of it, is not among a run's results."""
    with connect(ctx) as client:
        found = client.audit.ExplainMissing(
            api.ExplainMissingRequest(run=run_name(run), document_id=document, text=text, in_corpus=corpus)
        )
    if as_json:
        return print_json(found)
    if found.document_id != document:
        errors.print(f"That is the document {one_line(found.document_id)}.", style="dim")
    console.print(f"{phrase(api.Missing, found.reason).capitalize()}.", style="bold")
    console.print(one_line(found.explanation))
    if found.chunk_id:
        errors.print(f"More: leafscar audit chunk {run_name(run)} {found.chunk_id}", style="dim")


def suspects(
    ctx: typer.Context,
    corpus: CorpusName,
    strong: StrongFlag = False,
    users: Users = None,
    labels: Labels = None,
    since: Since = None,
    until: Until = None,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List the suspect prunes that nobody has judged, strongest first. `review --suspects` goes through them."""
    from leafscar.client import pages

    columns: dict[str, Callable[[Prune], object]] = {
        "strength": lambda each: round(each.strength, 2),
        "strong": lambda each: "strong" if each.strong else "",
        "run": lambda each: each.run,
        "chunk": lambda each: each.chunk.id,
        "document": lambda each: each.chunk.passage.document,
        "query": lambda each: Prose(each.query),
    }
    selector = run_selector(users=users, labels=labels, since=since, until=until)
    with connect(ctx) as client:
        listing = pages(
            client.review.ListSuspects,
            ListSuspectsRequest(corpus=corpus, selector=selector, only_strong=strong),
        )
        prunes = (each for page in listing for each in page.prunes)
        print_listing(prunes, columns, as_json=as_json, as_csv=as_csv, empty="No suspect prune is waiting.")
