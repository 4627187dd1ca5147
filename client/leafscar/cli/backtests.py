"""The commands that try a change on recorded searches, approve it, and list the changes that were made."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    CorpusName,
    JsonFlag,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_json,
    print_table,
    warn,
    when,
)
from leafscar.cli.exports import check_writable, write
from leafscar.cli.listing import CsvFlag, Prose, print_listing, progress_of
from leafscar.cli.retention import Reason
from leafscar.cli.selectors import AnyCorpus, Caller, Labels, Shown, Users, run_selector
from leafscar.cli.values import Since, Until
from leafscar.errors import InvalidArgument, NotFound, ResourceExhausted, Unavailable
from leafscar.report import backtest as words
from leafscar.v1 import backtest_pb2 as api

if TYPE_CHECKING:
    from leafscar.client import Client

BacktestId = Annotated[str, typer.Argument(metavar="ID", help="The backtest's id.")]
Page = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write the report as one web page.")
]


def backtest(
    ctx: typer.Context,
    corpus: CorpusName,
    caller: Caller = "",
    users: Users = None,
    labels: Labels = None,
    shown: Shown = "",
    since: Since = None,
    until: Until = None,
    sample: Annotated[
        int | None,
        typer.Option(min=1, max=2000, metavar="N", help="How many searches to draw. 200 by default."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Another seed draws others.")
    ] = 0,
    policy: Annotated[str, typer.Option(help="The policy to try.", show_default=False)] = "",
    candidate: Annotated[
        bool, typer.Option("--candidate", help="Try the service's LEAFSCAR_CANDIDATE_*.")
    ] = False,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, max=2**31 - 1, metavar="N", help="The most tokens for the whole backtest."),
    ] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Exit with 1 if less than this share of cited passages is kept, as 0.95."
        ),
    ] = None,
    resume: Annotated[
        str,
        typer.Option(metavar="ID", help="Go on with a backtest that was interrupted.", show_default=False),
    ] = "",
    output: Page = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a sample of recorded searches again, and compare. Needs the oversight role.

    Each runs with its own user's rights, on the documents as they stood. With no --policy and no --candidate, it
    compares the present set-up with the record.
    """
    request = api.CreateBacktestRequest(
        sample=sample or 0, seed=seed, policy=policy, candidate=candidate, max_tokens=max_tokens or 0
    )
    selector = run_selector(caller=caller, users=users, labels=labels, since=since, until=until, shown=shown)
    if resume and (request.ByteSize() or selector.ByteSize() or fail_under is not None):
        raise InvalidArgument("A backtest goes on as it began, so --resume takes only -o and --json.")
    request.MergeFrom(api.CreateBacktestRequest(corpus=corpus, selector=selector, fail_under=fail_under))
    if output:
        check_writable(output)
    with connect(ctx) as client:
        _run(client, corpus, id_ := resume or client.backtests.CreateBacktest(request).backtest.id)
        report = client.backtests.GetBacktest(api.GetBacktestRequest(corpus=corpus, backtest=id_))
    _show(report, output, as_json)
    if report.backtest.HasField("passed") and not report.backtest.passed:
        raise typer.Exit(1)


def approve(
    ctx: typer.Context, corpus: CorpusName, id_: BacktestId, reason: Reason, as_json: JsonFlag = False
) -> None:
    """Record that you accept a backtest's result. Needs the oversight role."""
    with connect(ctx) as client:
        request = api.ApproveBacktestRequest(corpus=corpus, backtest=id_, reason=reason)
        approved = client.backtests.ApproveBacktest(request).backtest
    if as_json:
        return print_json(approved)
    console.print(f"{words.verdict(approved)} Your approval is on record.")


def backtests(
    ctx: typer.Context,
    corpus: CorpusName,
    id_: Annotated[str, typer.Argument(metavar="[ID]", help="Show this one's report.")] = "",
    check: Annotated[
        bool, typer.Option("--check", help="Work its figures out again from the record.")
    ] = False,
    output: Page = None,
    as_json: JsonFlag = False,
) -> None:
    """List a corpus's backtests, newest first, or show the report of one."""
    from leafscar.client import pages

    if (check or output) and not id_:
        raise InvalidArgument("--check and -o need a backtest's id.")
    with connect(ctx) as client:
        if id_:
            request = api.GetBacktestRequest(corpus=corpus, backtest=id_, check=check)
            _show(client.backtests.GetBacktest(request), output, as_json)
            return errors.print("The record gives the same figures.") if check else None
        listing = pages(client.backtests.ListBacktests, api.ListBacktestsRequest(corpus=corpus))
        print_listing(
            (each for page in listing for each in page.backtests),
            {
                "id": lambda each: each.id,
                "begun": lambda each: when(each.create_time),
                "tried": lambda each: Prose(words.what_was_tried(each)),
                "result": words.verdict,
                "approved by": lambda each: ", ".join(approval.caller for approval in each.approvals),
            },
            as_json=as_json,
            as_csv=False,
            empty="No backtests.",
        )


