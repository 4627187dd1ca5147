"""`audit watch`: checks that the log only grows, from a machine that the service's operator does not control."""

import json
import os
import time
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from leafscar.cli.common import JsonFlag, connect, console, errors, one_line, safe, warn
from leafscar.cli.evidence import KEY, trusted
from leafscar.cli.exports import check_writable
from leafscar.cli.values import parse_duration
from leafscar.distribution import extra
from leafscar.errors import DeadlineExceeded, InvalidArgument, Unauthenticated, Unavailable
from leafscar.proof import ProofError
from leafscar.proof.merkle import verify_consistency
from leafscar.v1.audit_pb2 import ProveConsistencyRequest, ProveConsistencyResponse

if TYPE_CHECKING:
    from leafscar.client import Client
    from leafscar.proof.notes import Checkpoint

HISTORY_CHANGED = 3
"""The exit status. Any other failure has 1."""
_SECONDS = 60
_MOST_BYTES = 100_000


class _Note(NamedTuple):
    text: str
    checkpoint: "Checkpoint"


def watch(
    ctx: typer.Context,
    state: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The file that stores the last checkpoint. The first run creates it."
        ),
    ],
    keys: Annotated[list[str], KEY],
    every: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Keep checking, this often. By default it checks once."),
    ] = None,
    patience: Annotated[
        str, typer.Option(metavar="DURATION", help="With --every, the longest outage to tolerate.")
    ] = "1h",
    as_json: JsonFlag = False,
) -> None:
    """Check that the log has only grown since the last check. If it has not, save the evidence and exit with 3."""
    pause = None if every is None else parse_duration(every).total_seconds()
    longest, answered = parse_duration(patience).total_seconds(), time.monotonic()
    check_writable(state)
    outages: tuple[type[Exception], ...] = Unavailable, DeadlineExceeded
    with connect(ctx) as client:
        while True:
            try:
                _look(client, state, trusted(keys), as_json)
                answered = time.monotonic()
                outages = Unavailable, DeadlineExceeded, Unauthenticated  # A token's renewal may come late.
            except outages as error:
                if pause is None or time.monotonic() - answered > longest:
                    raise
                warn(f"No proof this time. {error}")
            if pause is None:
                return
            time.sleep(pause)


def _look(client: "Client", state: Path, keys: list[str], as_json: bool) -> None:
    old = _remembered(state)
    answer = _ask(client, old.checkpoint.size if old else 0)
    new = _Note(answer.checkpoint, _opened(answer.checkpoint, keys))
    if old and (cause := _contradiction(old.checkpoint, new.checkpoint, answer)):
        _report_change(state, cause, old, new, answer, as_json)
    _keep(state, new.text)
    origin, size = new.checkpoint.origin, new.checkpoint.size
    before = old.checkpoint.size if old else None
    if old and old.checkpoint.origin != origin:
        warn(
            f"The log is now {origin}: it was restored from a backup, and has all that was seen here before."
        )
    if as_json:
        print(json.dumps({"ok": True, "origin": origin, "size": size, "extends": before}), flush=True)
    else:
        found = f"which extend the {before:,} seen before" if old else "from which it is watched"
        console.print(
            f"{datetime.now(UTC):%Y-%m-%d %H:%M:%SZ}  {one_line(origin)} has {size:,} events, {found}."
        )


def _ask(client: "Client", old_size: int) -> ProveConsistencyResponse:
    """A log that has shrunk refuses the request for a proof, so ask it for only its checkpoint."""
    try:
        return client.audit.ProveConsistency(ProveConsistencyRequest(old_size=old_size), timeout=_SECONDS)
    except InvalidArgument:
        return client.audit.ProveConsistency(ProveConsistencyRequest(), timeout=_SECONDS)


def _contradiction(old: "Checkpoint", new: "Checkpoint", answer: ProveConsistencyResponse) -> str:
    if _log_of(old) != _log_of(new):
        raise InvalidArgument(f"That file watches {_log_of(old)}, and this service keeps {_log_of(new)}.")
    restored = " The service says that it was restored from a backup." if old.origin != new.origin else ""
    if new.size < old.size:
        return f"The log had {old.size:,} events, and now has {new.size:,}.{restored}"
    try:
        if old.size:
            verify_consistency(old.size, new.size, answer.proof, old.root, new.root)
    except ProofError:
        return f"The log of {new.size:,} events does not begin with the {old.size:,} seen before.{restored}"
    return ""


def _report_change(
    state: Path, cause: str, old: _Note, new: _Note, answer: ProveConsistencyResponse, as_json: bool
) -> None:
    """Reports a changed history. The saved checkpoint stays, so every later check fails until a person has looked."""
    proof = [b64encode(digest).decode() for digest in answer.proof]
    evidence = {"ok": False, "cause": cause, "before": old.text, "now": new.text, "proof": proof}
    print(json.dumps(evidence) if as_json else safe(f"{old.text}\n{new.text}").rstrip(), flush=True)
    path = state.with_name(f"{state.name}.evidence-{new.checkpoint.size}.json")
    _keep(path, json.dumps(evidence, indent=1))
    errors.print(
        f"Error: History has changed. {one_line(cause)} Both signed notes are in {path}.", style="red"
    )
    raise typer.Exit(HISTORY_CHANGED)


def _remembered(state: Path) -> _Note | None:
    """The saved checkpoint. It was verified when it was saved, perhaps with a key that has since been retired."""
    with extra("cli"):
        from leafscar.proof.notes import Checkpoint

    try:
        with state.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_MOST_BYTES)
        return _Note(text, Checkpoint.parse(text.rpartition("\n\n")[0] + "\n"))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InvalidArgument(f"Cannot read {state}: {error.strerror}.") from None
    except ProofError:
        raise InvalidArgument(
            f"{state} holds no checkpoint. Name the watcher's own file, or a new one."
        ) from None


def _opened(note: str, keys: list[str]) -> "Checkpoint":
    with extra("cli"):
        from leafscar.proof.notes import Checkpoint, open_note

    return Checkpoint.parse(open_note(note, keys))


def _log_of(checkpoint: "Checkpoint") -> str:
    return checkpoint.origin.rpartition("/")[0]


def _keep(path: Path, text: str) -> None:
    """Replaces the file atomically, so that a crash leaves the old text or the new."""
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
