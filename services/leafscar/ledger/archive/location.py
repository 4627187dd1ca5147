"""Where the archive is. It is opened on first use, so a replica that never needs it does not load pyarrow."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from leafscar.ledger.keys import Keyring

if TYPE_CHECKING:
    from leafscar.ledger.archive.files import Archive


@dataclass(frozen=True)
class Location:
    url: str
    """A folder, or s3://BUCKET/PREFIX."""
    endpoint: str | None
    lock_days: int | None
    keys: Keyring

    @cached_property
    def archive(self) -> "Archive":
        from leafscar.ledger.archive import files

        return files.at(self.url, self.endpoint, self.lock_days, self.keys)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.url, self.endpoint, self.lock_days, self.keys)
