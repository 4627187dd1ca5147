"""Runs the real `leafscar` command."""

import asyncio
import json
import os
import sys
from typing import NamedTuple

_HERE = sys.executable, "-m", "leafscar.cli"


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


async def leafscar(replica, *arguments, typed="", status=0, program=_HERE, **variables):
    """Checks the exit status, and that no failure is a traceback."""
    process = await asyncio.create_subprocess_exec(
        *map(str, (*program, *arguments)),
        env=environment(replica, **variables),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    out, err = await process.communicate(typed.encode())
    done = Done(process.returncode, out.decode(), err.decode())
    assert done.status == status, done
    assert "Traceback" not in done.err, done.err
    return done
