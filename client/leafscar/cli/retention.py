"""`erase`, `erase-run`, `hold` and `retention`."""

from collections.abc import Callable
from typing import Annotated

import typer

from leafscar.cli.common import (
    CorpusName,
    DocumentId,
    JsonFlag,
    RequestId,
    RunName,
    YesFlag,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_json,
    print_table,
    run_name,
    warn,
    when,
)
from leafscar.errors import InvalidArgument, NotFound
from leafscar.v1 import retention_pb2 as api

hold_app = typer.Typer(no_args_is_help=True, help="Place, release and list legal holds, which block erasure.")

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It stays on record for good.")]
Preview = Annotated[bool, typer.Option("--preview", help="Only say what would be erased.")]


def erase(
    ctx: typer.Context,
    corpus: CorpusName,
    document: DocumentId,
    reason: Reason = "",
    whole_runs: Annotated[
        bool, typer.Option("--whole-runs", help="Also erase the queries of the runs that saw it.")
    ] = False,
    preview: Preview = False,
    yes: YesFlag = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Erase every version of a document for good, and what was written in the runs that saw it."""
    with connect(ctx) as client:

        def send(preview: bool) -> api.Erasure:
            request = api.EraseDocumentRequest(
                corpus=corpus,
                document_id=document,
                reason=reason,
                whole_runs=whole_runs,
                preview=preview,
                request_id=request_id,
            )
            return client.retention.EraseDocument(request).erasure

        _erase(send, reason, preview=preview, yes=yes, as_json=as_json)


def erase_run(
    ctx: typer.Context,
    run: RunName,
    reason: Reason = "",
    preview: Preview = False,
    yes: YesFlag = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Erase the text of a run for good, with that of its forks and rollouts."""
    with connect(ctx) as client:

        def send(preview: bool) -> api.Erasure:
            request = api.EraseRunRequest(
                run=run_name(run), reason=reason, preview=preview, request_id=request_id
            )
            return client.retention.EraseRun(request).erasure

        _erase(send, reason, preview=preview, yes=yes, as_json=as_json)


def retention(
    ctx: typer.Context,
    corpus: CorpusName,
    days: Annotated[int | None, typer.Option(min=0, max=2**31, help="Set the period; 0 for none.")] = None,
    reason: Reason = "",
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Show or set how old a document or a run must be before it can be erased."""
    if days is None and (reason or request_id):
        warn("Nothing is set without --days, so --reason and --request-id are not used.")
    with connect(ctx) as client:
        if days is not None:
            client.retention.SetRetention(
                api.SetRetentionRequest(corpus=corpus, days=days, reason=reason, request_id=request_id)
            )
        days = client.retention.ListHolds(api.ListHoldsRequest(corpus=corpus, page_size=1)).retention_days
    if as_json:
        return print_json(api.ListHoldsResponse(retention_days=days))
    console.print(
        f"Nothing younger than {counted(days, 'day')} can be erased."
        if days
        else "There is no retention period."
    )


@hold_app.command()
def place(
    ctx: typer.Context,
    corpus: CorpusName,
    reason: Reason,
    documents: Annotated[
        list[str] | None,
        typer.Option("--document", metavar="ID", help="Hold this document. May be repeated."),
    ] = None,
    runs: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="RUN", help="Hold this run, and so what it saw. May be repeated."),
    ] = None,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Hold a corpus, or else each document and run that is named.

    Each gets a hold of its own. One that is not found is named, the rest are held, and the exit status is 1.
    """
    if "" in (documents or ()):
        raise InvalidArgument("--document is empty. To hold the whole corpus, leave it out.")
    requests = [
        *(api.PlaceHoldRequest(document_id=each) for each in dict.fromkeys(documents or ())),
        *(api.PlaceHoldRequest(held_run=each) for each in dict.fromkeys(map(run_name, runs or ()))),
    ] or [api.PlaceHoldRequest()]
    missing = []
    with connect(ctx) as client:
        for number, request in enumerate(requests):
            request.corpus, request.reason = corpus, reason
            request.request_id = f"{request_id}/{number}" if request_id and number else request_id
            try:
                placed = client.retention.PlaceHold(request)
            except NotFound as error:
                missing.append(str(error))
                continue
            if as_json:
                print_json(placed)
            else:
                subject = f" on {request.document_id or request.held_run}" * (len(requests) > 1)
                console.print(one_line(f"Placed hold {placed.hold_id}{subject}."))
    if missing:
        raise NotFound("\n".join(dict.fromkeys(missing)))


@hold_app.command()
def release(
    ctx: typer.Context,
    corpus: CorpusName,
    hold: Annotated[str, typer.Argument(metavar="HOLD", help="The hold's id.")],
    reason: Reason,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """End a hold."""
    with connect(ctx) as client:
        released = client.retention.ReleaseHold(
            api.ReleaseHoldRequest(corpus=corpus, hold_id=hold, reason=reason, request_id=request_id)
        )
    if as_json:
        return print_json(released)
    console.print(f"Released hold {hold}.")


@hold_app.command("list")
def list_holds(ctx: typer.Context, corpus: CorpusName, as_json: JsonFlag = False) -> None:
    """List the holds in force."""
    from leafscar.client import pages

    with connect(ctx) as client:
        holds = [
            h
            for page in pages(client.retention.ListHolds, api.ListHoldsRequest(corpus=corpus))
            for h in page.holds
        ]
    if as_json:
        return print_json(*holds)
    rows = [
        (h.id, when(h.create_time), h.document_id or h.run or "the whole corpus", h.reason) for h in holds
    ]
    print_table(("hold", "placed", "covers", "reason"), rows, empty="No holds.")


def _erase(
    send: Callable[[bool], api.Erasure], reason: str, *, preview: bool, yes: bool, as_json: bool
) -> None:
    """A blocked erasure is sent all the same, so that the refusal goes on record."""
    if not (preview or reason.strip()):
        raise InvalidArgument(
            "Say why, with --reason. Keep what is being erased out of it: the reason stays."
        )
    if preview or not yes:
        plan = send(True)
        if preview and as_json:
            return print_json(plan)
        out = console if preview else errors
        out.print(f"This would erase {_extent(plan)}.")
        for run in plan.runs[: None if preview else 10]:
            out.print(f"  {run}", style="dim")
        if plan.run_count and not plan.queries:
            out.print("--whole-runs would erase their queries too.", style="dim")
        if plan.blocked_by:
            out.print(f"It is blocked: {plan.blocked_by}.", style="yellow")
        if preview:
            return None
        typer.confirm("It cannot be undone. Erase?", abort=True, err=True)
    done = send(False)
    for other in done.also_in:
        errors.print(f"{other} has had this name and holds the document too. Erase it there.", style="yellow")
    if as_json:
        return print_json(done)
    console.print(f"Erased {_extent(done)}. The erasure is on record as {done.id}.")
    console.print("Postgres's WAL, backups and exported bundles may still hold the text.", style="dim")


def _extent(erasure: api.Erasure) -> str:
    document = f"{counted(erasure.versions, 'version')} in {counted(erasure.passages, 'passage')}, and "
    queries = (", queries included" if erasure.queries else ", but not the queries") * bool(erasure.run_count)
    return document * bool(erasure.versions) + f"the text of {counted(erasure.run_count, 'run')}{queries}"
