"""Reads files in other processes: on every core, and so that a crash or a hang costs only the file that caused it.

The standard pools will not do. One dead process breaks a whole pool, gRPC's threads do not survive a fork, and
spawning runs the caller's script again.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, cast

from leafscar.errors import FailedPrecondition, LeafscarError
from leafscar.readers import limits, watchdog
from leafscar.readers.documents import Found, Single, Unreadable

_Pipe = IO[bytes]
_SERVE = "from leafscar.readers.workers import serve; serve()"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Each is started when it is first needed. With none, files are read in this process."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "reader") if count else None
        self._lock, self._closed = threading.Lock(), False
        self._by_thread: dict[int, _Worker] = {}

    def start(self, file: Single) -> Callable[[], list[Found]]:
        """Gives a function that waits for what the file holds."""
        return self._threads.submit(self._read, file).result if self._threads else file.read

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._by_thread.values():
                worker.process.kill()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        for worker in self._by_thread.values():
            worker.end()

    def _read(self, file: Single) -> list[Found]:
        with self._lock:
            if self._closed:
                return []
            worker = self._by_thread.get(thread := threading.get_ident())
            if worker is None or worker.process.returncode is not None:
                worker = self._by_thread[thread] = _Worker()
        return worker.read(file)


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-c",
                _SERVE,
                str(limits.MAX_READING_BYTES),
                str(limits.MAX_READING_SECONDS),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Libraries complain there of files that they go on to read.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._to, self._from = cast(_Pipe, self.process.stdin), cast(_Pipe, self.process.stdout)
        self._has_started = False

    def read(self, file: Single) -> list[Found]:
        began = time.monotonic()
        try:
            self._has_started = self._has_started or pickle.load(self._from)
            _send(file, self._to)
            answer: list[Found] | LeafscarError = pickle.load(self._from)
        except (EOFError, OSError, pickle.UnpicklingError):
            return [Unreadable(file.source, self._why_it_ended(time.monotonic() - began), file.name)]
        if isinstance(answer, LeafscarError):
            raise answer
        return answer

    def end(self) -> int:
        for pipe in (self._to, self._from):
            with suppress(OSError):
                pipe.close()
        return self.process.wait()

    def _why_it_ended(self, seconds: float) -> str:
        status = self.end()
        if not self._has_started:
            raise FailedPrecondition(
                f"{sys.executable} could not be started to read files (status {status}). "
                "To read them in this process, give `read_paths` `processes=0`."
            )
        if status == watchdog.EXIT_STATUS and seconds >= limits.MAX_READING_SECONDS:
            return f"Reading it took over the limit of {limits.MAX_READING_SECONDS:,} seconds. Split it into several."
        return (
            f"Its reader crashed (status {status}), as it does on a corrupt file or past the limit of "
            f"{limits.MAX_READING_BYTES // limits.MB:,} MB of memory. Open it in its own program and save it again."
        )


def serve() -> None:
    """A worker's whole life, which an EOFError ends once its pipe is closed."""
    limits.MAX_READING_BYTES, seconds = int(sys.argv[1]), float(sys.argv[2])
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The limit that it inherited is lower.
            resource.setrlimit(resource.RLIMIT_DATA, (limits.MAX_READING_BYTES,) * 2)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # So that what a library prints is not taken for an answer.
    _send(True, answers)
    while True:
        file: Single = pickle.load(sys.stdin.buffer)
        try:
            with watchdog.watching(seconds):
                _send(file.read(), answers)
        except LeafscarError as error:  # No fault of the file's: a library is not installed, say.
            _send(error, answers)


def _send(message: object, pipe: _Pipe) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
