"""The errors that Leafscar raises, the same in the service and in its clients.

Each class has a canonical gRPC status and an `ErrorReason`, so an error crosses the wire as itself.
"""

from collections.abc import Iterator
from typing import ClassVar


class LeafscarError(Exception):
    """The base class of all our errors. The message names the cause and, where there is one, the remedy."""

    status: ClassVar[str] = "INTERNAL"
    reason: ClassVar[str] = "INTERNAL"

    def __init__(self, message: str, *, run: str = "", field: str = "") -> None:
        super().__init__(message)
        self.run = run
        """The run that the error is about, where there is one."""
        self.field = field
        """Within the service: the request's field that is at fault, where there is one."""


class InvalidArgument(LeafscarError):
    status = reason = "INVALID_ARGUMENT"


class NotFound(LeafscarError):
    status = reason = "NOT_FOUND"


class FailedPrecondition(LeafscarError):
    status = reason = "FAILED_PRECONDITION"


class Unavailable(LeafscarError):
    """Something that the request needs is unavailable. Trying again may help."""

    status = reason = "UNAVAILABLE"


class DeadlineExceeded(LeafscarError):
    status = reason = "DEADLINE_EXCEEDED"


class Unauthenticated(LeafscarError):
    status = reason = "UNAUTHENTICATED"


class PermissionDenied(LeafscarError):
    status = reason = "PERMISSION_DENIED"


class ResourceExhausted(LeafscarError):
    status = reason = "RESOURCE_EXHAUSTED"


class IdReused(LeafscarError):
    """A request id or call id was reused with a different payload."""

    status, reason = "ALREADY_EXISTS", "ID_REUSED"


class ErasureBlocked(FailedPrecondition):
    reason = "ERASURE_BLOCKED"


class Erased(FailedPrecondition):
    reason = "ERASED"


class LedgerBroken(LeafscarError):
    """The ledger contradicts itself or a published checkpoint."""

    status, reason = "DATA_LOSS", "LEDGER_BROKEN"


class RunFailed(LeafscarError):
    """The run is on record as failed. Its request id names that run for good, so a new try needs a new id."""

    status, reason = "ABORTED", "RUN_FAILED"


class RunCancelled(LeafscarError):
    status, reason = "CANCELLED", "RUN_CANCELLED"


def by_reason(reason: str) -> type[LeafscarError]:
    """The class for a reason or a status name; the root for one that this release does not know."""
    return next((kind for kind in _family(LeafscarError) if kind.reason == reason), LeafscarError)


def _family(root: type[LeafscarError]) -> Iterator[type[LeafscarError]]:
    yield root
    for child in root.__subclasses__():
        yield from _family(child)
