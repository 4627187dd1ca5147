"""What goes with each thing that is asked to go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from leafscar.corpus.catalog import Corpus
from leafscar.ledger.database import Connection, int_array, rows
from leafscar.record.format import place_of

_SIBLINGS = """
    SELECT version, document_key, ARRAY(SELECT version FROM versions WHERE document_key = d.document_key ORDER BY 1)
    FROM versions d WHERE version = ANY (%s::int[]) AND corpus = %s"""
# A fork goes on from its parent's text, and a run that fuses rollouts quotes them. Where whole runs
# go, so do all of that run's rollouts, for they hold the same query.
_REACHED = """
    WITH RECURSIVE asked AS (SELECT * FROM json_to_recordset(%s) AS (at int, whole bool, versions int[], run text)),
    reached (at, whole, name) AS (
        SELECT at, whole, saw.run FROM asked,
            LATERAL (SELECT run FROM exposures WHERE shown && versions OFFSET 0) saw WHERE versions <> '{}'
        UNION SELECT at, whole, name FROM asked JOIN runs ON name = run COLLATE "C"
        UNION SELECT at, whole, next.name FROM reached, LATERAL (
            SELECT name FROM runs WHERE fork_of = reached.name
            UNION ALL SELECT rollout_of FROM runs WHERE name = reached.name AND rollout_of IS NOT NULL
            UNION ALL SELECT name FROM runs WHERE rollout_of = reached.name AND whole) next)
    SELECT at, array_agg(name) FROM reached GROUP BY at"""
_NOTES = """
    SELECT stream || '#' || seq, ARRAY(SELECT name FROM runs WHERE user_id = stream AND erased IS DISTINCT FROM 'whole')
    FROM unnest(%s::text[] COLLATE "C", %s::int[]) AS asked (stream, seq) JOIN notes USING (stream, seq)"""


class Subject(NamedTuple):
    """One version, run or note."""

    version: int = 0
    run: str = ""
    note: str = ""
    whole: bool = False
    """The runs that it reaches lose their queries too."""


@dataclass
class Extent:
    subject: Subject
    document_key: str = ""
    versions: Sequence[int] = ()
    is_whole_document: bool = False
    runs: Sequence[str] = ()
    notes: Sequence[str] = ()
    nameless: Sequence[str] = ()
    """The runs that would no longer say whom they were for."""


async def extents_of(connection: Connection, corpus: Corpus, subjects: Sequence[Subject]) -> list[Extent]:
    """In the same order. That of a subject which is not there, as after a restore, is empty."""
    extents = [Extent(subject) for subject in subjects]
    found = await rows(connection, _SIBLINGS, (int_array(each.version for each in subjects), corpus.id))
    documents = {version: (key, siblings) for version, key, siblings in found}
    places = [place_of(each.note) for each in subjects if each.note]
    notes: dict[str, list[str]] = dict(
        await rows(connection, _NOTES, ([stream for stream, _ in places], [seq for _, seq in places]))
    )
    for extent in extents:
        version, note = extent.subject.version, extent.subject.note
        if version in documents:
            extent.document_key, siblings = documents[version]
            # The latest version says who may read the others, so they cannot outlive it.
            extent.is_whole_document = version == siblings[-1]
            extent.versions = siblings if extent.is_whole_document else [version]
        if note in notes:
            extent.notes, extent.nameless = [note], notes[note]
    asked = [
        {"at": at, "whole": each.subject.whole, "versions": each.versions, "run": each.subject.run}
        for at, each in enumerate(extents)
    ]
    for at, runs in await rows(connection, _REACHED, (orjson.dumps(asked).decode(),)):
        extents[at].runs = runs
    return extents
