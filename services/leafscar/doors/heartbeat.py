"""Keeps a slow reply from falling silent, because a proxy ends a call that has been idle for too long."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

HEADER = "leafscar-heartbeat"
"""With this, a caller asks for an empty message on a stream after so many seconds of silence. 0 is never."""
SECONDS = 2
"""The interval of the heartbeats that no caller can notice, and so needs not ask for."""


def asked_for(header: str | None) -> int | None:
    """The seconds that a caller's header names. One that names none is ignored."""
    return int(header) if header and header.isdecimal() and len(header) < 10 else None


class Heartbeat:
    """While its block runs, calls `beat` after each `seconds` of silence. With 0 seconds, it never does.

    The reply's own writes go in `async with heartbeat.paused`, so that no beat comes in the middle of one.
    """

    def __init__(self, beat: Callable[[], Awaitable[object]], seconds: float, *, delay: float = 0) -> None:
        """No beat comes in the first `delay` seconds."""
        self._beat, self._seconds, self._delay = beat, seconds, delay
        self._task: asyncio.Task[None] | None = None
        self.paused = _Turn()

    async def __aenter__(self) -> Self:
        if self._seconds:
            self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._task:
            try:
                if kind is not asyncio.CancelledError:
                    async with self.paused:  # The reply's end must not overtake a beat.
                        pass
            finally:
                self._task.cancel()

    async def _run(self) -> None:
        await asyncio.sleep(self._delay)
        with suppress(Exception):  # The caller has gone, which the reply finds out for itself.
            while True:
                await asyncio.sleep(self._silence_left)
                if self._silence_left <= 0:
                    async with self.paused:
                        await self._beat()

    @property
    def _silence_left(self) -> float:
        return self._seconds if self.paused.locked() else self.paused.ended + self._seconds - time.monotonic()


class _Turn(asyncio.Lock):
    """A turn at writing."""

    def __init__(self) -> None:
        super().__init__()
        self.ended = time.monotonic()

    def release(self) -> None:
        self.ended = time.monotonic()
        super().release()
