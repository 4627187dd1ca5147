"""Proof: checking the ledger, and the files that have left it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    JsonFlag,
    RunName,
    connect,
    console,
    counted,
    one_line,
    print_fields,
    print_json,
    warn,
    when,
)
from leafscar.cli.exports import Output, bundle_of, named_after, write
from leafscar.cli.exports import export as export  # Its path in release 0.1.0.
from leafscar.distribution import extra
from leafscar.errors import FailedPrecondition, InvalidArgument, LedgerBroken
from leafscar.harness.names import phrase
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.common_pb2 import Verdict
from leafscar.v1.events_pb2 import Event

if TYPE_CHECKING:
    from leafscar.proof.notes import Checkpoint
    from leafscar.record.bundle import Verified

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


def report(
    ctx: typer.Context, run: RunName, output: Output = None, keys: Annotated[list[str] | None, _KEY] = None
) -> None:
    """Write a run as one web page, for a reader who is no engineer."""
    with connect(ctx) as client:
        lines = b"".join(bundle_of(client, run)).splitlines()
        claimed = client.audit.GetVerifierKeys(api.GetVerifierKeysRequest()).verifier_keys
    verified = _verified(lines, keys or list(claimed))
    path = write(output or named_after(run, ".html"), [_page(verified, own_key=bool(keys))])
    console.print(f"Wrote {path}.")


def verify_bundle(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A bundle, a package or an erasure's certificate.")
    ],
    keys: Annotated[list[str], _KEY],
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Also write the run as a web page.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check an evidence bundle, a package or a certificate, with no server and no network."""
    try:
        with file.open("rb") as opened:
            start = opened.peek(64)[:64]
            check = (
                _check_package
                if start.startswith(b"PK")
                else _check_certificates
                if b"leafscarCertificate" in start
                else None
            )
            if check and page:
                raise InvalidArgument("--report is for one run's bundle. A package has its pages in it.")
            if check:
                return check(opened, _trusted(keys), as_json)
            verified = _verified(opened, keys)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {file}: {error.strerror}.") from None
    run, events = verified.run, sum(map(len, verified.streams.values()))
    if page:
        write(page, [_page(verified, own_key=True)])
    if as_json:
        summary = api.Verification(
            ok=not verified.incomplete, checkpoints=1, events=events, passages=verified.passages
        )
        summary.prompts, summary.answers = verified.prompts, verified.answers_checked
        summary.erased_events = sum(event.erased for event in verified.history)
        print_json(summary)
    else:
        counts = (events, "event"), (verified.passages, "passage"), (verified.prompts, "replayed prompt")
        console.print(f"{run}: {', '.join(counted(*count) for count in counts)}.")
        _say_as_written(verified.checkpoint)
        for event in verified.answers:
            verdicts = Counter(phrase(Verdict, each.verdict) for each in event.answer_recorded.citations)
            found = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) or "none"
            console.print(
                f"Answer {event.seq}, {'erased' if event.erased else 'checked again'}. Citations: {found}."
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


def _check_package(file: IO[bytes], keys: list[str], as_json: bool) -> None:
    with extra("cli"):
        from leafscar.record.package import verify_package

    verified = verify_package(file, keys)
    summary = verified.summary
    if as_json:
        return print_json(summary)
    counts = {
        "run": summary.runs,
        "event": summary.events,
        "passage": summary.passages,
        "replayed prompt": summary.prompts,
        "answer": summary.answers,
    }
    console.print(f"The package holds {', '.join(counted(count, noun) for noun, count in counts.items())}.")
    _say_as_written(verified.checkpoint)
    for lack in summary.not_checked:
        console.print(lack, style="yellow")


def _check_certificates(file: IO[bytes], keys: list[str], as_json: bool) -> None:
    with extra("cli"):
        from leafscar.record.certificate import verify_certificates

    for signed, event, corpus, by in verify_certificates(file, keys):
        if as_json:
            print_json(event)
            continue
        erasure = event.erasure_applied
        names = sum(note.startswith("users/") for note in erasure.notes)
        print_fields(
            {
                "Erasure": erasure.id + " (a disposal)" * erasure.disposal,
                "Made": f"{when(event.time)}, in {corpus}, by {by}",
                "Reason": erasure.content.reason,
                "Retention overridden": erasure.content.override_retention * erasure.retention_overridden,
                "Document versions": ", ".join(map(str, erasure.versions)),
                "Runs, with their queries": ", ".join(erasure.erased_runs),
                "Runs, but for their queries": ", ".join(erasure.redacted_runs),
                "Users' names": names or None,
                "Terms of requests": len(erasure.notes) - names or None,
            }
        )
        _say_as_written(signed)


def _say_as_written(signed: "Checkpoint") -> None:
    console.print(
        f"All are as written, under the checkpoint of {signed.origin} at size {signed.size}.", style="green"
    )


def _verified(lines: Iterable[bytes], keys: list[str]) -> "Verified":
    with extra("cli"):
        from leafscar.record import bundle

    return bundle.verify_bundle(lines, _trusted(keys))


def _trusted(keys: list[str]) -> list[str]:
    return [key for given in keys for key in _keys_in(given)]


def _keys_in(given: str) -> list[str]:
    try:
        return Path(given).read_text(errors="replace").split()
    except OSError:
        return [given]


def _page(verified: "Verified", *, own_key: bool) -> bytes:
    with extra("cli"):
        from leafscar.report import render

    return render(verified, own_key=own_key).encode()
