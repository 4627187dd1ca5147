"""Proof: checking the ledger, and the files that have left it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.archive import verify_folder
from leafscar.cli.common import (
    JsonFlag,
    RunName,
    connect,
    console,
    counted,
    missing_text,
    one_line,
    print_fields,
    print_json,
    warn,
    when,
)
from leafscar.cli.exports import Output, bundle_of, named_after, write
from leafscar.cli.listing import progress_of
from leafscar.cli.steps import NOT_JUDGED
from leafscar.cli.values import Since, Until, parse_duration
from leafscar.distribution import extra
from leafscar.errors import FailedPrecondition, InvalidArgument, LedgerBroken
from leafscar.harness.names import phrase
from leafscar.selectors import parse_time
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.common_pb2 import Verdict
from leafscar.v1.events_pb2 import Event

if TYPE_CHECKING:
    from leafscar.proof.notes import Checkpoint
    from leafscar.record.bundle import Verified
    from leafscar.record.certificate import Certified
    from leafscar.record.package import VerifiedPackage
    from leafscar.record.sources import Sourced
    from leafscar.record.stamps import Dated, Dating

    _Proved = dict[Path, list[Sourced]]

KEY = typer.Option(
    "--key", metavar="KEY", help="A verifier key that you trust, or a file of them. May be repeated."
)


def verify(ctx: typer.Context, as_json: JsonFlag = False, since: Since = None, until: Until = None) -> None:
    """Check the ledger: chains, commitments, prompts, erasures, checkpoints and read tables.

    With --since or --until, it checks that period's events, and leaves out the read tables.
    """
    first, summary = "", api.Verification()
    request = api.VerifyLedgerRequest(with_progress=True)
    if since is not None:
        request.since.FromDatetime(parse_time(since))
    if until is not None:
        request.until.FromDatetime(parse_time(until, end=True))
    with connect(ctx) as client, progress_of("Verifying") as advance:
        for finding in client.audit.VerifyLedger(request):
            if finding.HasField("progress"):
                advance(finding.progress.done, finding.progress.total)
                continue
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
        but = f", with {counted(summary.warnings, 'warning')}" if summary.warnings else ""
        what = "That period" if since or until else "The ledger"
        console.print(f"{what} verifies{but}: {checked}.", style="green")
        for lack in summary.not_checked:
            console.print(lack)
        if summary.erased_events:
            console.print(
                f"Text was erased from {counted(summary.erased_events, 'event')}, all of it on record."
            )
        if summary.oldest_checkpoint_size:
            gone = f"Checkpoints before size {summary.oldest_checkpoint_size} are gone"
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
    ctx: typer.Context,
    run: RunName,
    output: Output = None,
    keys: Annotated[list[str] | None, KEY] = None,
    only_returned: Annotated[
        bool,
        typer.Option(
            "--only-returned", help="Withhold the passages that were not returned, and the reasoning."
        ),
    ] = False,
) -> None:
    """Write a run as one web page, for a non-technical reader."""
    with connect(ctx) as client:
        lines = b"".join(bundle_of(client, run, everything_read=not only_returned)).splitlines()
        claimed = client.audit.GetVerifierKeys(api.GetVerifierKeysRequest()).verifier_keys
    verified = _verified(lines, keys or list(claimed))
    path = write(output or named_after(run, ".html"), [_page(verified, own_key=bool(keys))])
    console.print(f"Wrote {path}.")


def verify_bundle(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A bundle, a package, an erasure's certificate, or an archive's folder."
        ),
    ],
    keys: Annotated[list[str], KEY],
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Also write the run as a web page.")
    ] = None,
    as_json: JsonFlag = False,
    stamp_roots: Annotated[
        list[Path] | None,
        typer.Option(
            "--stamp-root",
            metavar="FILE",
            help="The root of a time-stamping authority that you trust, in PEM.",
        ),
    ] = None,
    stamped_within: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Refuse any event that was not stamped this soon, such as 1h."),
    ] = None,
    originals: Annotated[
        list[Path] | None,
        typer.Option(
            "--original",
            metavar="PATH",
            help="Also prove that a passage came from this file.",
        ),
    ] = None,
    checkpoints: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For an archive: the ledger's checkpoints.")
    ] = None,
) -> None:
    """Check an evidence bundle, a package, a certificate or an archive, with no server and no network."""
    if checkpoints or file.is_dir():
        if page or stamp_roots or stamped_within or originals:
            raise InvalidArgument("An archive is checked with only --checkpoints and --key.")
        return verify_folder(file, checkpoints, trusted(keys), as_json)
    dating = _dating(stamp_roots or [], stamped_within)
    with extra("cli"):
        from leafscar.record.bundle import Verified
        from leafscar.record.files import verify_file
        from leafscar.record.sources import passages_from

    try:
        with file.open("rb") as opened:
            verified = verify_file(opened, trusted(keys), dating)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {file}: {error.strerror}.") from None
    known = () if isinstance(verified, list) else verified.sourced
    proved = {path: sorted(passages_from(path, known)) for path in originals or ()}
    if isinstance(verified, Verified):
        _print_bundle(verified, dating, proved, page, as_json)
    elif page:
        raise InvalidArgument("--report is for one run's bundle. A package has its pages in it.")
    elif isinstance(verified, list):
        _print_certificates(verified, dating, as_json)
    else:
        _print_package(verified, dating, proved, as_json)


def _print_bundle(
    verified: "Verified", dating: "Dating", proved: "_Proved", page: Path | None, as_json: bool
) -> None:
    from leafscar.record.answers import is_unsupported
    from leafscar.record.package import summary_of

    summary = summary_of(verified)
    summary.original_chunks.extend(each.chunk for found in proved.values() for each in found)
    if page:
        write(page, [_page(verified, own_key=True)])
    if as_json:
        print_json(_with_stamps(summary, verified.dated, dating))
    else:
        counts = (
            (summary.events, "event"),
            (summary.passages, "passage"),
            (summary.prompts, "replayed prompt"),
        )
        console.print(f"{verified.run}: {', '.join(counted(*count) for count in counts)}.")
        _say_as_written(verified.checkpoint, verified.dated, dating)
        _say_proved(proved)
        for lack in summary.not_checked:
            console.print(lack, style="yellow")
        for event in verified.answers:
            verdicts = Counter(phrase(Verdict, each.verdict) for each in event.answer_recorded.citations)
            found = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) or "none"
            fact = event.answer_recorded
            figures = (
                f" Figures in no cited passage: {fact.unsupported_figures} of {fact.figures}."
                if fact.figures
                else ""
            )
            console.print(
                f"Answer {event.seq}, {missing_text(event) or 'checked again'}. Citations: {found}.{figures}",
                style="yellow" if is_unsupported(fact) else None,
            )
        if verified.answers:
            console.print(NOT_JUDGED, style="dim")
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
        f"{recovered.lost_to - 1} of {recovered.checkpoint_origin} were lost. "
        f"Reason: {one_line(recovered.content.reason)}"
    )


def _located(problem: api.Problem) -> str:
    place = problem.stream + (f" seq {problem.seq}" if problem.seq else "")
    return one_line(f"{place}: {problem.message}" if place else problem.message)


def _print_package(verified: "VerifiedPackage", dating: "Dating", proved: "_Proved", as_json: bool) -> None:
    summary = verified.summary
    summary.original_chunks.extend(each.chunk for found in proved.values() for each in found)
    if as_json:
        return print_json(_with_stamps(summary, verified.dated, dating))
    counts = {
        "run": summary.runs,
        "event": summary.events,
        "passage": summary.passages,
        "replayed prompt": summary.prompts,
        "checked answer": summary.answers,
    }
    console.print(f"The package holds {', '.join(counted(count, noun) for noun, count in counts.items())}.")
    _say_as_written(verified.checkpoint, verified.dated, dating)
    _say_proved(proved)
    for lack in summary.not_checked:
        console.print(lack, style="yellow")


def _print_certificates(certified: list["Certified"], dating: "Dating", as_json: bool) -> None:
    from leafscar.record.format import kinds_of

    for signed, event, corpus, by, dated in certified:
        if as_json:
            print_json(event)
            continue
        erasure = event.erasure_applied
        names, glossaries, terms = kinds_of(erasure.notes)
        print_fields(
            {
                "Erasure": erasure.id + (" (a disposal)" if erasure.disposal else ""),
                "Made": f"{when(event.time)}, in {corpus}, by {by}",
                "Reason": erasure.content.reason,
                "Retention overridden": erasure.content.override_retention * erasure.retention_overridden,
                "Document versions": ", ".join(map(str, erasure.versions)),
                "Runs, with their queries": ", ".join(erasure.erased_runs),
                "Runs, except their queries": ", ".join(erasure.redacted_runs),
                "Users' names": names or None,
                "Terms of requests": terms or None,
                "Versions of the glossary": glossaries or None,
            }
        )
        _say_as_written(signed, dated, dating)


def _say_as_written(signed: "Checkpoint", dated: "Dated", dating: "Dating") -> None:
    console.print(
        f"All are as written, under the checkpoint of {signed.origin} at size {signed.size}.", style="green"
    )
    if dated.existed_by:
        console.print(f"This existed no later than {dated.existed_by:%Y-%m-%d %H:%M:%SZ}.", style="green")
    elif lack := _undated(dated, dating):
        console.print(lack, style="yellow")


def _say_proved(proved: "_Proved") -> None:
    for path, found in proved.items():
        pages = ", ".join(map(str, sorted({each.page for each in found} - {0})))
        documents = ", ".join(sorted({each.document for each in found}))
        said = f"{path} is the original of {counted(len(found), 'passage')} of {documents}"
        console.print(one_line(f"{said}{f' (page {pages})' if pages else ''}."), style="green")


def _with_stamps(summary: api.Verification, dated: "Dated", dating: "Dating") -> api.Verification:
    if dated.existed_by:
        summary.stamp_time.FromDatetime(dated.existed_by)
    elif lack := _undated(dated, dating):
        summary.not_checked.append(lack)
    return summary


def _undated(dated: "Dated", dating: "Dating") -> str:
    if dating.roots:
        return "No time stamp covers all of it, so its times rest on the service's clock alone."
    return "Its time stamps were not checked. Give --stamp-root." if dated.carried else ""


def _dating(root_files: list[Path], within: str | None) -> "Dating":
    with extra("cli"):
        from leafscar.proof.stamps import roots_in
        from leafscar.record.stamps import Dating

    if within is not None and not root_files:
        raise InvalidArgument("--stamped-within needs --stamp-root, the root of an authority that you trust.")
    try:
        roots = [root for file in root_files for root in roots_in(file.read_bytes(), str(file))]
    except OSError as error:
        raise InvalidArgument(f"Cannot read {error.filename}: {error.strerror}.") from None
    return Dating(roots, None if within is None else parse_duration(within))


def _verified(lines: Iterable[bytes], keys: list[str]) -> "Verified":
    with extra("cli"):
        from leafscar.record import bundle

    return bundle.verify_bundle(lines, trusted(keys))


def trusted(keys: list[str]) -> list[str]:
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
