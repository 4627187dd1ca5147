"""Tells when a disk is full. A server on a full disk stops, and would otherwise look like a wrong URL."""

import shutil
from pathlib import Path

from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from leafscar.ledger.postgres import Connection
from leafscar.operations.health.model_checks import CheckFailed
from leafscar.operations.outbound import LOOPBACK_HOSTS
from leafscar.operations.settings import Settings, reveal

_LEAST_FREE_BYTES = 64_000_000  # Postgres stops when it cannot add a segment of 16 MB to its log.
_MAKE_ROOM = "Free some space on Postgres's disk, or enlarge it."


async def check(settings: Settings) -> str:
    """On the local stack, the checkpoint folder shares its disk with Postgres and OpenSearch."""
    folder = (settings.checkpoint_dir or Path()).absolute()
    free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
    if free < _LEAST_FREE_BYTES:
        raise CheckFailed(
            f"The disk that holds {folder} is full: {free / 1e6:,.0f} MB are free.",
            "Free some space on that disk, and start whatever has stopped (locally: `leafscar up`).",
        )
    return f"{free / 1e9:,.1f} GB are free for {folder}."


async def check_writable(connection: Connection) -> None:
    """A database on a full disk can still be read, so this writes a row, and rolls it back."""
    try:
        async with connection.transaction(force_rollback=True):
            await connection.execute("CREATE TEMPORARY TABLE doctor AS SELECT true")
    except errors.DiskFull:
        raise CheckFailed("Its disk is full.", _MAKE_ROOM) from None
    except errors.InsufficientPrivilege:
        raise CheckFailed(
            "Its role may not create the temporary tables that verification needs.",
            "Grant TEMPORARY on the database to leafscar_serve.",
        ) from None


async def check_postgres(settings: Settings, error: Exception) -> None:
    """Raises if a full disk explains a failure to connect, which comes with no SQLSTATE."""
    if "No space left on device" in str(error):
        raise CheckFailed(f"Its disk is full. {error}", _MAKE_ROOM)
    if "read-only" in str(error):
        raise CheckFailed(
            f"{error}. Some managed services make a server read-only when its disk is nearly full.",
            "Point LEAFSCAR_DATABASE_URL at the primary, or else free space on it and switch off "
            "default_transaction_read_only.",
        )
    await check_server(settings, str(conninfo_to_dict(reveal(settings.database_url)).get("host") or "/"))


async def check_server(settings: Settings, host: str) -> None:
    """Raises if a server that does not answer is on this machine, and this machine's disk is full."""
    if settings.checkpoint_dir and (host.startswith("/") or host in LOOPBACK_HOSTS):
        try:
            await check(settings)
        except CheckFailed as full:
            raise CheckFailed(f"It does not answer. {full.detail}", full.remedy) from None
