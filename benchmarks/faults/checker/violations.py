"""What the checker can find."""

from enum import StrEnum


class Kind(StrEnum):
    LOST = "lost event"
    SECOND = "second result"
    STUCK = "stuck run or request"
    BROKEN = "broken chain"
    DISORDER = "log out of order"
    ERASED_TEXT = "erased text"
    HELD = "hold not kept"
    STALE_HOLD = "hold that should be gone"
    STALE_GRANT = "grant that should be gone"
    LOST_GRANT = "grant that should stand"
    INDEX = "index that disagrees"
    ALARM = "false alarm"


Violation = tuple[Kind, str]
"""With the place where it was found."""
