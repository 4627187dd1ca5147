"""The options that say which runs, documents and people a command is about."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import connect, run_name
from leafscar.errors import InvalidArgument
from leafscar.selectors import parse_labels, parse_time
from leafscar.v1.common_pb2 import RunSelector

if TYPE_CHECKING:
    from leafscar.client import Client

AnyCorpus = Annotated[str, typer.Argument(metavar="[CORPUS]", help="By default, every corpus.")]
InCorpus = Annotated[
    str, typer.Option("--corpus", metavar="CORPUS", help="By default, every corpus.", show_default=False)
]
Caller = Annotated[
    str,
    typer.Option(
        metavar="PRINCIPAL", help="Only runs of this app or caller, such as key:NAME.", show_default=False
    ),
]
Users = Annotated[
    list[str] | None,
    typer.Option("--user", metavar="USER", help="Only runs for this person. May be repeated."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        metavar="KEY=VALUE",
        help="Only runs with this label. If repeated, a run must have them all.",
    ),
]
Shown = Annotated[
    str,
    typer.Option(
        "--shown", metavar="DOCUMENT", help="Only runs that were shown this document.", show_default=False
    ),
]
Conversation = Annotated[
    str | None, typer.Option(metavar="RUN", help="The whole conversation that this run is a part of.")
]
Backtest = Annotated[
    str, typer.Option(metavar="ID", help="The test runs of this backtest, and no others.", show_default=False)
]
Filters = Annotated[
    list[str] | None,
    typer.Option("--filter", help="Documents whose metadata or id meets this condition, as in `search`."),
]
OnBehalfOf = Annotated[
    str | None,
    typer.Option(metavar="USER", help="Act for this user of your app. Needs the delegate role."),
]
UserGroups = Annotated[
    list[str] | None,
    typer.Option("--user-group", metavar="GROUP", help="A group that the user is in. May be repeated."),
]


def run_selector(
    *,
    caller: str = "",
    users: Iterable[str] | None = None,
    labels: Iterable[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    shown: str = "",
    runs: Iterable[str] | None = None,
    conversation: str | None = None,
    backtest: str = "",
) -> RunSelector:
    selector = RunSelector(
        caller=caller, users=users, labels=parse_labels(labels), document_id=shown, backtest=backtest
    )
    selector.runs.extend(dict.fromkeys(map(run_name, runs or ())))
    if conversation is not None:
        selector.conversation = run_name(conversation)
    if since is not None:
        selector.since.FromDatetime(parse_time(since))
    if until is not None:
        selector.until.FromDatetime(parse_time(until, end=True))
    return selector


@contextmanager
def acting(ctx: typer.Context, user: str | None, groups: list[str] | None) -> Iterator["Client"]:
    """A client, for a user if one is named."""
    if groups and user is None:
        raise InvalidArgument("--user-group needs --on-behalf-of.")
    with connect(ctx) as client:
        yield client if user is None else client.on_behalf_of(user, groups or ())
