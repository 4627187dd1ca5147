"""`leafscar serve`."""

import asyncio
import gc
import signal

import structlog
import uvloop

from leafscar.app.settings import Settings
from leafscar.app.wiring import service
from leafscar.telemetry import logs


def serve() -> None:
    """Serves until SIGTERM or SIGINT, and then hands its runs to the other replicas."""
    settings = Settings.from_environment()
    logs.configure(settings.log_level, capture_text=settings.capture_text)
    calm_the_collector()
    uvloop.run(_serve(settings))


def calm_the_collector() -> None:
    """What was imported stays for good, and a run's garbage is freed by its reference counts."""
    gc.freeze()
    gc.set_threshold(20_000)


async def _serve(settings: Settings) -> None:
    async with service(settings) as replica:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        structlog.get_logger().info("serving", address=replica.address, policy=replica.starter.default_policy)
        await stop.wait()
