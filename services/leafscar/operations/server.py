"""The `leafscar serve` command."""

import asyncio
import gc
import signal
import sys
from contextlib import AsyncExitStack

import structlog
import uvloop

from leafscar.operations import processes
from leafscar.operations.settings import Settings
from leafscar.operations.telemetry import logs
from leafscar.operations.wiring import service
from leafscar.search.policies.base import Policies

_ANOTHER = "from leafscar.operations.server import serve_beside; serve_beside()"


def serve() -> None:
    """Serves until SIGTERM or SIGINT, and then hands its runs to the other replicas."""
    _run(processes.with_free_ports(Settings.from_environment()), is_first=True)


def serve_beside() -> None:
    """Runs one of the extra processes that `serve` starts. It also stops when its parent asks it to, or dies."""
    _run(Settings.from_environment(), is_first=False)


def tune_interpreter() -> None:
    gc.freeze()  # Imports live for good, and reference counts free a run's garbage.
    gc.set_threshold(20_000)
    # After each system call, the event loop waits this long for a busy thread to give up the GIL. The default is 5 ms.
    sys.setswitchinterval(0.0005)


def _run(settings: Settings, *, is_first: bool) -> None:
    logs.configure(settings.log_level, capture_text=settings.capture_text)
    tune_interpreter()
    uvloop.run(_serve(settings, is_first))


async def _serve(settings: Settings, is_first: bool) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    async with AsyncExitStack() as outlasting, service(settings) as replica:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        if is_first:  # Only now, so that a fault is reported once, and a model is downloaded once.
            await outlasting.enter_async_context(processes.others(settings, _ANOTHER, stop))
        else:
            loop.add_reader(sys.stdin, stop.set)
        structlog.get_logger().info(
            "serving", address=replica.address, policy=replica.parts[Policies].default
        )
        await stop.wait()
        if not is_first:
            loop.remove_reader(sys.stdin)
