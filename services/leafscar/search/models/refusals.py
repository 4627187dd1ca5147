"""Interprets a model server's error. Its body may quote the input or the key, so our messages never include it."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from leafscar.errors import FailedPrecondition, Unavailable

_TRANSIENT = (408, 409, 429)
_BAD_INPUT = (400, 413, 422)
_REMEDIES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "Redirects are not followed: give the URL that it leads to."),
    **dict.fromkeys((401, 403), "Check the API key."),
    404: "Check the URL and the model's name.",
}
_TOO_LARGE = re.compile(r"too large (?:to process|for)|larger than the max context", re.IGNORECASE)
"""llama.cpp reports this with status 500. OpenAI uses 429, for a request over a whole minute's allowance."""
_NUMBER = re.compile(r"\d{1,9}(?:\.\d{1,9})?")
_GOOGLES_DELAY = re.compile(rf'"retryDelay":\s*"({_NUMBER.pattern})s"')
_LONGEST_WAIT_SECONDS = 3600


class Refused(FailedPrecondition):
    """The server will not serve the request."""

    detail = ""
    """The body of the server's error."""


class InputRefused(Refused):
    """The server would not take this input, most often because it is too long."""


class Busy(Unavailable):
    """The server has hit a rate limit, or has asked for a retry delay."""

    retry_after = 0.0
    """In seconds. 0 if it did not say."""


def seconds_to_wait(error: Exception) -> float:
    return error.retry_after if isinstance(error, Busy) else 0


def error_for(
    server: str, status: int, headers: Mapping[str, str], detail: str, advise: Callable[[str], str] | None
) -> Unavailable | Refused:
    answered, is_too_large = f"{server} answered HTTP {status}.", bool(_TOO_LARGE.search(detail))
    is_unpaid = status == 429 and "insufficient_quota" in detail
    if (status in _TRANSIENT or status >= 500) and not (is_too_large or is_unpaid):
        if seconds := _asked_wait(headers, detail):
            busy = Busy(f"{answered} It asks for a wait of {math.ceil(seconds):,} s.")
            busy.retry_after = seconds
            return busy
        return (Busy if status == 429 else Unavailable)(f"{answered} Try again, and see its log.")
    is_input = status in _BAD_INPUT or is_too_large
    usual = "Check the model's name and its longest input." if is_input else "Its log has the cause."
    remedy = _REMEDIES.get(status) or (advise(detail) if advise else usual)
    refusal = (InputRefused if is_input else Refused)(
        f"{answered} {'The account has no credit left.' if is_unpaid else remedy}"
    )
    refusal.detail = detail
    return refusal


def _asked_wait(headers: Mapping[str, str], detail: str) -> float:
    seconds, given = 0.0, headers.get("Retry-After", "").strip()
    if _NUMBER.fullmatch(milliseconds := headers.get("Retry-After-Ms", "")):
        seconds = float(milliseconds) / 1000
    elif _NUMBER.fullmatch(given):
        seconds = float(given)
    elif delay := _GOOGLES_DELAY.search(detail):
        seconds = float(delay[1])
    else:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(given).timestamp() - time.time()
    return min(max(seconds, 0), _LONGEST_WAIT_SECONDS)