def changes(
    ctx: typer.Context, corpus: AnyCorpus = "", as_json: JsonFlag = False, as_csv: CsvFlag = False
) -> None:
    """List the changes of release, model, wording, embedder, reranker, glossary and index, newest first."""
    from leafscar.client import pages

    with connect(ctx) as client:
        listing = pages(client.backtests.ListChanges, api.ListChangesRequest(corpus=corpus))
        print_listing(
            (each for page in listing for each in page.changes),
            {
                "time": lambda each: when(each.time),
                "corpus": lambda each: each.corpus,
                "by": lambda each: each.caller,
                "change": lambda each: "; ".join(
                    f"{part.part}: {part.before or 'none'} → {part.after or 'none'}"
                    for part in each.differences
                ),
            },
            as_json=as_json,
            as_csv=as_csv,
            empty="No changes.",
        )


def questions(
    ctx: typer.Context,
    corpus: CorpusName,
    caller: Caller = "",
    users: Users = None,
    labels: Labels = None,
    since: Since = None,
    until: Until = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("questions.jsonl"),
) -> None:
    """Export real questions, with the passages that were cited or judged relevant, as a labelled set for `eval`."""
    check_writable(output)
    selector = run_selector(caller=caller, users=users, labels=labels, since=since, until=until)
    counts = Counter[str]()

    def lines(client: "Client") -> Iterator[bytes]:
        for each in client.backtests.ExportQuestions(
            api.ExportQuestionsRequest(corpus=corpus, selector=selector)
        ):
            counts[each.left_out] += 1
            if not each.left_out:
                evidence = [{"document": e.document, "start": e.start, "end": e.end} for e in each.evidence]
                line = {"id": each.run, "question": each.question, "evidence": evidence}
                yield json.dumps(line, ensure_ascii=False).encode() + b"\n"
        for why in filter(None, counts):
            warn(f"Left out {counted(counts[why], 'run')}: {why}.")
        if not counts[""]:
            raise NotFound("No search has a passage that an answer cited, or that was judged relevant.")

    with connect(ctx) as client:
        write(output, lines(client))
    console.print(f"Wrote {counted(counts[''], 'question')} to {output}. Erasure does not reach that file.")


def _run(client: "Client", corpus: str, id_: str) -> None:
    try:
        with progress_of(f"Backtest {one_line(id_, 40)}") as advance:
            for update in client.backtests.RunBacktest(api.RunBacktestRequest(corpus=corpus, backtest=id_)):
                advance(update.done, update.total)
    except (KeyboardInterrupt, Unavailable, ResourceExhausted):
        errors.print(f"\nTo go on, run: leafscar backtest {corpus} --resume {id_}")
        raise


def _show(report: api.GetBacktestResponse, output: Path | None, as_json: bool) -> None:
    from leafscar.report.templates import template

    shown = report.backtest
    if output:
        write(output, [template("backtest_page.html").render(words.context_of(report)).encode()])
        errors.print(f"Wrote {output}.")
    for each in shown.skipped:
        warn(f"{len(each.runs):,} of {shown.drawn:,} could not be run again: {words.WHY_SKIPPED[each.why]}.")
    if as_json:
        return print_json(shown)
    console.print(
        one_line(f"Backtest {shown.id}, of {counted(shown.runs, 'run')}: {words.what_was_tried(shown)}.")
    )
    cells = (
        [label, *(f"{cell.value} ({cell.interval})" if cell.interval else cell.value for cell in row)]
        for label, row in words.rows(shown)
    )
    print_table(words.headings(shown), cells, empty="")
    if worst := [each for each in report.worst if each.lost][:5]:
        lost = (
            (each.recorded.name, each.tried.name, len(each.lost), one_line(each.recorded.query, 60))
            for each in worst
        )
        console.print()
        print_table(("Recorded", "Test", "Cited and lost", "Query"), lost, empty="")
    console.print(f"\n{words.verdict(shown)}", style="bold")
    for approval in shown.approvals:
        console.print(
            one_line(f"Approved by {approval.caller} on {when(approval.create_time)}: {approval.reason}")
        )
