"""Builds the checkpoint folder, the bucket and the time-stamping authority from the settings."""

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from yarl import URL

from leafscar.errors import InvalidArgument
from leafscar.ledger import Keyring
from leafscar.ledger.checkpoints import Published, Stamper, in_store_thread
from leafscar.ledger.checkpoints.authority import Authority
from leafscar.ledger.checkpoints.stores import BlobStore, Folder, lacking
from leafscar.operations.health.model_checks import CheckFailed
from leafscar.operations.settings import Settings, reveal
from leafscar.proof.stamps import roots_in

if TYPE_CHECKING:
    from leafscar.ledger.checkpoints.bucket import Bucket

_MOST_SKEW_SECONDS = 30


def published(settings: Settings, keys: Keyring) -> Published:
    url = settings.checkpoint_url
    return Published(settings.checkpoint_dir, keys, _bucket(settings, url) if url else None)


def stamper(settings: Settings, where: Published) -> Stamper:
    return Stamper(where, _authority(settings).stamp if settings.stamp_url else None, settings.stamp_seconds)


def copy(settings: Settings, source: str) -> Iterator[tuple[str, bool]]:
    """Copies published files to the bucket or, with none, to the folder. See `Published.copy_from`."""
    where = published(settings, Keyring(settings.key_file, grace_seconds=0))
    target = where.bucket or where.store
    if not source and not (where.bucket and where.folder):
        raise InvalidArgument(
            "Name the folder or the s3:// URL to copy from, or set both LEAFSCAR_CHECKPOINT_DIR and "
            "LEAFSCAR_CHECKPOINT_URL."
        )
    source = source or str(where.folder)
    store: BlobStore = _bucket(settings, source) if source.startswith("s3://") else Folder(Path(source))
    if not any(name.startswith("log-") for name in store.folders("")):
        raise InvalidArgument(f"{store} holds no checkpoints. It should have a folder log-1 in it.")
    return where.copy_from(store, target)


def probes(settings: Settings) -> list[dict[str, Callable[[], Awaitable[str]]]]:
    """The checks that `doctor` makes of the folder, the bucket and the authority."""
    chains: list[dict[str, Callable[[], Awaitable[str]]]] = []
    if folder := settings.checkpoint_dir:
        chains.append({"checkpoints": partial(in_store_thread, _check_folder, folder.absolute())})
    if url := settings.checkpoint_url:
        chains.append({"bucket": partial(in_store_thread, _check_bucket, settings, url)})
    if settings.stamp_url:
        chains.append({"time stamps": partial(_check_authority, settings)})
    return chains


def _bucket(settings: Settings, url: str) -> "Bucket":
    from leafscar.ledger.checkpoints.bucket import Bucket  # boto3 is slow to load.

    return Bucket(url, settings.s3_endpoint_url, settings.checkpoint_lock_days)


def _authority(settings: Settings) -> Authority:
    path = settings.stamp_root_file
    assert path
    try:
        return Authority(URL(reveal(settings.stamp_url)), roots_in(path.read_bytes(), str(path)))
    except OSError as error:
        raise InvalidArgument(
            f"Cannot read {path}: {error.strerror}. Check LEAFSCAR_STAMP_ROOT_FILE."
        ) from None


def _check_folder(folder: Path) -> str:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise CheckFailed(
            f"{folder} cannot be written.",
            "Give the service's user that folder, or set LEAFSCAR_CHECKPOINT_DIR.",
        )
    return str(folder)


def _check_bucket(settings: Settings, url: str) -> str:
    bucket = _bucket(settings, url)
    mode, until = bucket.probe()
    remedy = (
        "Use a bucket with Object Lock. Give it a default retention in compliance mode, or set "
        "LEAFSCAR_CHECKPOINT_LOCK_DAYS."
    )
    if not until:
        raise CheckFailed(
            f"{bucket} is not locked: what is written there has no retention, or can be deleted.", remedy
        )
    if mode != "COMPLIANCE":
        raise CheckFailed(
            f"{bucket} is locked in {mode.lower()} mode, which a privileged key can lift.", remedy
        )
    if (folder := settings.checkpoint_dir) and (count := sum(1 for _ in lacking(Folder(folder), bucket))):
        raise CheckFailed(
            f"{bucket} lacks {count:,} of the files in {folder}.", "Run `leafscar checkpoints copy`."
        )
    return f"{bucket} is locked in compliance mode: what is written today stays until {until:%Y-%m-%d}."


async def _check_authority(settings: Settings) -> str:
    authority = _authority(settings)
    _, stamped = await authority.stamp(b"leafscar doctor")
    if (skew := abs(stamped.timestamp() - time.time())) > _MOST_SKEW_SECONDS:
        raise CheckFailed(
            f"Its clock is {skew:,.0f} s from this machine's.", "Synchronise this machine's clock with NTP."
        )
    return f"{authority} answers, under that root."
