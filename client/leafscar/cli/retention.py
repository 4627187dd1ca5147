"""`erase`, `erase-run`, `audit erasures`, `hold` and `retention`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from google.protobuf.json_format import MessageToDict

from leafscar.cli import exports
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
    run_name,
    warn,
    when,
)
from leafscar.cli.listing import CsvFlag, print_listing
from leafscar.cli.selectors import AnyCorpus, Caller, Filters, Labels, Users, run_selector
from leafscar.cli.values import Since, Until
from leafscar.errors import InvalidArgument, NotFound
from leafscar.selectors import parse_filters
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import DocumentSelector

if TYPE_CHECKING:
    from leafscar.client import Client

hold_app = typer.Typer(no_args_is_help=True, help="Place, release and list legal holds, which block erasure.")

Reason = Annotated[str, typer.Option(metavar="TEXT", help="The reason, which stays on record for good.")]
Preview = Annotated[bool, typer.Option("--preview", help="Only say what would be erased.")]
Previewed = Annotated[
    str,
    typer.Option(
        metavar="FINGERPRINT",
        help="Carry out just the plan that a --preview showed, or nothing.",
        show_default=False,
    ),
]
Override = Annotated[
    str,
    typer.Option(
        metavar="WHY",
        help="Erase within the retention period, for this reason. It needs an admin, and a hold still blocks.",
        show_default=False,
    ),
]
Certificate = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the signed proof of the erasure here.")
]

LEFTOVERS = "Postgres's WAL, backups and exported bundles may still hold the text."


def erase(
    ctx: typer.Context,
    corpus: CorpusName,
    document: DocumentId,
    reason: Reason = "",
    whole_runs: Annotated[
        bool, typer.Option("--whole-runs", help="Also erase the queries of the runs that saw it.")
    ] = False,
    versions: Annotated[
        list[int] | None,
        typer.Option("--version", min=1, max=2**31 - 1, help="Only this old version. May be repeated."),
    ] = None,
    old_versions: Annotated[
        bool, typer.Option("--old-versions", help="Only the versions before the latest.")
    ] = False,
    override_retention: Override = "",
    certificate: Certificate = None,
    preview: Preview = False,
    previewed: Previewed = "",
    yes: YesFlag = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Erase a document for good, or old versions of it, and what was written in the runs that saw it."""
    request = api.EraseDocumentRequest(
        corpus=corpus,
        document_id=document,
        reason=reason,
        whole_runs=whole_runs,
        versions=versions,
        old_versions=old_versions,
        override_retention=override_retention,
        preview=preview,
        previewed=previewed,
        request_id=request_id,
    )
    with connect(ctx) as client:
        _erase(client, request, certificate, yes=yes, as_json=as_json)


def erase_run(
    ctx: typer.Context,
    run: RunName,
    reason: Reason = "",
    override_retention: Override = "",
    certificate: Certificate = None,
    preview: Preview = False,
    previewed: Previewed = "",
    yes: YesFlag = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Erase the text of a run for good, with that of its forks and rollouts."""
    request = api.EraseRunRequest(
        run=run_name(run),
        reason=reason,
        override_retention=override_retention,
        preview=preview,
        previewed=previewed,
        request_id=request_id,
    )
    with connect(ctx) as client:
        _erase(client, request, certificate, yes=yes, as_json=as_json)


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

    Each --document and --run gets a hold of its own. Any that is not found is reported, the rest are held, and the exit
    status is 1.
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
                held = request.document_id or request.held_run or "the selection"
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


def erasures(
    ctx: typer.Context, corpus: AnyCorpus = "", as_json: JsonFlag = False, as_csv: CsvFlag = False
) -> None:
    """List the erasures and disposals that were done, newest first."""
    from leafscar.client import pages

    columns: dict[str, Callable[[api.PastErasure], object]] = {
        "erasure": lambda past: past.erasure.id,
        "time": lambda past: when(past.create_time),
        "by": lambda past: past.caller,
        "kind": lambda past: "disposal" if past.disposal else "erasure",
        "took": lambda past: extent_of(past.erasure),
        "reason": lambda past: past.reason,
        "retention overridden": lambda past: past.override_retention,
        "corpus": lambda past: past.erasure.corpus,
    }
    with connect(ctx) as client:
        listed = pages(client.retention.ListErasures, api.ListErasuresRequest(corpus=corpus))
        past = (each for page in listed for each in page.erasures)
        print_listing(past, columns, as_json=as_json, as_csv=as_csv, empty="Nothing has been erased.")


def check_reason(reason: str, *, preview: bool, certificate: Path | None) -> None:
    """Refuses a missing reason, or a certificate that could not be written, before anything is erased."""
    if not (preview or reason.strip()):
        raise InvalidArgument(
            "Say why, with --reason. The reason stays on record, so do not quote the erased text."
        )
    if certificate:
        exports.check_writable(certificate)


def print_fingerprint(fingerprint: str) -> None:
    errors.print(f"To carry out just this plan, give: --previewed {fingerprint}", style="dim")


def extent_of(erasure: api.Erasure) -> str:
    queries = (
        "queries included"
        if erasure.queries == erasure.run_count
        else f"{erasure.queries:,} with their queries"
    )
    runs = f"the text of {counted(erasure.run_count, 'run')}"
    runs += f", {queries if erasure.queries else 'but not the queries'}" if erasure.run_count else ""
    parts = {
        f"{counted(erasure.versions, 'version')} in {counted(erasure.passages, 'passage')}": erasure.versions,
        counted(erasure.names, "name"): erasure.names,
        f"the terms of {counted(erasure.terms, 'request')}": erasure.terms,
        f"{counted(erasure.glossaries, 'version')} of the glossary": erasure.glossaries,
        runs: erasure.run_count or erasure.versions,
    }
    *first, last = [part for part, there in parts.items() if there] or ["nothing"]
    return f"{', '.join(first)}, and {last}" if first else last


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


def _erase(
    client: "Client",
    request: api.EraseDocumentRequest | api.EraseRunRequest,
    certificate: Path | None,
    *,
    yes: bool,
    as_json: bool,
) -> None:
    """A blocked erasure is still sent, so that the refusal is recorded."""

    def send(*, preview: bool) -> api.Erasure:
        request.preview = preview
        if isinstance(request, api.EraseRunRequest):
            return client.retention.EraseRun(request).erasure
        return client.retention.EraseDocument(request).erasure

    preview = request.preview
    check_reason(request.reason, preview=preview, certificate=certificate)
    if preview or not (yes or request.previewed):
        plan = send(preview=True)
        if preview and as_json:
            return print_json(plan)
        out = console if preview else errors
        out.print(f"This would erase {extent_of(plan)}.")
        for run in plan.runs[: None if preview else 10]:
            out.print(f"  {run}", style="dim")
        if plan.run_count and not plan.queries:
            out.print("--whole-runs would erase their queries too.", style="dim")
        if plan.blocked_by:
            out.print(f"It is blocked: {plan.blocked_by}.", style="yellow")
        if preview:
            return None if plan.blocked_by else print_fingerprint(plan.fingerprint)
        typer.confirm("It cannot be undone. Erase?", abort=True, err=True)
        request.previewed = plan.fingerprint
    done = send(preview=False)
    for other in done.also_in:
        errors.print(f"{other} has had this name and holds the document too. Erase it there.", style="yellow")
    if as_json:
        print_json(done)
    else:
        console.print(f"Erased {extent_of(done)}. The erasure is on record as {done.id}.")
        console.print(LEFTOVERS, style="dim")
    if certificate:
        exports.write_certificates(client, [done], certificate)
