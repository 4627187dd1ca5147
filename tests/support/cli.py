"""Runs the real `leafscar` command."""

import asyncio
import io
import json
import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from leafscar import cli

PROCESS = sys.executable, "-m", "leafscar.cli"

# These start or stop servers, or load the service, and so take over their process's logging, signals or children.
_NEED_A_PROCESS = {"demo", "up", "down", "restore", "serve", "migrate", "doctor", "mcp"}
_ONE_AT_A_TIME = ThreadPoolExecutor(1, "command")


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        """Standard output as JSON lines."""
        return [json.loads(line) for line in self.out.splitlines()]


def environment(replica=None, **variables):
    """This process's, less its own settings, and pointed at a replica if one is given."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("LEAFSCAR_", "OTEL_"))
    }
    inherited |= {name: os.environ[name] for name in ["LEAFSCAR_CACHE_DIR"] if name in os.environ}
    reach = {"LEAFSCAR_ADDRESS": replica.address, "LEAFSCAR_TOKEN": replica.token} if replica else {}
    return inherited | reach | {name: str(value) for name, value in variables.items()}


def variables_of(settings):
    """The environment variables that give these `Settings`."""
    values = {name: getattr(settings, name) for name in settings.model_fields_set}
    plain = {
        name: getattr(value, "get_secret_value", lambda value=value: value)()
        for name, value in values.items()
    }
    return {f"LEAFSCAR_{name.upper()}": str(value) for name, value in plain.items() if value is not None}


async def leafscar(replica, *arguments, typed="", status=0, program=None, **variables):
    """Checks the exit status, and that no failure is a traceback. With a `program`, it runs in a new process."""
    arguments, variables = list(map(str, arguments)), environment(replica, **variables)
    if program or _NEED_A_PROCESS.intersection(arguments[:1]):
        done = await _in_a_process([*(program or PROCESS), *arguments], typed, variables)
    else:
        done = await asyncio.wrap_future(_ONE_AT_A_TIME.submit(_in_this_process, arguments, typed, variables))
    assert done.status == status, done
    assert "Traceback" not in done.err, done.err
    return done


async def _in_a_process(command, typed, variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*map(str, command), env=variables, **pipes)
    out, err = await process.communicate(typed.encode())
    return Done(process.returncode, out.decode(), err.decode())


def _in_this_process(arguments, typed, variables):
    """Lends the command this process's arguments, streams and environment."""
    stdin, out, err = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True) for text in (typed, "", "")
    )
    with (
        patch.multiple(sys, argv=["leafscar", *arguments], stdin=stdin, stdout=out, stderr=err),
        patch.object(os, "environ", variables),
        _warnings_logged_to(err),
    ):
        status = _status_of(cli.main)
    return Done(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def _status_of(main):
    """As the interpreter would end."""
    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
            return 1
        return end.code or 0
    return 0


@contextmanager
def _warnings_logged_to(stream):
    """Where a user would see what a library logs in this thread. Else pytest would keep it out of sight."""
    handler, thread = logging.StreamHandler(stream), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
