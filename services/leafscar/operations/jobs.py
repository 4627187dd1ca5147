"""Repeats a background job, whatever becomes of each attempt."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from leafscar.errors import DeadlineExceeded, LeafscarError
from leafscar.record.format import NotYet

logger = structlog.get_logger()


class _TimedOut(DeadlineExceeded):
    pass


@dataclass(frozen=True)
class Job:
    name: str
    pause: float
    """The seconds between attempts, unless `wake` is set sooner."""
    work: Callable[[], Awaitable[object]]
    timeout: float = 60
    """It doubles with each attempt in a row that runs out of it, so that a large backlog is still cleared."""
    progress: Callable[[], object] = lambda: None
    """For work that is not meant to end. The timeout starts again if this value has changed meanwhile."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)

    async def repeat(self) -> None:
        """A failure is logged when it begins, not on every attempt."""
        timeouts, trouble = 0, ""
        while True:
            self.wake.clear()
            try:
                await self._attempt(self.timeout * 2**timeouts)
                timeouts, trouble = 0, ""
            except NotYet:
                pass  # Another replica does it, or the health checks report it.
            except Exception as error:
                timeouts = timeouts + 1 if isinstance(error, _TimedOut) else 0
                if trouble != (trouble := repr(error)):
                    known = isinstance(error, LeafscarError)
                    cause = str(error) if known else None
                    logger.error("a background job failed", job=self.name, cause=cause, exc_info=not known)
            if (task := asyncio.current_task()) and task.cancelling():
                return  # In Python 3.11, a `wait_for` inside the job can swallow the cancellation.
            with suppress(TimeoutError):
                async with asyncio.timeout(self.pause):
                    await self.wake.wait()

    async def _attempt(self, seconds: float) -> None:
        loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle

        def look(before: object) -> None:
            nonlocal timer
            if (now := self.progress()) == before:
                limit.reschedule(loop.time())
            else:
                timer = loop.call_later(seconds, look, now)

        timer = loop.call_later(seconds, look, self.progress())
        try:
            async with limit:
                await self.work()
        except TimeoutError:
            if limit.expired():
                raise _TimedOut(f"It got nowhere in {seconds:,.0f} s, and starts again.") from None
            raise
        finally:
            timer.cancel()
