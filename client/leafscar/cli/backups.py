"""`backup`, `restore` and `recover`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from google.protobuf.json_format import MessageToDict

from leafscar.cli import mcp_key
from leafscar.cli.common import JsonFlag, connect, console, counted, errors, one_line, print_json, warn, when
from leafscar.cli.stack import local_client, local_stack, showing_steps
from leafscar.errors import InvalidArgument, LeafscarError
from leafscar.limits import excess
from leafscar.v1 import maintenance_pb2 as api
from leafscar.v1.audit_pb2 import ProveConsistencyRequest

if TYPE_CHECKING:
    from leafscar.client import Client

_Reason = typer.Option(help="Why the database was restored. It goes on record.")

_NEW_HOME = (
    "This home had no checkpoints, so no erasure, hold or revocation made after the backup is in effect. If there "
    "were any, restore into a home that has a newer checkpoint folder."
)


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    without_keys: Annotated[
        bool,
        typer.Option("--without-keys", help="Leave out the key file, which you then must keep yourself."),
    ] = False,
) -> None:
    """Back up the local stack while it runs: its database, checkpoints and keys."""
    _warn_of_other_servers()
    stack = local_stack()
    with errors.status("Backing up"):
        # Has a checkpoint signed first, so that one vouches for the backup.
        with suppress(LeafscarError), local_client() as client:
            client.audit.ProveConsistency(ProveConsistencyRequest(), timeout=30)
        stack.back_up(folder, with_keys=not without_keys)
    keys = (
        "It cannot be restored without the key file."
        if without_keys
        else "It holds the ledger's keys, so guard it."
    )
    console.print(f"Wrote {folder}. {keys}")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder that `backup` wrote.")],
    reason: Annotated[str, _Reason],
    as_json: JsonFlag = False,
) -> None:
    """Replace the local stack's database with a backup, and `recover`.

    The current database is backed up first. Searches and ingests since the backup are lost. Later erasures, deletions,
    changes of readers, holds, retention periods and revocations are reapplied from the home's checkpoints.
    """
    request = api.RecoverRequest(reason=reason)
    if not reason.strip():
        raise InvalidArgument("Give a reason for the record.")
    if cause := excess(request):
        raise InvalidArgument(cause)
    _warn_of_other_servers()
    with showing_steps() as show:
        stack = local_stack()
        is_new = not (stack.home.checkpoints.exists() or os.environ.get("LEAFSCAR_CHECKPOINT_URL"))
        replaced = stack.restore(folder, show)
        with local_client() as client:
            show("Recovering")
            done = _recover_if_need_be(client, request)
    mcp_key.forget_if_lost(stack.home, done.changes)
    if replaced.cause:
        warn(replaced.cause)
    if is_new:
        warn(_NEW_HOME)
    if as_json:
        kept = {"replacedBackup": replaced.backup, "replacedDatabase": replaced.damaged}
        return print(json.dumps(MessageToDict(done) | {key: str(at) for key, at in kept.items() if at}))
    _print(done)
    if replaced.backup or replaced.damaged:
        console.print(f"{replaced}\nNo erasure reaches it there, so delete it when you no longer need it.")


def recover(
    ctx: typer.Context, reason: Annotated[str, _Reason] = "Restored from a backup.", as_json: JsonFlag = False
) -> None:
    """After a restore from a backup: list what was lost, and reapply lost erasures, holds and revocations."""
    with connect(ctx) as client, errors.status("Recovering"):
        done = client.maintenance.Recover(api.RecoverRequest(reason=reason))
    if as_json:
        return print_json(done)
    _print(done)


def _recover_if_need_be(client: "Client", request: api.RecoverRequest) -> api.RecoverResponse:
    checks = client.maintenance.GetHealth(api.GetHealthRequest()).checks
    if not all(check.ok for check in checks if check.name == "ledger"):
        return client.maintenance.Recover(request)
    client.maintenance.Rebuild(api.RebuildRequest())
    return api.RecoverResponse()


def _print(done: api.RecoverResponse) -> None:
    if not (lost := done.recovery).epoch:
        return console.print("Restored. The backup has all that the checkpoints here vouch for.")
    console.print(
        f"Recovered. {counted(lost.lost_to - lost.lost_from, 'event')} of {one_line(lost.checkpoint_origin)} "
        f"are on record as lost: positions {lost.lost_from} to {lost.lost_to - 1}. "
        f"Applied {counted(done.erasures_applied, 'erasure')} again."
    )
    for heading, restored in (
        ("These were reapplied:", True),
        ("These are lost, and you must redo them:", False),
    ):
        if changes := [change for change in done.changes if change.restored == restored]:
            console.print(heading, style=None if restored else "yellow")
            for change in changes:
                time = f"{when(change.time)}  " if change.HasField("time") else ""
                console.print(f"  {time}{one_line(change.description)}")
    since = when(done.lost_since) if done.HasField("lost_since") else "the start"
    console.print(
        f"Searches and ingests since {since} are gone. Ingest those documents again.", style="yellow"
    )


def _warn_of_other_servers() -> None:
    for name in ("LEAFSCAR_DATABASE_URL", "LEAFSCAR_ADDRESS"):
        if os.environ.get(name):
            warn(f"This command is for the local stack, and makes no use of {name}. See docs/operations.md.")
