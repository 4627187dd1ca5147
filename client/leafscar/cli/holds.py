"""`hold` and `retention`."""

import json
from collections.abc import Callable
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToDict

from leafscar.cli.common import (
    CorpusName,
    JsonFlag,
    RequestId,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_json,
    run_name,
    warn,
    when,
)
from leafscar.cli.listing import CsvFlag, print_listing
from leafscar.cli.retention import Reason
from leafscar.cli.selectors import AnyCorpus, Caller, Conversation, Filters, Labels, Users, run_selector
from leafscar.cli.values import Since, Until
from leafscar.errors import InvalidArgument, NotFound
from leafscar.selectors import parse_filters
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import DocumentSelector

hold_app = typer.Typer(no_args_is_help=True, help="Place, release and list legal holds, which block erasure.")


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
    conversation: Conversation = None,
    labels: Labels = None,
    users: Users = None,
    caller: Caller = "",
    since: Since = None,
    until: Until = None,
    filters: Filters = None,
    with_runs: Annotated[
        bool,
        typer.Option(
            "--with-runs",
            help="Also hold the runs that are shown a held document, and so what else they saw.",
        ),
    ] = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Place a legal hold on a corpus, or on the runs and documents that the options select, now and later.

    Each --document, --run and --conversation gets a hold of its own. Any that is not found is reported, the rest are
    held, and the exit status is 1.
    """
    if "" in (documents or ()):
        raise InvalidArgument("--document is empty. To hold the whole corpus, leave it out.")
    if with_runs and not (documents or filters):
        raise InvalidArgument(
            "--with-runs holds the runs that saw a held document, so it needs --document or --filter."
        )
    selector = run_selector(caller=caller, users=users, labels=labels, since=since, until=until)
    selecting = api.PlaceHoldRequest(
        runs=selector if selector.ByteSize() else None,
        documents=DocumentSelector(filters=parse_filters(filters)) if filters else None,
        with_runs=with_runs and bool(filters),
    )
    requests = [
        *(
            api.PlaceHoldRequest(document_id=each, with_runs=with_runs)
            for each in dict.fromkeys(documents or ())
        ),
        *(
            []
            if conversation is None
            else [api.PlaceHoldRequest(runs=run_selector(conversation=conversation))]
        ),
        *(api.PlaceHoldRequest(held_run=each) for each in dict.fromkeys(map(run_name, runs or ()))),
    ]
    requests += [selecting] if selecting.ByteSize() or not requests else []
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
                held = request.document_id or request.held_run or request.runs.conversation or "the selection"
                subject = f" on {held}" if len(requests) > 1 else ""
                console.print(one_line(f"Placed hold {placed.hold_id}{subject}."))
            if placed.HasField("runs"):
                _print_selected(placed.runs, "run")
            if placed.HasField("documents"):
                _print_selected(placed.documents, "document")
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
    """Release a hold."""
    with connect(ctx) as client:
        answer = client.retention.ReleaseHold(
            api.ReleaseHoldRequest(corpus=corpus, hold_id=hold, reason=reason, request_id=request_id)
        )
    if as_json:
        return print_json(answer)
    console.print(f"Released hold {hold}.")


@hold_app.command("list")
def list_holds(
    ctx: typer.Context,
    corpus: AnyCorpus = "",
    released: Annotated[
        bool, typer.Option("--released", help="Also list the holds that were released.")
    ] = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List the holds in force, newest first."""
    from leafscar.client import pages

    with connect(ctx) as client:
        holds = [
            h
            for page in pages(
                client.retention.ListHolds, api.ListHoldsRequest(corpus=corpus, released=released)
            )
            for h in page.holds
        ]
    columns: dict[str, Callable[[api.Hold], object]] = {
        "hold": lambda hold: hold.id,
        "placed": lambda hold: when(hold.create_time),
        "covers": _covered_by,
        "reason": lambda hold: hold.reason,
        "by": lambda hold: hold.caller,
        "corpus": lambda hold: hold.corpus,
        "released": lambda hold: when(hold.release.create_time) if hold.HasField("release") else "",
    }
    print_listing(holds, columns, as_json=as_json, as_csv=as_csv, empty="No holds.")


def _print_selected(count: int, noun: str) -> None:
    if count:
        errors.print(f"It selects {counted(count, noun)} so far.")
    else:
        warn(f"It selects no {noun} so far. If it should, check the spelling and place another.")


def _covered_by(hold: api.Hold) -> str:
    if hold.erased:
        return "[erased]"
    selected = [
        f"{field.name} with {json.dumps(MessageToDict(selector), ensure_ascii=False)}"
        for field, selector in hold.ListFields()
        if field.name in ("runs", "documents")
    ]
    covered = hold.document_id or hold.run or ", and ".join(selected) or "the whole corpus"
    return covered + (", and the runs that saw them" if hold.with_runs else "")
