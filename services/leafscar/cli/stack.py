"""`up`, `down` and `status`: the local stack."""

import json
import time
from typing import TYPE_CHECKING

from leafscar.cli.common import JsonFlag, console, errors, print_fields, safe
from leafscar.local.home import Home

if TYPE_CHECKING:
    from leafscar.local.stack import Stack, Status


def up(as_json: JsonFlag = False) -> None:
    """Start PostgreSQL, OpenSearch and the service on this machine. The first time, this installs them."""
    _show(start(), as_json)


def down() -> None:
    """Stop the local stack. Its data stays."""
    local_stack().down()
    errors.print("The local stack is stopped.")


def status(as_json: JsonFlag = False) -> None:
    """Show what the local stack is running, and where."""
    _show(local_stack().status(), as_json)


def start() -> "Status":
    """Brings the stack up, with its steps on standard error."""
    began = time.monotonic()

    def show(step: str) -> None:
        errors.print(f"{time.monotonic() - began:5.1f} s  {safe(step)}", style="dim")

    with errors.status(""):
        found = local_stack().up(show)
    show("Ready")
    return found


def local_stack() -> "Stack":
    from leafscar.local.stack import Stack  # Here, so that other commands need not load its libraries.

    return Stack(Home.from_environment())


def _show(found: "Status", as_json: bool) -> None:
    rows = [
        ("home", "Home", str(Home.from_environment().path)),
        ("address", "Service", found.address),
        ("pid", "Service pid", found.pid),
        ("databaseUrl", "PostgreSQL", found.database_url),
        ("opensearchUrl", "OpenSearch", found.opensearch_url),
        ("metricsUrl", "Metrics", found.metrics_url),
        ("verifierKey", "Verifier key", found.verifier_key),
    ]
    if as_json:
        print(json.dumps({"running": found.running} | {key: value for key, _, value in rows if value}))
        return
    console.print(
        "The local stack is running." if found.running else "The local stack is down: `leafscar up`."
    )
    print_fields({label: value for _, label, value in rows})
