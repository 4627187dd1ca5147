"""`up`, `down`, `status` and `console`: the local stack."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer
from google.protobuf.json_format import MessageToDict

from leafscar.cli.checks import print_checks
from leafscar.cli.common import JsonFlag, connect, console, counted, errors, print_fields, print_json, safe
from leafscar.cli.host import Stack, host
from leafscar.errors import LeafscarError
from leafscar.home import Home, Status
from leafscar.v1.access_pb2 import CreateSignInLinkRequest
from leafscar.v1.maintenance_pb2 import Check, GetHealthRequest, GetHealthResponse

if TYPE_CHECKING:
    from leafscar.client import Client


def up(as_json: JsonFlag = False) -> None:
    """Start PostgreSQL, OpenSearch and the service on this machine. The first time, this installs them."""
    _show(start(), as_json)


def down() -> None:
    """Stop the local stack. Its data stays."""
    local_stack().down()
    errors.print("The local stack is stopped.")


def status(as_json: JsonFlag = False) -> None:
    """Show what the local stack is running, where, and whether it is healthy."""
    _show(local_stack().status(), as_json)


def sign_in(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """Print a link that signs you in to the console. It works once, within 30 minutes."""
    with connect(ctx) as client:
        link = client.access.CreateSignInLink(CreateSignInLinkRequest())
    if as_json:
        return print_json(link)
    print(safe(link.url))


def start() -> Status:
    """Brings the stack up, with its steps on standard error."""
    with showing_steps() as show:
        return local_stack().up(show)


@contextmanager
def showing_steps() -> Iterator[Callable[[str], None]]:
    began = time.monotonic()

    def show(step: str) -> None:
        errors.print(f"{time.monotonic() - began:5.1f} s  {safe(step)}", style="dim")

    with errors.status(""):
        yield show
    show("Ready")


def local_client() -> "Client":
    from leafscar.client import Client

    address, token = Home.from_environment().connection()  # Whatever the variables name.
    return Client(address, token=token, tls=False)


def local_stack() -> Stack:
    return host().local_stack()


def _show(found: Status, as_json: bool) -> None:
    rows = [
        ("home", "Home", str(Home.from_environment().path)),
        ("address", "Service", found.address),
        ("httpUrl", "HTTP and console", found.http_url),
        ("intakeUrl", "File intake", found.intake_url),
        ("pid", "Service pid", found.pid),
        ("databaseUrl", "PostgreSQL", found.database_url),
        ("opensearchUrl", "OpenSearch", found.opensearch_url),
        ("metricsUrl", "Metrics", found.metrics_url),
        ("verifierKey", "Verifier key", found.verifier_key),
    ]
    health = _health() if found.address else GetHealthResponse()
    problems = [check for check in health.checks if not check.ok]
    verified = next(
        (check.detail for check in health.checks if check.name == "verification" and check.ok), None
    )
    rows.append(("verification", "Verification", verified))
    if as_json:
        state = {
            "running": found.running,
            "healthy": found.running and not problems,
            "problems": list(map(MessageToDict, problems)),
            "unsealedEvents": health.unsealed_events,
            "unsealedSeconds": health.unsealed_seconds,
            "indexLag": health.index_lag,
        }
        print(json.dumps(state | {key: value for key, _, value in rows if value}))
        return
    if not found.running:
        console.print("The local stack is down: `leafscar up`.")
    else:
        console.print(
            f"The local stack is running{', with ' + counted(len(problems), 'problem') if problems else ''}."
        )
    lag = f"the log by {counted(health.unsealed_events, 'event')}, an index by {counted(health.index_lag, 'change')}"
    fields = {label: value for _, label, value in rows} | {"Behind": lag if found.running else None}
    if found.opensearch_url:
        fields["OpenSearch"] = f"{found.opensearch_url.rpartition('@')[2]} (`status --json` has its password)"
    print_fields(fields)
    print_checks(problems)


def _health() -> GetHealthResponse:
    try:
        with local_client() as client:
            return client.maintenance.GetHealth(GetHealthRequest(), timeout=30)
    except LeafscarError as error:
        is_ours = Home.from_environment().address()
        detail = str(error) if is_ours else "An earlier release started it."
        return GetHealthResponse(checks=[Check(name="service", detail=detail, remedy="Run `leafscar up`.")])
