"""`erase`, `erase-run` and `audit erasures`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
    print_json,
    run_name,
    warn,
    when,
)
from leafscar.cli.listing import CsvFlag, print_listing
from leafscar.cli.selectors import AnyCorpus
from leafscar.errors import InvalidArgument
from leafscar.v1 import retention_pb2 as api

if TYPE_CHECKING:
    from leafscar.client import Client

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

LEFTOVERS = (
    "A purge will clear its remains from the servers' files. Backups and exports may still hold the text."
)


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
    conversation: Annotated[
        bool, typer.Option("--conversation", help="Also erase the runs before it in its conversation.")
    ] = False,
    override_retention: Override = "",
    certificate: Certificate = None,
    preview: Preview = False,
    previewed: Previewed = "",
    yes: YesFlag = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
) -> None:
    """Erase the text of a run for good, with that of its forks, its rollouts and the runs that follow it."""
    request = api.EraseRunRequest(
        run=run_name(run),
        conversation=conversation,
        reason=reason,
        override_retention=override_retention,
        preview=preview,
        previewed=previewed,
        request_id=request_id,
    )
    with connect(ctx) as client:
        _erase(client, request, certificate, yes=yes, as_json=as_json)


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
        "purged": lambda past: when(past.purge_time) if past.HasField("purge_time") else "not yet",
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


def _erase(
    client: "Client",
    request: api.EraseDocumentRequest | api.EraseRunRequest,
    certificate: Path | None,
    *,
    yes: bool,
    as_json: bool,
) -> None:
    """A blocked erasure is still sent, so that the refusal is recorded."""
    confirms = not (yes or request.previewed)

    def send(*, preview: bool) -> api.Erasure:
        request.preview = preview
        if isinstance(request, api.EraseRunRequest):
            return client.retention.EraseRun(request).erasure
        erasure = client.retention.EraseDocument(request).erasure
        if erasure.erased_before and (preview or not confirms):
            warn("That id was erased before. To find a copy under another id, use `leafscar audit find`.")
        return erasure

    preview = request.preview
    check_reason(request.reason, preview=preview, certificate=certificate)
    if preview or confirms:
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
