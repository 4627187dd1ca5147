"""Removes the text that an erasure names from the ledger. The records stay, so every proof still holds."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from leafscar.ledger import stored
from leafscar.ledger.postgres import Connection, execute_all, rows, value
from leafscar.record.feedback import streams_about
from leafscar.record.format import Broken, envelope, is_opening, place_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import ErasureApplied

# Only a run's first two contents can predate any document that it saw: its request and its first prompt.
_SECOND_TEXTS = """
    SELECT stream, seq, record FROM unnest(%s::text[] COLLATE "C") AS wanted (name),
    LATERAL (SELECT stream, seq FROM contents WHERE stream = name AND seq > 1 ORDER BY seq LIMIT 1) second
    JOIN events USING (stream, seq)"""
_AFTER = """DELETE FROM contents USING unnest(%s::text[] COLLATE "C", %s::int[]) AS kept (name, last)
            WHERE stream = name AND seq > last"""
_AT = 'DELETE FROM contents WHERE (stream, seq) IN (SELECT * FROM unnest(%s::text[] COLLATE "C", %s::int[]))'
_OF_VERSIONS = """DELETE FROM contents
                  WHERE (stream, seq) IN (SELECT corpus, valid_from FROM versions WHERE version = ANY (%s))"""
_OF_ORIGINALS = """
    DELETE FROM contents
    WHERE (stream, seq) IN (SELECT corpus, seq FROM originals JOIN versions USING (version) WHERE version = ANY (%s))"""


async def erase_text(connection: Connection, erasure: ErasureApplied) -> None:
    """Deletes exactly what `format.takes` describes. Verification checks the result against that function."""
    beside = [
        stream for run in (*erasure.erased_runs, *erasure.redacted_runs) for stream in streams_about(run)
    ]
    last_kept = dict.fromkeys(erasure.redacted_runs, 1)
    for stream, seq, record in await rows(connection, _SECOND_TEXTS, (list(last_kept),)):
        with suppress(Broken):
            if is_opening(envelope(stream, seq, record, None)):
                last_kept[stream] = seq
    last_kept |= dict.fromkeys((*erasure.erased_runs, *beside), 0)
    versions = (list(erasure.versions),)
    await execute_all(
        connection,
        [
            (_OF_VERSIONS, versions),
            (_OF_ORIGINALS, versions),
            (_AFTER, stored.as_arrays(last_kept.items())),
            (_AT, stored.as_arrays(map(place_of, erasure.notes))),
            ("DELETE FROM passages WHERE version = ANY (%s)", versions),
        ],
    )


async def check_unerased(connection: Connection, corpora: Sequence[str], run: str) -> None:
    """For text about a run: raises if an erasure has reached the run, and keeps any off until the transaction ends."""
    await connection.execute("SELECT check_not_erased(%s, '{}', %s)", (list(corpora), [run]))


async def check_erased(connection: Connection, run: str, events: Iterable[Event]) -> None:
    """Raises if any of a run's events lacks text though no erasure has reached the run. Call it after reading them."""
    lacking = next((event for event in events if event.erased), None)
    if lacking and not await value(connection, "SELECT erased FROM runs WHERE name = %s", (run,)):
        raise Broken(lacking.stream, lacking.seq, "text is missing, and no erasure accounts for it")
