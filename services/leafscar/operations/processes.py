"""Several replicas on one host's ports. The kernel distributes the connections among them.

Each is a whole replica in a process of its own, and they share nothing but what replicas always share.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import structlog

from leafscar.doors.http.port import listening
from leafscar.operations.settings import Settings

_RESTART_SECONDS = 1

logger = structlog.get_logger()


def with_free_ports(settings: Settings) -> Settings:
    """Checks that every port which the processes need is free, and chooses one for each address with port 0.

    Once a port is shared, a second service could bind it too, and would take half of the callers unnoticed.
    """
    if settings.processes == 1:
        return settings
    found = {}
    with ExitStack() as probes:
        for name in ("listen", "http_listen", "metrics_listen"):
            if address := getattr(settings, name):
                probe = probes.enter_context(listening(address, name))
                found[name] = _at_port(address, probe.getsockname()[1])
        settings = settings.model_copy(update=found)
        for number in range(1, settings.processes):
            if address := _metrics_address(settings, number):
                probes.enter_context(listening(address, "metrics_listen"))
    return settings


@asynccontextmanager
async def others(settings: Settings, program: str, stop: asyncio.Event) -> AsyncIterator[None]:
    """Keeps the other processes running `program`, which must end when its standard input closes. That is
    closed as soon as `stop` is set, so that all of them hand their runs over at the same time."""
    command = sys.executable, "-P", "-c", program
    keepers = [
        _keep(command, _environment(settings, number), stop) for number in range(1, settings.processes)
    ]
    keeping = asyncio.gather(*keepers)
    try:
        yield
    finally:
        stop.set()
        await keeping


async def _keep(command: Sequence[str], environment: dict[str, str], stop: asyncio.Event) -> None:
    stopped = asyncio.create_task(stop.wait())
    while not stop.is_set():
        try:
            outcome = f"status {await _until_ended(command, environment, stopped)}"
        except OSError as error:
            outcome = str(error)
        if not stop.is_set():
            logger.error("a process ended, and is started again", outcome=outcome)
            await asyncio.wait([stopped], timeout=_RESTART_SECONDS)


async def _until_ended(
    command: Sequence[str], environment: dict[str, str], stopped: asyncio.Future[Any]
) -> int:
    # With a session of its own, Ctrl-C reaches it only through this process.
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, env=environment, start_new_session=True
    )
    assert process.stdin
    ended = asyncio.create_task(process.wait())
    await asyncio.wait([ended, stopped], return_when=asyncio.FIRST_COMPLETED)
    process.stdin.close()
    return await ended


def _environment(settings: Settings, number: int) -> dict[str, str]:
    return os.environ | {
        "LEAFSCAR_LISTEN": settings.listen,
        "LEAFSCAR_HTTP_LISTEN": settings.http_listen or "",
        "LEAFSCAR_METRICS_LISTEN": _metrics_address(settings, number),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }


def _metrics_address(settings: Settings, number: int) -> str:
    first = settings.metrics_listen
    return _at_port(first, int(first.rpartition(":")[2]) + number) if first else ""


def _at_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"
