"""The end of a call's `timeout`, which its attempts, pages and batches share."""

import math
import time

from leafscar.errors import DeadlineExceeded, InvalidArgument

_FOR_EVER = 10 * 365 * 86_400  # gRPC takes a timeout that overflows its clock for one that has run out.


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgument("A timeout is a number of seconds, or None for no limit.")
        self._end = None if timeout is None or timeout > _FOR_EVER else time.monotonic() + timeout

    def left(self) -> float | None:
        """The timeout for the next step. Raises if the deadline has passed."""
        if self._end is None:
            return None
        if (seconds := self._end - time.monotonic()) <= 0:
            raise timed_out()
        return seconds

    def cut(self, pause: float) -> float:
        """As much of a pause as there is time for."""
        return pause if self._end is None else max(0, min(pause, self._end - time.monotonic()))


NO_DEADLINE = Deadline(None)


def timed_out(
    detail: str = "What the service had begun may still take effect.", *, run: str = ""
) -> DeadlineExceeded:
    return DeadlineExceeded(f"The call did not finish within its timeout. {detail}", run=run)
