"""How a client waits.

The client's logic is written once, as coroutines. `AsyncClient` runs them on the event loop. `Client`
gives them a runtime and a channel that block in place of suspending, and so needs no loop at all.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Protocol, TypeVar

from leafscar.client.deadline import NO_DEADLINE, Deadline, timed_out
from leafscar.client.target import Interrupted, Unreachable
from leafscar.errors import DeadlineExceeded, Unavailable

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_FIRST_CONTACT_PATIENCE = 1.0
_SHORTEST_IDLE_TIMEOUT = 0.5


class Job(Protocol[T_co]):
    def __await__(self) -> Generator[Any, None, T_co]: ...

    def cancel(self) -> bool: ...


class Runtime:
    """The asyncio runtime. `patience` is for how many seconds of outage a call is retried."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._last_heard: float | None = None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def spawn(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # One error is enough.
        return task

    def heard(self) -> None:
        """Notes that the service has answered."""
        self._last_heard = time.monotonic()

    async def call(self, method: Callable[..., Awaitable[T]], request: object, deadline: Deadline) -> T:
        """One RPC, which must be safe to repeat."""
        return await self.retry(lambda: method(request, timeout=deadline.left()), deadline)

    async def retry(self, attempt: Callable[[], Awaitable[T]], deadline: Deadline = NO_DEADLINE) -> T:
        """Retries `attempt`, which must be safe to repeat and must respect `deadline`.

        An address that has never answered fails quickly.
        """
        failing_since, pause, answered = None, 0.05, False
        failure: Unavailable | None = None
        while True:
            began = time.monotonic()
            try:
                result = await attempt()
            except DeadlineExceeded:
                if failure is None:
                    raise
                raise timed_out(f"An attempt had failed: {failure}") from failure
            except Unavailable as error:
                now = time.monotonic()
                answered = answered or self._last_heard is not None or not isinstance(error, Unreachable)
                # If a long attempt got a response, the earlier outage had ended, and this is a new one.
                # A proxy that keeps cutting a long call short is no outage either.
                long = _SHORTEST_IDLE_TIMEOUT if isinstance(error, Interrupted) else self._patience
                if failing_since is None or (now - began > long and (self._last_heard or 0) > began):
                    failing_since = now
                patience = self._patience if answered else min(self._patience, _FIRST_CONTACT_PATIENCE)
                if now - failing_since >= patience:
                    raise
                failure = error
                await self.sleep(deadline.cut(pause * random.uniform(0.5, 1)))
                pause = min(pause * 2, 1)
            else:
                self.heard()
                return result


class BlockingRuntime(Runtime):
    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    def spawn(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        thread = ThreadPoolExecutor(1)
        job = _ThreadJob(thread.submit(finish, work))
        thread.shutdown(wait=False)
        return job


class _ThreadJob(Generic[T]):
    def __init__(self, future: Future[T]) -> None:
        self._future = future

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self._future.result()

    def cancel(self) -> bool:
        return False  # It ends with its call, or when the client closes.


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a coroutine of the blocking client suspended")
