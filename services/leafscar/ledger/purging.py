"""Takes what an erasure has deleted out of the files of Postgres and of the archive, while both are in use."""

from collections.abc import Collection, Mapping, Sequence

from leafscar.ledger.archive.reading import Segment, alone, archive_of, is_taken, run_of_stream
from leafscar.ledger.checkpoints import in_store_thread
from leafscar.ledger.postgres import Connection, rows
from leafscar.ledger.postgres.rewriting import briefly, outlive_snapshots
from leafscar.ledger.store import Ledger
from leafscar.v1.service_facts_pb2 import ErasureApplied

STREAM = "purges"

_SEGMENTS = """SELECT number, day FROM segments
               WHERE has_strangers OR number IN (SELECT segment FROM archived WHERE run = ANY (%s)) ORDER BY number"""


def tables_changed_by(erasures: Sequence[ErasureApplied]) -> list[str]:
    """Those that held the erased text, or words of it."""
    tables = ["contents"]
    if any(each.versions for each in erasures):
        tables += "passages", "chunks", "cards", "versions"
    if any(each.erased_runs for each in erasures):
        tables += ["runs"]
    if any(note.startswith("users/") for each in erasures for note in each.notes):
        tables += ["users"]
    return tables


async def clear_the_rest(connection: Connection) -> list[str]:
    """Clears the planner's statistics and then the WAL. Returns those that are beyond the service's reach."""
    await outlive_snapshots(connection)
    done = {
        name: await briefly(connection, f"SELECT purge.{name.lower()}()") for name in ("statistics", "WAL")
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
        kept = [row for row in found if not is_taken(row, erased.get(run_of_stream(row.stream)))]
        await in_store_thread(archive.write_text, segment, kept)
