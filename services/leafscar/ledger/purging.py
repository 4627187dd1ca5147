"""Takes what an erasure has deleted out of the files of Postgres and of the archive, while both are in use."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from psycopg.errors import DeadlockDetected, LockNotAvailable
from tenacity import retry, retry_if_exception_type, wait_random

from leafscar.ledger.archive.reading import Segment, alone, archive_of, is_taken, run_of
from leafscar.ledger.checkpoints import in_store_thread
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.ledger.store import Ledger
from leafscar.v1.service_facts_pb2 import ErasureApplied

STREAM = "purges"

_FEW_ROWS = 500
_SEGMENTS = """SELECT number, day FROM segments
               WHERE has_strangers OR number IN (SELECT segment FROM archived WHERE run = ANY (%s)) ORDER BY number"""
_OLDER = """SELECT EXISTS (
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum) AND age(backend_xmin) >= age(%s::text::xid))"""


def tables_changed_by(erasures: Sequence[ErasureApplied]) -> list[str]:
    """Those that held the erased text, or words of it."""
    tables = ["contents"]
    if any(each.versions for each in erasures):
        tables += "passages", "chunks", "versions"
    if any(each.erased_runs for each in erasures):
        tables += ["runs"]
    if any(note.startswith("users/") for each in erasures for note in each.notes):
        tables += ["users"]
    return tables


async def rewrite(connection: Connection, table: str) -> None:
    """Puts a copy in the table's place. The migration that has `purge.step` explains how."""
    await _briefly(connection, "SELECT purge.clear()")
    for step in ("start", "fill"):
        await _step(connection, table, step)
    while await _step(connection, table, "drain") > _FEW_ROWS:
        pass
    await _step(connection, table, "mirror")
    await _outlive_snapshots(connection)
    await _step(connection, table, "swap")


async def clear_the_rest(connection: Connection) -> list[str]:
    """Clears the planner's statistics and then the WAL. Returns those that are beyond the service's reach."""
    await _outlive_snapshots(connection)
    done = {
        name: await _briefly(connection, f"SELECT purge.{name.lower()}()") for name in ("statistics", "WAL")
    }
    return [name for name, is_done in done.items() if not is_done]


async def segments_holding(connection: Connection, runs: Collection[str]) -> list[Segment]:
    return [Segment(*row) for row in await rows(connection, _SEGMENTS, (list(runs),))]


async def rewrite_text(
    ledger: Ledger, segment: Segment, erased: Mapping[str, str], versions: Collection[int]
) -> None:
    """`erased` is from the erasures' events, and not from a table that the serving role can write.

    An erasure cannot name a run that a restore lost, so the segment itself says which runs saw these versions.
    """
    async with alone(ledger.database) as connection:
        archive = archive_of(connection)
        found = await archive.whole(segment, with_text=True)
        shown = await in_store_thread(archive.runs_shown, segment, versions)
        erased = {**dict.fromkeys(shown, "redacted"), **erased}
        kept = [row for row in found if not is_taken(row, erased.get(run_of(row.stream)))]
        await in_store_thread(archive.write_text, segment, kept)


async def _step(connection: Connection, table: str, step: str) -> int:
    return await _briefly(connection, "SELECT purge.step(%s::regclass, %s)", table, step)


@retry(retry=retry_if_exception_type((LockNotAvailable, DeadlockDetected)), wait=wait_random(0.5, 3))
async def _briefly(connection: Connection, query: str, *parameters: str) -> int:
    """Searches queue behind a statement that waits for a lock, so it soon gives up, and is tried again."""
    return int(await value(connection, query.encode(), parameters) or 0)


async def _outlive_snapshots(connection: Connection) -> None:
    now = await value(connection, "SELECT pg_current_xact_id()::xid::text")
    while await value(connection, _OLDER, (now,)):
        await asyncio.sleep(0.1)
