"""Runs async functions in other processes, so that a verification has every core and leaves the replica free.

The standard pools will not do: gRPC's threads do not survive a fork, and spawning runs the caller's script again.
"""

import asyncio
import gc
import os
import pickle
import signal
import sys
import traceback
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Self, TypeVar

import uvloop

from leafscar.errors import LeafscarError, Unavailable, by_reason

T = TypeVar("T")
Job = Callable[[], Awaitable[T]]
"""It is pickled, so it is a `partial` of a module's function."""

_SERVE = "from leafscar.audit.verification.pool import serve; serve()"
_LENGTH_BYTES = 8


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Crew:
    """Each process starts when it is first needed. With none, jobs run in this one."""

    def __init__(self, size: int, *, niceness: int = 0) -> None:
        self._hands = [_Hand(niceness) for _ in range(size)]
        self._idle = asyncio.Queue[_Hand]()
        for hand in self._hands:
            self._idle.put_nowait(hand)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(hand.dismiss() for hand in self._hands))

    async def map(self, jobs: AsyncIterator[Job[T]]) -> AsyncGenerator[T, None]:
        """The results in order. Only a few jobs are ahead of the reader. Use it in `aclosing`."""
        ahead = deque[asyncio.Task[T]]()
        try:
            async for job in jobs:
                ahead.append(asyncio.create_task(self._run(job)))
                if len(ahead) > 2 * len(self._hands):
                    yield await ahead.popleft()
            while ahead:
                yield await ahead.popleft()
        finally:
            for task in ahead:
                task.cancel()
            await asyncio.gather(*ahead, return_exceptions=True)

    async def _run(self, job: Job[T]) -> T:
        if not self._hands:
            return await job()
        hand = await self._idle.get()
        try:
            return await hand.run(job)
        finally:
            self._idle.put_nowait(hand)


class _Hand:
    def __init__(self, niceness: int) -> None:
        self._niceness = niceness
        self._process: asyncio.subprocess.Process | None = None

    async def run(self, job: Job[T]) -> T:
        process = self._process = self._process or await self._start()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(pickle.dumps(job))
            length = int.from_bytes(await process.stdout.readexactly(_LENGTH_BYTES))
            outcome: tuple[T, str, str] = pickle.loads(await process.stdout.readexactly(length))
        except BaseException as error:
            await self.dismiss()  # Its answer would else be taken for that of the next job.
            if isinstance(error, EOFError | OSError | RuntimeError):
                raise Unavailable(
                    f"A process of the verification ended with status {process.returncode}. If memory was "
                    "short, lower LEAFSCAR_VERIFY_PROCESSES."
                ) from None
            raise
        result, reason, message = outcome
        if reason:
            raise by_reason(reason)(message)
        return result

    async def dismiss(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _start(self) -> asyncio.subprocess.Process:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", _SERVE),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            limit=1 << 22,
        )
        if self._niceness:
            os.setpriority(os.PRIO_PROCESS, process.pid, self._niceness)
        return process


def serve() -> None:
    """A process's whole life, which ends when its replica closes the pipe, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to the whole group.
    gc.set_threshold(200_000)  # A job's garbage is freed by its reference counts.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # So that what a library prints is not taken for an answer.
    with suppress(EOFError, BrokenPipeError), asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        while True:
            answer = pickle.dumps(runner.run(_outcome(pickle.load(sys.stdin.buffer))))
            answers.write(len(answer).to_bytes(_LENGTH_BYTES) + answer)
            answers.flush()


async def _outcome(job: Job[T]) -> tuple[T | None, str, str]:
    try:
        return await job(), "", ""
    except LeafscarError as error:
        return None, error.reason, str(error)
    except Exception as error:  # noqa: BLE001  Its message may quote text, so only its place is told.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return (
            None,
            LeafscarError.reason,
            f"Verification met a {type(error).__name__} at {place.filename}:{place.lineno}.",
        )
