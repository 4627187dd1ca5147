"""Moves old runs to the archive: on request, and by itself once the operator has set an age."""

from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from psycopg.errors import InsufficientPrivilege

from leafscar.audit.verification.pool import JobPool
from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.ledger import Author, Keyring, Ledger
from leafscar.ledger.archive.location import Location
from leafscar.ledger.checkpoints import Checkpointer, Signed, in_store_thread
from leafscar.ledger.checkpoints.stores import BlobStore
from leafscar.operations import checkpoints
from leafscar.operations.settings import Settings
from leafscar.v1.maintenance_pb2 import ArchiveRequest, ArchiveResponse

if TYPE_CHECKING:
    from leafscar.ledger.archive.moving import Moved

_NICENESS = 10
_WORTH_A_PROCESS = 5000


def location(settings: Settings, keys: Keyring) -> Location | None:
    url = settings.archive_url
    return Location(url, settings.s3_endpoint_url, settings.archive_lock_days, keys) if url else None


def check(settings: Settings) -> str:
    """Describes the archive. Raises for a bucket that cannot be written, or erased from. It blocks."""
    url = settings.archive_url or ""
    if not url.startswith("s3://"):
        return url
    from leafscar.ledger.checkpoints.bucket import Bucket  # boto3 is slow to load.

    if Bucket(url, settings.s3_endpoint_url).probe().until:
        raise FailedPrecondition(
            f"{url} locks every new object, so text there could not be erased. Use a bucket with no default "
            "retention, and set LEAFSCAR_ARCHIVE_LOCK_DAYS."
        )
    days = settings.archive_lock_days
    return f"{url} locks records for {days:,} days." if days else f"{url} does not lock records."


def check_present(archive: BlobStore, published: BlobStore) -> None:
    """Raises unless the archive has the newest segment that the checkpoint store lists. It blocks."""
    for newest in [file.name for file in published.files("archive/")][-1:]:
        number = Path(newest).stem
        if not next(archive.files("segments/", after=f"segments/{number}"), None):
            raise FailedPrecondition(
                f"The archive, {archive}, lacks segment {int(number)}. Mount it, or put its files back."
            )


def diagnose(settings: Settings) -> str:
    found, keys = check(settings), Keyring(settings.key_file)
    if where := location(settings, keys):
        check_present(where.archive.store, checkpoints.published(settings, keys).store)
    return found


@dataclass
class Archiver:
    ledger: Ledger
    """With the erasing role: the serving role can take nothing out of Postgres."""
    settings: Settings
    checkpointer: Checkpointer
    segments: int = 0
    """How many this replica has moved."""

    async def on_request(self, author: Author, request: ArchiveRequest) -> AsyncIterator[ArchiveResponse]:
        if not self.settings.archive_url:
            raise FailedPrecondition("The service has no archive. Set LEAFSCAR_ARCHIVE_URL.")
        if not (before := request.before.ToDatetime(UTC) if request.HasField("before") else self._due()):
            raise InvalidArgument(
                "Say which runs to move with --before, or set LEAFSCAR_ARCHIVE_DAYS.", field="before"
            )
        async for totals in self._move(author, before):
            yield totals

    async def when_due(self) -> None:
        async for _ in self._move(Author(), self._due()):
            pass

    async def finish_what_was_begun(self) -> None:
        """After a crash or a restore, the archive may have text of which Postgres knows nothing."""
        async for _ in self._move(Author(), None):
            pass

    def _due(self) -> datetime | None:
        """A midnight, so that a day's runs move together, into few files."""
        if not (days := self.settings.archive_days):
            return None
        return datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days)

    async def _move(self, author: Author, before: datetime | None) -> AsyncIterator[ArchiveResponse]:
        totals, after = ArchiveResponse(), -1
        if before:
            await in_store_thread(check, self.settings)
        signed = await self.checkpointer.checkpoint()
        is_large = before and signed.checkpoint.size >= _WORTH_A_PROCESS
        with closing(JobPool(1 if is_large else 0, niceness=_NICENESS)) as pool:
            while self.checkpointer.may_serve:
                job = partial(_move_one, self.ledger, self.settings, signed, author, before, after)
                after, fact, broken = await pool.run(job)
                totals.broken += broken
                if not fact:
                    break
                self.segments, totals.segments = self.segments + 1, totals.segments + 1
                totals.runs, totals.events = totals.runs + fact.runs, totals.events + fact.events
                yield totals
        yield totals


async def _move_one(
    ledger: Ledger, settings: Settings, signed: Signed, author: Author, before: datetime | None, after: int
) -> "Moved":
    from leafscar.ledger.archive.moving import Mover  # pyarrow is slow to load.

    published = await in_store_thread(checkpoints.published, settings, ledger.keys)
    try:
        return await Mover(ledger, published, signed, author).move(before, after)
    except InsufficientPrivilege:
        raise FailedPrecondition(
            "This replica's database role may not archive. Set LEAFSCAR_ERASURE_DATABASE_URL to one in leafscar_erase."
        ) from None
