"""Files that leave the service: bundles, packages, certificates and reports."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import CorpusName, connect, console, counted, errors, run_name
from leafscar.cli.listing import progress_of
from leafscar.cli.selectors import (
    Backtest,
    Caller,
    Conversation,
    InCorpus,
    Labels,
    Shown,
    Users,
    run_selector,
)
from leafscar.cli.values import Since, Until
from leafscar.errors import InvalidArgument
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.retention_pb2 import Erasure

if TYPE_CHECKING:
    from leafscar.client import Client

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, named after the run.")
]


def export(
    ctx: typer.Context,
    run: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs, unless the options select them.")
    ] = None,
    output: Output = None,
    corpus: InCorpus = "",
    caller: Caller = "",
    users: Users = None,
    labels: Labels = None,
    since: Since = None,
    until: Until = None,
    shown: Shown = "",
    conversation: Conversation = None,
    backtest: Backtest = "",
    everything_read: Annotated[
        bool,
        typer.Option(
            "--everything-read/--only-returned",
            help="Also give the passages that were read and not returned, and the reasoning, or withhold them.",
        ),
    ] = False,
) -> None:
    """Write one run's evidence bundle, or a package of many. `leafscar verify` checks either with no server."""
    selector = run_selector(
        caller=caller,
        users=users,
        labels=labels,
        since=since,
        until=until,
        shown=shown,
        conversation=conversation,
        backtest=backtest,
    )
    request = api.ExportPackageRequest(corpus=corpus, selector=selector, everything_read=everything_read)
    if not (run or corpus or selector.ByteSize()):
        raise InvalidArgument("Name a run, or select some, as with --label, --user or --corpus.")
    is_bundle = len(run or ()) == 1 and not (corpus or selector.ByteSize())
    with connect(ctx) as client:
        if run and is_bundle and not (output and output.suffix == ".zip"):
            bundle = bundle_of(client, run[0], everything_read=everything_read)
            path = write(output or named_after(run[0], ".leafscar.jsonl"), bundle)
        else:
            request.selector.MergeFrom(run_selector(runs=run))
            if conversation and not corpus:
                first = client.audit.DescribeRun(
                    api.DescribeRunRequest(run=selector.conversation)
                ).run.conversation
                request.corpus = _corpus_of(client, [first or selector.conversation])
            elif run and not corpus:
                request.corpus = _corpus_of(client, request.selector.runs)
            path = write(output or Path("package.leafscar.zip"), _package(client, request))
    console.print(f"Wrote {path}. Check it with: leafscar verify {path} --key VERIFIER_KEY")


def certificate(
    ctx: typer.Context,
    corpus: CorpusName,
    erasure: Annotated[str, typer.Argument(metavar="ERASURE", help="The id from `audit erasures`.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, named after ERASURE.")
    ] = None,
) -> None:
    """Write the signed proof of an erasure, which `leafscar verify` checks with no server."""
    with connect(ctx) as client:
        write_certificates(
            client, [Erasure(id=erasure, corpus=corpus)], output or Path(f"{erasure}.certificate.jsonl")
        )


def write_certificates(client: "Client", erasures: Sequence[Erasure], path: Path) -> None:
    requests = (api.ExportCertificateRequest(corpus=each.corpus, erasure_id=each.id) for each in erasures)
    write(path, (part.data for request in requests for part in client.audit.ExportCertificate(request)))
    errors.print(f"Wrote {path}. Check it with: leafscar verify {path} --key VERIFIER_KEY")


def bundle_of(client: "Client", run: str, *, everything_read: bool) -> Iterator[bytes]:
    request = api.ExportRunRequest(run=run_name(run), everything_read=everything_read)
    return (part.data for part in client.audit.ExportRun(request))


def named_after(run: str, suffix: str) -> Path:
    return Path(run.removeprefix("runs/") + suffix)


def check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InvalidArgument(f"Cannot write {path}. Name a file in a folder that exists.")


def write(path: Path, parts: Iterable[bytes]) -> Path:
    """Writes through a temporary file, so that an aborted export leaves any existing file unchanged."""
    try:
        with tempfile.TemporaryFile() as whole:
            whole.writelines(parts)
            whole.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(whole, file)
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _corpus_of(client: "Client", runs: Iterable[str]) -> str:
    """The runs' one corpus, so that the audit role on it is enough. Empty if they have several."""
    corpora = {
        client.audit.ListEvents(api.ListEventsRequest(run=run, page_size=1)).events[0].run_started.corpus
        for run in runs
    }
    return corpora.pop() if len(corpora) == 1 else ""


def _package(client: "Client", request: api.ExportPackageRequest) -> Iterator[bytes]:
    part = api.ExportPackageResponse()
    with progress_of("Exporting") as advance:
        for part in client.audit.ExportPackage(request):
            advance(part.done, part.total)
            yield part.data
    errors.print(f"The package holds {counted(part.total, 'run')}.")
