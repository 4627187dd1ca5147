"""`audit runs`: the listing of runs."""

from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated

import typer

from leafscar.cli import answers
from leafscar.cli.common import (
    JsonFlag,
    connect,
    errors,
    when,
)
from leafscar.cli.listing import CsvFlag, Prose, print_listing, warn_of_closed
from leafscar.cli.selectors import AnyCorpus, Backtest, Caller, Labels, Shown, Users, run_selector
from leafscar.cli.values import Since, Until
from leafscar.harness.names import phrase
from leafscar.v1 import audit_pb2 as api
from leafscar.v1.common_pb2 import RATING_DOWN, Rating, RunState
from leafscar.v1.search_pb2 import Run


class State(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


_USUAL_LIMIT = 50
_RUN_COLUMNS: Mapping[str, Callable[[Run], object]] = {
    "run": lambda run: run.name,
    "started": lambda run: when(run.create_time),
    "caller": lambda run: run.caller,
    "user": lambda run: run.user,
    "policy": lambda run: run.policy,
    "state": lambda run: phrase(RunState, run.state),
    "pruned": lambda run: run.chunks_pruned,
    "suspect": lambda run: len(run.suspects),
    "labels": lambda run: ", ".join(map("=".join, sorted(run.labels.items()))),
    "purpose": lambda run: Prose(run.purpose),
    "query": lambda run: (
        Prose("[withheld]" if run.withheld and not run.query else run.query)
        if run.state
        else run.failure_message
    ),
    "returned": lambda run: _documents(run, returned=True),
}
_LAST_COLUMN: Mapping[str, Callable[[Run], object]] = {"concerns": lambda run: ", ".join(_concerns(run))}
_MORE_IN_CSV: Mapping[str, Callable[[Run], object]] = {
    "also read by the search": lambda run: _documents(run, returned=False),
    "corpus": lambda run: ",".join(run.corpora) or run.corpus,
    "input tokens": lambda run: run.usage.input_tokens,
    "output tokens": lambda run: run.usage.output_tokens,
    "as of": lambda run: when(run.as_of) if run.HasField("as_of") else "",
    "conversation": lambda run: run.conversation,
}


def runs(
    ctx: typer.Context,
    corpus: AnyCorpus = "",
    caller: Caller = "",
    users: Users = None,
    labels: Labels = None,
    shown: Shown = "",
    backtest: Backtest = "",
    state: Annotated[State | None, typer.Option(help="Only runs in this state.")] = None,
    policy: Annotated[str, typer.Option(help="Only runs of this policy.")] = "",
    since: Since = None,
    until: Until = None,
    suspect: Annotated[bool, typer.Option("--suspect", help="Only runs with suspect prunes.")] = False,
    weak: Annotated[bool, typer.Option("--weak", help="Only runs whose evidence was weak.")] = False,
    unsupported: Annotated[
        bool, typer.Option("--unsupported", help="Only runs with a citation or a figure that did not check.")
    ] = False,
    rated: Annotated[
        answers.Rating | None, typer.Option(help="Only runs with an answer that is rated so.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, help="The most to list; 0 for all. 50 by default, and all with --user, --label or --csv."
        ),
    ] = None,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List runs, newest first. With --user, --label or --csv, also the documents that each returned."""
    from leafscar.client import pages

    in_full = bool(users or labels or as_csv)
    most = limit if limit is not None else 0 if in_full else _USUAL_LIMIT
    request = api.ListRunsRequest(corpus=corpus, policy=policy, suspect=suspect, with_documents=in_full)
    request.selector.CopyFrom(
        run_selector(
            caller=caller,
            users=users,
            labels=labels,
            since=since,
            until=until,
            shown=shown,
            backtest=backtest,
        )
    )
    request.selector.weak, request.selector.unsupported = weak, unsupported
    request.selector.rated = Rating.Value(f"RATING_{rated.name if rated else 'UNSPECIFIED'}")
    request.state = RunState.Value(f"RUN_STATE_{state.name if state else 'UNSPECIFIED'}")
    request.page_size = min(most + 1, 100) if most else 0

    def newest() -> Iterator[Run]:
        with connect(ctx) as client:
            first = next(listing := pages(client.audit.ListRuns, request))
            warn_of_closed(first.closed_runs)
            found = (run for page in chain([first], listing) for run in page.runs)
            yield from islice(found, most or None)
            if next(found, None):
                errors.print(f"Only the newest {most} are listed. For more, raise --limit.", style="dim")

    columns = {**_RUN_COLUMNS, **(_MORE_IN_CSV if as_csv else {}), **_LAST_COLUMN}
    print_listing(newest(), columns, as_json=as_json, as_csv=as_csv, empty="No runs.")


def _concerns(run: Run) -> list[str]:
    concerns = {"weak": run.weak, "unsupported": run.unsupported, "rated down": run.rating == RATING_DOWN}
    return [concern for concern, applies in concerns.items() if applies]


def _documents(run: Run, *, returned: bool) -> str:
    shown = (each for each in run.documents if each.returned == returned)
    return "; ".join(f"{each.document_id or '[erased]'} (version {each.version})" for each in shown)
