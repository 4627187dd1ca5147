"""Ends a process whose reader has hung. It is a thread of C, so it acts whatever a library is doing."""

import faulthandler
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_STATUS = 1

_seconds = 0.0


@contextmanager
def watching(seconds: float) -> Iterator[None]:
    """With 0, it lets the process be."""
    global _seconds
    before, _seconds = _seconds, seconds
    _wind()
    try:
        yield
    finally:
        _seconds = before
        _wind()


@contextmanager
def excused() -> Iterator[None]:
    """For a wait that has its own limit. The time starts again after it."""
    if not _seconds:
        yield
        return
    with watching(0):
        yield


def _wind() -> None:
    if _seconds:
        faulthandler.dump_traceback_later(_seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()
