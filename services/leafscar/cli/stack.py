"""`up`, `down` and `status`: the local stack."""

import json
import time
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.local.home import Home

if TYPE_CHECKING:
    from leafscar.local.stack import Stack, Status

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def up(as_json: AsJson = False) -> None:
    """Start the local stack, and return when it is ready. The first time, this installs the servers."""
    _show(start(), as_json)


def down() -> None:
    """Stop the local stack. Its data stays."""
    _stack().down()
    typer.echo("The local stack is stopped.", err=True)


def status(as_json: AsJson = False) -> None:
    """Show what the local stack is running, and where."""
    _show(_stack().status(), as_json)


def start() -> "Status":
    """Brings the stack up, with its steps on standard error."""
    from rich.console import Console

    console, began = Console(stderr=True, markup=False, highlight=False), time.monotonic()
    with console.status(""):
        return _stack().up(
            lambda step: console.print(f"{time.monotonic() - began:5.1f} s  {step}", style="dim")
        )


def _stack() -> "Stack":
    from leafscar.local.stack import Stack  # Here, so that other commands need not load its libraries.

    return Stack(Home.from_environment())


def _show(found: "Status", as_json: bool) -> None:
    home = str(Home.from_environment().path)
    rows = [
        ("home", "Home", home),
        ("address", "Service", found.address),
        ("pid", "Service pid", found.pid),
        ("databaseUrl", "PostgreSQL", found.database_url),
        ("opensearchUrl", "OpenSearch", found.opensearch_url),
        ("metricsUrl", "Metrics", found.metrics_url),
        ("verifierKey", "Verifier key", found.verifier_key),
    ]
    if as_json:
        typer.echo(json.dumps({"running": found.running} | {key: value for key, _, value in rows if value}))
        return
    typer.echo("The local stack is running." if found.running else "The local stack is down: `leafscar up`.")
    for _, label, value in rows:
        if value:
            typer.echo(f"  {label:<13} {value}")
