"""Finds everything that must be erased along with each subject."""

from collections.abc import Iterable, Sequence
from datetime import UTC

from leafscar.corpus.catalog import Corpus
from leafscar.governance.retention.plan import Extent, Subject, Thing
from leafscar.ledger import stored
from leafscar.ledger.postgres import Connection, as_json, int_array, rows
from leafscar.ledger.stored import Place
from leafscar.record.format import place_of

_DOCUMENTS = """
    SELECT document_key, array_agg(version ORDER BY version) FROM versions WHERE corpus = %s AND document_key IN (
        SELECT unnest(%s::text[]) COLLATE "C" UNION SELECT document_key FROM versions WHERE version = ANY (%s::int[]))
    GROUP BY document_key"""
# A fork continues its parent's text, a follow-up recalls the runs before it, and a run that fuses rollouts quotes them.
# A test repeats its query. When a whole run is erased, so are all its rollouts, because they contain the same query.
_REACHED = """
    WITH RECURSIVE asked AS (SELECT * FROM json_to_recordset(%s) AS (at int, whole bool, versions int[], run text)),
    reached (at, whole, name) AS (
        SELECT at, whole, saw.run FROM asked,
            LATERAL (SELECT run FROM exposures WHERE shown && versions OFFSET 0) saw WHERE versions <> '{}'
        UNION SELECT at, whole, name FROM asked JOIN runs ON name = run COLLATE "C"
        UNION SELECT at, whole, next.name FROM reached, LATERAL (
            SELECT name FROM runs WHERE fork_of = reached.name
            UNION ALL SELECT name FROM runs WHERE repeats = reached.name
            UNION ALL SELECT later.name FROM runs this JOIN runs later
                ON later.conversation = coalesce(this.conversation, this.name) AND this.name = ANY (later.follows)
                WHERE this.name = reached.name
            UNION ALL SELECT rollout_of FROM runs WHERE name = reached.name AND rollout_of IS NOT NULL
            UNION ALL SELECT name FROM runs WHERE rollout_of = reached.name AND whole) next)
    SELECT at, array_agg(name) FROM reached GROUP BY at"""
_NOTES = """
    SELECT stream || '#' || seq, ARRAY(SELECT name FROM runs WHERE user_id = stream AND erased IS DISTINCT FROM 'whole')
    FROM unnest(%s::text[] COLLATE "C", %s::int[]) AS asked (stream, seq) JOIN notes USING (stream, seq)"""


async def extents_of(connection: Connection, corpus: Corpus, subjects: Sequence[Subject]) -> list[Extent]:
    """Each subject's extent, in order. A subject that no longer exists, as after a restore, has an empty extent."""
    extents = [Extent(subject) for subject in subjects]
    keys, numbers = [each.document for each in subjects], int_array(each.version for each in subjects)
    documents: dict[str, list[int]] = dict(await rows(connection, _DOCUMENTS, (corpus.id, keys, numbers)))
    key_of = {version: key for key, versions in documents.items() for version in versions}
    places = stored.as_arrays(place_of(each.note) for each in subjects if each.note)
    notes: dict[str, list[str]] = dict(await rows(connection, _NOTES, places))
    for extent in extents:
        subject, note = extent.subject, extent.subject.note
        if siblings := documents.get(key := subject.document or key_of.get(subject.version, "")):
            is_latest = subject.version == siblings[-1] and not subject.alone
            extent.document_key, extent.is_whole_document = key, bool(subject.document) or is_latest
            extent.versions = siblings if extent.is_whole_document else [subject.version]
        if note in notes:
            extent.notes, extent.relying = [note], notes[note]
            if (place := place_of(note))[0] == corpus.id:
                extent.relying = await _runs_under_glossary(connection, place)
    asked = [
        {"at": at, "whole": each.subject.whole, "versions": each.versions, "run": each.subject.run}
        for at, each in enumerate(extents)
    ]
    for at, runs in await _reached(connection, asked):
        extents[at].runs = runs
    named = [
        {"at": at, "whole": True, "run": run}
        for at, each in enumerate(extents)
        if each.subject.after_runs
        for run in each.relying
    ]
    for at, runs in await _reached(connection, named):
        extents[at].relying = runs
    return extents


async def _runs_under_glossary(connection: Connection, place: tuple[str, int]) -> list[str]:
    """From when it was set until the next one that has text. The corpus's own stream has no other notes."""
    query = "SELECT stream, seq FROM notes WHERE stream = %s AND seq >= %s ORDER BY seq LIMIT 2"
    events = await stored.at(connection, await rows(connection, query, place))
    start, end, *_ = *(events[each].envelope().time.ToDatetime(UTC) for each in sorted(events)), None, None
    query = """SELECT name FROM runs WHERE is_governed_by(runs, %s) AND created >= %s
               AND coalesce(created <= %s, true) AND erased IS DISTINCT FROM 'whole'"""
    return [name for (name,) in await rows(connection, query, (place[0], start, end))]


async def _reached(connection: Connection, asked: Sequence[object]) -> list[tuple[int, list[str]]]:
    return await rows(connection, _REACHED, (as_json(asked),)) if asked else []


async def first_places(connection: Connection, corpus: Corpus, things: Iterable[Thing]) -> dict[Place, Thing]:
    """Where the first event of each version, run or note is."""
    wanted = set(things)
    query = "SELECT version, valid_from FROM versions WHERE corpus = %s AND version = ANY (%s::int[])"
    versions = await rows(
        connection, query, (corpus.id, int_array(each for each in wanted if isinstance(each, int)))
    )
    at: dict[Place, Thing] = {(corpus.id, seq): version for version, seq in versions}
    return at | {
        place_of(each) if "#" in each else (each, 1): each for each in wanted if isinstance(each, str)
    }


async def first_hashes(connection: Connection, corpus: Corpus, things: Iterable[Thing]) -> dict[Thing, bytes]:
    """The hash of the first event of each that exists."""
    at = await first_places(connection, corpus, things)
    return {at[place]: leaf for place, leaf in (await stored.hashes_at(connection, at)).items()}
