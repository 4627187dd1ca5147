"""The `leafscar` command. It reaches the service through `leafscar.client`, as any caller does."""

import io
import os
import sys

from leafscar.distribution import NotInstalled, extra, version
from leafscar.errors import LeafscarError


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its own log lines would only repeat our errors.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # For a terminal that lacks a document's script.

    if sys.argv[1:] == ["--version"]:  # The one thing that works without the extra.
        return print(f"leafscar {version()}")
    try:
        with extra("cli"):
            from leafscar.cli.commands import app
            from leafscar.cli.common import safe
    except NotInstalled as error:
        sys.exit(f"Error: {error}")

    try:
        app(prog_name="leafscar")
    except LeafscarError as error:
        sys.exit(f"Error: {safe(str(error))}")
    except UnicodeEncodeError:
        sys.exit("Error: An argument is not valid UTF-8. Check the terminal's encoding.")
