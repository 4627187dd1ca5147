"""Commands for whoever runs the service. Those that are not RPCs go through the `host`."""

import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from getpass import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from leafscar.cli import mcp_key
from leafscar.cli.checks import print_checks
from leafscar.cli.common import Destination, JsonFlag, connect, console, counted, errors, print_json, warn
from leafscar.cli.host import host
from leafscar.errors import InvalidArgument, LedgerBroken, Unauthenticated
from leafscar.v1 import maintenance_pb2 as api

if TYPE_CHECKING:
    from leafscar.client import AsyncClient

keys_app = typer.Typer(help="Create, rotate and show the ledger's keys.", no_args_is_help=True)
checkpoints_app = typer.Typer(help="Copy what is published outside the database.", no_args_is_help=True)

_MOST_TOKEN_CHARACTERS = 131_072

KeyFile = Annotated[Path, typer.Argument(metavar="FILE", help="The key file.")]


def serve() -> None:
    """Run the service in the foreground, on the servers that the LEAFSCAR_* variables name."""
    host().serve()


def migrate() -> None:
    """Create or upgrade the schema in LEAFSCAR_DATABASE_URL."""
    host().migrate()
    errors.print("The schema is up to date.")


def mcp(
    ctx: typer.Context,
    corpus: Annotated[
        str | None, typer.Option(help="Search only this corpus. Else the model chooses.")
    ] = None,
) -> None:
    """Offer searching, reading and recording an answer to an MCP client, over standard input and output."""
    from leafscar.mcp import build_server

    build_server(partial(_mcp_client, ctx.ensure_object(Destination)), corpus).run()


@asynccontextmanager
async def _mcp_client(to: Destination) -> AsyncIterator["AsyncClient"]:
    """A client that uses the MCP server's own key, where another client would fall back on the local admin's token."""
    from leafscar.client import AsyncClient
    from leafscar.client.target import Credentials, Target

    target = Target.find(to.address, cast(Credentials, to.credentials))
    if not (home := target.local) or target.token != home.token():
        async with AsyncClient(to.address, **to.credentials) as client:
            yield client
        return
    try:
        async with AsyncClient(token=mcp_key.token(home)) as client:
            yield client
    except Unauthenticated:
        raise Unauthenticated(
            "The key of `leafscar mcp` was revoked, or lost in a restore. "
            f"For a new one, the stack's owner can delete {home.mcp_key_file}."
        ) from None


def doctor(
    ctx: typer.Context,
    explain_token: Annotated[
        bool,
        typer.Option(
            "--explain-token",
            help="Read an OIDC token from standard input, and show whom it names or why it is refused.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check Postgres, OpenSearch, the issuer, each model, the ledger and each corpus, and say how to fix what fails.

    With an address, the service there checks its own dependencies. Otherwise this checks the servers that the
    LEAFSCAR_* variables name, or the local stack's where they name none.
    """
    token = _typed_token() if explain_token else ""
    with errors.status("Checking"):
        checks = _checks(ctx, token)
    if as_json:
        print_json(*checks)
    else:
        print_checks(checks)
    if not all(check.ok for check in checks):
        raise typer.Exit(1)


def rebuild(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """Rebuild the OpenSearch indexes and every read table from the ledger."""
    with connect(ctx) as client, errors.status("Rebuilding"):
        done = client.maintenance.Rebuild(api.RebuildRequest())
    if as_json:
        return print_json(done)
    console.print(
        f"Rebuilt from {counted(done.events, 'event')}. Corpora indexed: {done.corpora}. "
        f"Chunks embedded again: {done.chunks_embedded:,}."
    )


@checkpoints_app.command()
def copy(
    source: Annotated[
        str,
        typer.Argument(
            metavar="[SOURCE]", help="A folder or an s3:// URL. By default, LEAFSCAR_CHECKPOINT_DIR."
        ),
    ] = "",
) -> None:
    """Copy published checkpoints, stamps, erasures and rules to LEAFSCAR_CHECKPOINT_URL. It is safe to run again."""
    copied, refused = 0, []
    with errors.status("Copying"):
        for name, is_ours in host().copy_checkpoints(source):
            copied += is_ours
            if not is_ours:
                refused.append(name)
                warn(f"{name} was left behind: none of the keys vouches for it.")
    console.print(f"Copied {counted(copied, 'file')}.")
    if refused:
        raise LedgerBroken(
            f"{counted(len(refused), 'file')} could not be trusted. Check that this is the newest key file."
        )


@keys_app.command()
def create(
    file: KeyFile,
    name: Annotated[
        str, typer.Option(help="The log's public name, such as example.com/search.", show_default=False)
    ] = "",
) -> None:
    """Make the keys for a new ledger, and print the verifier key. Keep the file apart from the database."""
    print(host().create_keys(file, name).signer.verifier_key)


@keys_app.command()
def rotate(
    file: KeyFile,
    after_seconds: Annotated[
        int, typer.Option(min=0, help="Use the old keys this long, so the file can reach every replica.")
    ] = 0,
) -> None:
    """Add new keys, and print their verifier key. The old ones stay, to check what they signed."""
    keys = host().keys(file)
    keys.rotate(after_seconds)
    print(keys.verifier_keys[-1])


@keys_app.command()
def show(
    file: KeyFile,
    every: Annotated[
        bool, typer.Option("--all", help="Print every verifier key in the file, oldest first.")
    ] = False,
) -> None:
    """Print the verifier key in use. It is public: give it to auditors."""
    keys = host().keys(file)
    print("\n".join(keys.verifier_keys) if every else keys.signer.verifier_key)


def _typed_token() -> str:
    """Never an argument, which the shell's history and the list of processes would keep."""
    typed = getpass("Token: ") if sys.stdin.isatty() else sys.stdin.read(_MOST_TOKEN_CHARACTERS + 1)
    if (
        not (token := typed.strip().removeprefix("Bearer "))
        or len(typed) > _MOST_TOKEN_CHARACTERS
        or not token.isascii()
    ):
        raise InvalidArgument(
            f"Give one token on standard input, of 1 to {_MOST_TOKEN_CHARACTERS:,} ASCII characters."
        )
    return token


def _checks(ctx: typer.Context, token: str) -> Sequence[api.Check]:
    destination = ctx.ensure_object(Destination)
    configured = os.environ.get("LEAFSCAR_DATABASE_URL")
    if destination.address or (os.environ.get("LEAFSCAR_ADDRESS") and not configured):
        with connect(ctx) as client:
            return client.maintenance.Diagnose(api.DiagnoseRequest(token=token)).checks

    if any(destination.credentials.values()):
        warn("With no address, `doctor` asks no service, and makes no use of a token or of certificates.")
    return host().explain_token(token) if token else host().diagnose()
