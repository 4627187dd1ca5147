"""The process pool in which files are read and the ledger is verified.

It rests on execnet, because the pools of the standard library will not do: one dead process breaks a whole pool,
gRPC's threads do not survive a fork, and spawning runs the caller's script again and imports from its folder.
"""

import os
import pickle
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import execnet

from leafscar.errors import LeafscarError, by_reason

T = TypeVar("T")

_SERVE = "import sys; sys.path[:] = channel.receive(); from leafscar.processes import serve; serve(channel)"
_LOST = EOFError, OSError, execnet.RemoteError


class CannotStart(Exception):
    pass


class WorkerDied(Exception):
    def __init__(self, status: int, seconds: float) -> None:
        self.status, self.seconds = status, seconds


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ProcessPool:
    """Each process starts when it is first needed, and calls `initializer`. A crash costs only the job that caused it.

    The initializer and the jobs are pickled, so each is a module's function or a `partial` of one.
    """

    def __init__(self, size: int, initializer: Callable[[], None]) -> None:
        self._threads, self._initializer = ThreadPoolExecutor(size, "process-pool"), initializer
        self._lock, self._closed = threading.Lock(), False
        self._by_thread: dict[int, _Worker] = {}

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """A `LeafscarError` comes back as it was raised. Anything else that stops the job is `WorkerDied`."""
        return self._threads.submit(self._run, job)

    def close(self) -> None:
        """Kills the jobs that are under way."""
        with self._lock:
            self._closed = True
            for worker in self._by_thread.values():
                worker.end()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, job: Callable[[], T]) -> T:
        if (worker := self._by_thread.get(thread := threading.get_ident())) is None or worker.has_ended:
            worker = _Worker()
            with self._lock:
                self._by_thread[thread] = worker
                if self._closed:
                    worker.end()
            worker.run(self._initializer)
        return worker.run(job)


class _Worker:
    def __init__(self) -> None:
        spec = execnet.XSpec("popen//execmodel=main_thread_only")
        spec.python = shlex.join(
            [sys.executable, "-P", "-Xleafscar.worker"]
        )  # The last only names it for `ps`.
        try:
            self._gateway = execnet.makegateway(spec)
            self._channel = self._gateway.remote_exec(_SERVE)
            self._channel.send(sys.path)
        except _LOST as error:
            raise CannotStart from error
        self.has_ended = False

    def run(self, job: Callable[[], T]) -> T:
        began = time.monotonic()
        try:
            self._channel.send(pickle.dumps(job))
            result: T
            result, reason, message = pickle.loads(self._channel.receive())
        except _LOST:
            raise WorkerDied(self.end(), time.monotonic() - began) from None
        if reason:
            raise by_reason(reason)(message)
        return result

    def end(self) -> int:
        """Kills the process, and returns its exit status. execnet has no public way to do either."""
        self.has_ended, process = True, self._gateway._io
        process.kill()
        with suppress(ValueError):  # Another thread has just done the same.
            self._gateway.exit()
        return process.wait() or 0


def serve(channel: execnet.Channel) -> None:
    """A worker's main loop. execnet ends the worker if the pool's process dies."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Quietly, where a terminal sends it to the whole group.
    for job in channel:
        try:
            outcome = pickle.loads(job)(), "", ""
        except LeafscarError as error:
            outcome = None, error.reason, str(error)
        channel.send(pickle.dumps(outcome))
