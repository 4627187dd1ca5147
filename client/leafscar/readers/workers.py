"""Reads files in other processes: on every core, and so that a crash or a hang costs only the file that caused it."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from leafscar.errors import FailedPrecondition
from leafscar.processes import CannotStart, ProcessPool, WorkerDied
from leafscar.readers import limits, watchdog
from leafscar.readers.documents import Found, Single, Unreadable


class Workers:
    """With none, files are read in this process."""

    def __init__(self, count: int) -> None:
        self._pool = ProcessPool(count, partial(_confine, limits.MAX_READING_BYTES)) if count else None

    def start(self, file: Single) -> Callable[[], list[Found]]:
        """Gives a function that waits for what the file holds."""
        if self._pool is None:
            return file.read
        return partial(_outcome, file, self._pool.submit(partial(_read, file, limits.MAX_READING_SECONDS)))

    def close(self) -> None:
        if self._pool:
            self._pool.close()


def _outcome(file: Single, reading: Future[list[Found]]) -> list[Found]:
    try:
        return reading.result()
    except CannotStart:
        raise FailedPrecondition(
            f"{sys.executable} could not be started to read files. "
            "To read them in this process, give `read_paths` `processes=0`."
        ) from None
    except WorkerDied as death:
        if death.status == watchdog.EXIT_STATUS and death.seconds >= limits.MAX_READING_SECONDS:
            cause = f"Reading it took over the limit of {limits.MAX_READING_SECONDS:,} seconds. Split it into several."
        else:
            cause = (
                f"Its reader crashed (status {death.status}), as it does on a corrupt file or past the limit of "
                f"{limits.MAX_READING_BYTES // limits.MB:,} MB of memory. Open it in its own program and save it again."
            )
        return [Unreadable(file.source, cause, file.name)]


def _confine(most_bytes: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Libraries complain there of files that they go on to read.
    limits.MAX_READING_BYTES = most_bytes
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The limit that it inherited is lower.
            resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


def _read(file: Single, seconds: float) -> list[Found]:
    with watchdog.watching(seconds):
        return file.read()
