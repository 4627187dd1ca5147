"""`search`, `fork` and `run`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    JsonFlag,
    RequestId,
    RunName,
    console,
    errors,
    print_json,
    run_name,
)
from leafscar.cli.selectors import OnBehalfOf, UserGroups, acting
from leafscar.cli.steps import Steps, show_run
from leafscar.errors import LeafscarError, RunCancelled, RunFailed
from leafscar.harness.names import phrase
from leafscar.selectors import parse_filters, parse_labels, parse_time
from leafscar.v1.common_pb2 import Budget, RunState
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import CancelRunResponse, Run

if TYPE_CHECKING:
    from leafscar.client import Client

run_app = typer.Typer(help="Get, follow or cancel a run of your own.", no_args_is_help=True)

FullFlag = Annotated[bool, typer.Option("--full", help="Print whole passages.")]

_LARGEST = 2**31 - 1


def search(
    ctx: typer.Context,
    corpus: Annotated[
        str, typer.Argument(metavar="CORPUS", help="The corpus's name, or several, as in policies,contracts.")
    ],
    query: Annotated[str, typer.Argument(metavar="QUERY", help="What to find, in plain words.")],
    follows: Annotated[
        str | None, typer.Option(metavar="RUN", help="Continue the conversation of this run of yours.")
    ] = None,
    policy: Annotated[
        str,
        typer.Option(
            help="context-1, chat, builtin or single-pass. The service has a default.", show_default=False
        ),
    ] = "",
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            help="A condition on metadata or the id: 'year>=2020', 'region in EU,UK', '$id^=leases/'.",
        ),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(min=1, max=_LARGEST, metavar="N", help="How many results.")
    ] = None,
    per_document: Annotated[
        bool, typer.Option("--per-document", help="Give only the best passage of each document.")
    ] = False,
    rollouts: Annotated[
        int | None,
        typer.Option(min=1, max=_LARGEST, metavar="N", help="Run this many seeds at once, and fuse them."),
    ] = None,
    rescue: Annotated[
        bool, typer.Option("--rescue", help="Also list chunks whose prune looks wrong.")
    ] = False,
    allow_degraded: Annotated[
        bool,
        typer.Option("--allow-degraded", help="Only warn if a retriever or the reranker fails."),
    ] = False,
    seed: Annotated[int | None, typer.Option(min=0, max=2**62, metavar="N", help="The model's seed.")] = None,
    max_turns: Annotated[
        int | None,
        typer.Option(min=1, max=_LARGEST, metavar="N", help="Cut the run short after this many turns."),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=_LARGEST,
            metavar="N",
            help="Cut the run short before the model reads and writes more tokens than this.",
        ),
    ] = None,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label", metavar="KEY=VALUE", help="For the record, as matter=2024-017. May be repeated."
        ),
    ] = None,
    purpose: Annotated[
        str, typer.Option(metavar="TEXT", help="The purpose, for the record.", show_default=False)
    ] = "",
    as_of: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Search the corpus as it stood at this time, or at the end of this date."
        ),
    ] = None,
    request_id: RequestId = "",
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Search one corpus or several. Shows each step as it is recorded, then the results."""
    conditions = parse_filters(filters)
    labelled, then = parse_labels(labels), None if as_of is None else parse_time(as_of, end=True)
    _follow(
        acting(ctx, on_behalf_of, user_groups),
        lambda client, on_event: client.search(
            corpus,
            query,
            follows=None if follows is None else run_name(follows),
            policy=policy,
            filters=conditions,
            top_k=top_k or 0,
            per_document=per_document,
            rollouts=rollouts or 0,
            rescue=rescue,
            allow_degraded=allow_degraded,
            seed=seed,
            budget=Budget(max_turns=max_turns or 0, max_tokens=max_tokens or 0)
            if max_turns or max_tokens
            else None,
            labels=labelled,
            purpose=purpose,
            as_of=then,
            request_id=request_id,
            on_event=on_event,
        ),
        full,
        as_json,
    )


def fork(
    ctx: typer.Context,
    run: RunName,
    restore: Annotated[
        list[str] | None, typer.Option(metavar="CHUNK", help="A pruned chunk to bring back. May be repeated.")
    ] = None,
    turn: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=_LARGEST,
            metavar="N",
            help="The first turn to play again. By default, the one after the prune.",
        ),
    ] = None,
    latest: Annotated[
        bool, typer.Option("--latest", help="Search the corpus as it is now, not as the run did.")
    ] = False,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    request_id: RequestId = "",
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Undo a prune: continue from a run's earlier state as a new run. The original run is not changed."""
    _follow(
        acting(ctx, on_behalf_of, user_groups),
        lambda client, on_event: client.fork(
            run_name(run),
            restore or (),
            turn=turn or 0,
            latest=latest,
            request_id=request_id,
            on_event=on_event,
        ),
        full,
        as_json,
    )


@run_app.command()
def get(
    ctx: typer.Context,
    run: RunName,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's current state."""
    with acting(ctx, on_behalf_of, user_groups) as client:
        found = client.get_run(run_name(run))
    if as_json:
        print_json(found)
    else:
        show_run(found, full=full)


@run_app.command()
def watch(
    ctx: typer.Context,
    run: RunName,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    full: FullFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Follow a run from its start to its end."""
    _follow(
        acting(ctx, on_behalf_of, user_groups),
        lambda client, on_event: client.watch(run_name(run), on_event=on_event),
        full,
        as_json,
    )


@run_app.command()
def cancel(
    ctx: typer.Context,
    run: RunName,
    on_behalf_of: OnBehalfOf = None,
    user_groups: UserGroups = None,
    as_json: JsonFlag = False,
) -> None:
    """Stop a run. A run that has already ended is not changed."""
    with acting(ctx, on_behalf_of, user_groups) as client:
        state = client.cancel(run_name(run))
    if as_json:
        print_json(CancelRunResponse(state=state))
    else:
        console.print(f"{run_name(run)}: {phrase(RunState, state)}")


def _follow(
    connection: AbstractContextManager["Client"],
    start: Callable[["Client", Callable[[Event], None]], Run],
    full: bool,
    as_json: bool,
) -> None:
    steps = Steps()
    with connection as client:
        try:
            run = start(client, (lambda _: None) if as_json else steps.show)
        except (RunFailed, RunCancelled) as error:
            if as_json:
                with suppress(LeafscarError):
                    print_json(client.get_run(error.run))
            raise
        except KeyboardInterrupt:
            if steps.run:
                errors.print(f"\nThe run goes on. See `leafscar run watch|cancel {steps.run}`.")
            raise
    if as_json:
        print_json(run)
    else:
        show_run(run, full=full)
