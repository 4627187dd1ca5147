"""Runs the jobs of a verification, or of a move to the archive, in other processes, to leave the replica free."""

import asyncio
import gc
import os
import traceback
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import uvloop

from leafscar.errors import LeafscarError, Unavailable
from leafscar.processes import CannotStart, ProcessPool, WorkerDied

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, T]]


class JobPool:
    """A pool of `size` processes. With size 0, jobs run in this process. Use it in `closing`."""

    def __init__(self, size: int, *, niceness: int = 0) -> None:
        self._size, self._pool = size, ProcessPool(size, partial(_prepare, niceness)) if size else None

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    async def map(self, jobs: AsyncIterator[Job[T]]) -> AsyncGenerator[T, None]:
        """Yields the results in order, running only a few jobs ahead of the consumer. Use it in `aclosing`."""
        ahead = deque[asyncio.Task[T]]()
        try:
            async for job in jobs:
                ahead.append(asyncio.create_task(self.run(job)))
                if len(ahead) > 2 * self._size:
                    yield await ahead.popleft()
            while ahead:
                yield await ahead.popleft()
        finally:
            for task in ahead:
                task.cancel()
            await asyncio.gather(*ahead, return_exceptions=True)

    async def run(self, job: Job[T]) -> T:
        try:
            return await (asyncio.wrap_future(self._pool.submit(partial(_do, job))) if self._pool else job())
        except (CannotStart, WorkerDied):
            raise Unavailable(
                "A worker process has died. If it was verifying and memory was short, lower LEAFSCAR_VERIFY_PROCESSES."
            ) from None


def _prepare(niceness: int) -> None:
    os.nice(niceness)
    gc.set_threshold(200_000)  # A job's garbage is freed by its reference counts.


def _do(job: Job[T]) -> T:
    try:
        return uvloop.run(job())
    except LeafscarError:
        raise
    except Exception as error:  # noqa: BLE001  Its message may quote text, so only its location is reported.
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise LeafscarError(
            f"A worker process met a {type(error).__name__} at {place.filename}:{place.lineno}."
        ) from None
