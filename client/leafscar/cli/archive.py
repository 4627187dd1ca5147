"""The commands that move runs to the archive, check it with no service, and follow the log."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToDict

from leafscar.cli.common import JsonFlag, connect, console, counted, errors, warn
from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.selectors import parse_time
from leafscar.v1.audit_pb2 import TailLogRequest
from leafscar.v1.maintenance_pb2 import ArchiveRequest, ArchiveResponse


def archive(
    ctx: typer.Context,
    before: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Runs that ended before this. By default, LEAFSCAR_ARCHIVE_DAYS decides."
        ),
    ] = None,
    purge: Annotated[
        bool, typer.Option("--purge", help="Move nothing, but purge files that came back from a backup.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Move old runs from Postgres to the archive. They are read, held and erased as before.

    If this is interrupted, run it again.
    """
    request, done = ArchiveRequest(purge=purge), ArchiveResponse()
    if before is not None:
        request.before.FromDatetime(parse_time(before))
    with connect(ctx) as client, errors.status("Archiving") as status:
        for done in client.maintenance.Archive(request):
            status.update(f"Archiving: {counted(done.runs, 'run')}")
    if as_json:
        print(json.dumps(MessageToDict(done, always_print_fields_with_no_presence=True)))
    elif purge:
        console.print("The archive holds no erased text.")
    else:
        console.print(
            f"Archived {counted(done.runs, 'run')}: {done.events:,} events, in {counted(done.segments, 'segment')}."
        )
    if done.broken:
        warn(
            f"{counted(done.broken, 'run')} did not verify, and stayed in Postgres. Run `leafscar audit verify`."
        )
        raise typer.Exit(1)


def tail(
    ctx: typer.Context,
    after: Annotated[
        int | None,
        typer.Option(min=0, max=2**63 - 2, metavar="POSITION", help="The last position that you have."),
    ] = None,
    epoch: Annotated[
        int,
        typer.Option(
            min=0, max=2**31, metavar="N", help="That line's epoch, so that a restore skips nothing."
        ),
    ] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more, and do not end.")] = False,
    _: JsonFlag = False,
) -> None:
    """Print each event once, in the order of the log, as a line of JSON with no text. For a SIEM."""
    with connect(ctx) as client:
        for page in client.audit.TailLog(TailLogRequest(after=after, epoch=epoch, follow=follow)):
            for each in page.events:
                place = {"position": each.position, "epoch": page.epoch, "caller": each.caller}
                print(json.dumps(place | json.loads(each.record)))
            print(end="", flush=True)


def verify_folder(folder: Path, checkpoints: Path | None, keys: list[str], as_json: bool) -> None:
    if checkpoints is None:
        raise InvalidArgument(f"{folder} is a folder. To check an archive, also give --checkpoints FOLDER.")
    try:
        from leafscar.record.archive import verify_archive
    except ModuleNotFoundError:
        raise FailedPrecondition("To check an archive, install pyarrow too.") from None
    try:
        done = verify_archive(folder, checkpoints, keys)
    except OSError as error:
        raise InvalidArgument(f"Cannot read {error.filename}: {error.strerror}.") from None
    if as_json:
        return print(json.dumps(asdict(done)))
    console.print(
        f"{counted(done.segments, 'segment')}, with {counted(done.runs, 'run')} and {counted(done.events, 'event')}. "
        "Every record is in the signed log, and no table of records is missing or altered.\n"
        "Not checked: the encrypted text, which `leafscar audit verify` checks."
    )
