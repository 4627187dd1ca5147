"""Proof: checking the ledger, and the bundles and reports that leave it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    JsonFlag,
    RunName,
    connect,
    console,
    counted,
    one_line,
    print_json,
    run_name,
    warn,
    when,
)
from leafscar.distribution import extra
from leafscar.errors import FailedPrecondition, InvalidArgument, LedgerBroken
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.events_pb2 import Event

if TYPE_CHECKING:
    from leafscar.client import Client
    from leafscar.record.bundle import Verified

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, named after the run.")
]
_KEY = typer.Option(
    "--key", metavar="KEY", help="A verifier key that you trust, or a file of them. May be repeated."
)


def verify(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """Check the whole ledger: chains, commitments, prompts, erasures, checkpoints and read tables."""
    first, summary = "", api.Verification()
    with connect(ctx) as client:
        for finding in client.audit.VerifyLedger(api.VerifyLedgerRequest()):
            first = first or _located(finding.problem)
            summary = finding.summary
            if as_json:
                print_json(finding)
            elif finding.HasField("problem"):
                console.print(_located(finding.problem), style="red")
            elif finding.HasField("warning"):
                console.print(f"Warning: {_located(finding.warning)}", style="yellow")
            elif finding.HasField("recovery"):
                console.print(recovery_notice(finding.recovery), style="yellow")
    if not summary.ok:
        raise LedgerBroken(
            f"The ledger does not verify: {counted(summary.problems, 'problem')}. First, {first}."
        )
    if not as_json:
        counts = (
            (summary.events, "event"),
            (summary.passages, "passage"),
            (summary.prompts, "replayed prompt"),
        )
        checked = ", ".join(
            counted(*count) for count in (*counts, (summary.checkpoints, "signed checkpoint"))
        )
        but = f", with {counted(summary.warnings, 'warning')}" * bool(summary.warnings)
        console.print(f"The ledger verifies{but}: {checked}.", style="green")
        if summary.erased_events:
            console.print(
                f"Text was erased from {counted(summary.erased_events, 'event')}, all of it on record."
            )
        if summary.oldest_checkpoint_size:
            gone = f"Checkpoints before size {summary.oldest_checkpoint_size} are gone from their folder"
            console.print(f"{gone}, so an event removed before then would not show.", style="yellow")
        if summary.uncovered_events:
            console.print(f"Not yet under a checkpoint: {counted(summary.uncovered_events, 'event')}.")


def checkpoint(
    ctx: typer.Context,
    extends: Annotated[
        int,
        typer.Option(
            min=0, metavar="SIZE", help="With --json, also prove that it extends the checkpoint of this size."
        ),
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Print a signed checkpoint of everything so far, to keep somewhere else."""
    if extends and not as_json:
        warn("The proof is printed only with --json, so --extends is not used.")
    with connect(ctx) as client:
        proved = client.audit.ProveConsistency(api.ProveConsistencyRequest(old_size=extends))
    if as_json:
        return print_json(proved)
    print(proved.checkpoint, end="")


def export(ctx: typer.Context, run: RunName, output: Output = None) -> None:
    """Write a run's evidence bundle, which `leafscar verify` checks with no server."""
    with connect(ctx) as client:
        path = _write(output, run, ".leafscar.jsonl", _bundle(client, run))
    console.print(f"Wrote {path}. Check it with: leafscar verify {path} --key VERIFIER_KEY")


def report(
    ctx: typer.Context, run: RunName, output: Output = None, keys: Annotated[list[str] | None, _KEY] = None
) -> None:
    """Write a run as one web page, for a reader who is no engineer."""
    with connect(ctx) as client:
        lines = _bundle(client, run).splitlines()
        claimed = client.audit.GetVerifierKeys(api.GetVerifierKeysRequest()).verifier_keys
    verified = _verified(lines, keys or list(claimed))
    console.print(f"Wrote {_write(output, run, '.html', _page(verified, own_key=bool(keys)))}.")


def verify_bundle(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A bundle from `leafscar audit export`.")],
    keys: Annotated[list[str], _KEY],
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Also write the run as a web page.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check an evidence bundle and replay its prompts, with no server and no network."""
    try:
        with file.open("rb") as lines:
            verified = _verified(lines, keys)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {file}: {error.strerror}.") from None
    run, events = verified.history[-1].stream, sum(map(len, verified.streams.values()))
    if page:
        _write(page, run, "", _page(verified, own_key=True))
    if as_json:
        erased = sum(event.erased for event in verified.history)
        counts = {
            "events": events,
            "passages": verified.passages,
            "prompts": verified.prompts,
            "erased_events": erased,
        }
        print_json(api.Verification(ok=not verified.incomplete, checkpoints=1, **counts))
    else:
        counts_ = (events, "event"), (verified.passages, "passage"), (verified.prompts, "replayed prompt")
        console.print(f"{run}: {', '.join(counted(*count) for count in counts_)}.")
        signed = verified.checkpoint
        console.print(
            f"All are as written, under the checkpoint of {signed.origin} at size {signed.size}.",
            style="green",
        )
        for erasure in verified.erasures:
            reason = one_line(erasure.erasure_applied.content.reason)
            console.print(
                f"Text was erased on {when(erasure.time)}, and is not replayed: {reason}", style="yellow"
            )
    if verified.incomplete:
        raise FailedPrecondition(
            f"{', '.join(verified.incomplete)} is incomplete: it had not ended, or its last events were cut off."
        )


def recovery_notice(event: Event) -> str:
    recovered = event.log_recovered
    return (
        f"Restored from a backup on {when(event.time)}: log positions {recovered.lost_from} to "
        f"{recovered.lost_to - 1} of {recovered.checkpoint_origin} were lost. {one_line(recovered.content.reason)}"
    )


def _located(problem: api.Problem) -> str:
    place = problem.stream + f" seq {problem.seq}" * bool(problem.seq)
    return one_line(f"{place}: {problem.message}" if place else problem.message)


def _bundle(client: "Client", run: str) -> bytes:
    return b"".join(part.data for part in client.audit.ExportRun(api.ExportRunRequest(run=run_name(run))))


def _verified(lines: Iterable[bytes], keys: list[str]) -> "Verified":
    with extra("cli"):
        from leafscar.record import bundle

    return bundle.verify_bundle(lines, [key for given in keys for key in _keys_in(given)])


def _keys_in(given: str) -> list[str]:
    try:
        return Path(given).read_text(errors="replace").split()
    except OSError:
        return [given]


def _page(verified: "Verified", *, own_key: bool) -> bytes:
    with extra("cli"):
        from leafscar.report import render

    return render(verified, own_key=own_key).encode()


def _write(path: Path | None, run: str, suffix: str, data: bytes) -> Path:
    path = path or Path(run.removeprefix("runs/") + suffix)
    try:
        path.write_bytes(data)
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
    return path
