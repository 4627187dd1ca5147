"""A run as the API shows it, with the names and metadata that its own events do not contain."""

from collections.abc import Sequence

from leafscar.corpus import originals
from leafscar.governance.access.permissions import Access
from leafscar.harness.state import Run, snapshots_of, version_of
from leafscar.ledger import Ledger, stored
from leafscar.ledger.postgres import as_json, int_array, text_array
from leafscar.record import feedback
from leafscar.record.format import place_of
from leafscar.record.summary import name_corpora, summarise
from leafscar.v1 import search_pb2

# Only a version with more facets than its id's has metadata. Behind a subquery the list's length is hidden from
# Postgres, which then keeps one plan for all.
_LOOK_UP = f"""
    SELECT check_run(%(access)s)::text,
           (SELECT json_object_agg(id, name) FROM corpora WHERE id = ANY ((SELECT %(corpora)s::text[])::text[])),
           (SELECT name FROM callers WHERE actor = %(caller)s), (SELECT name FROM users WHERE id = %(user)s),
           ARRAY(SELECT corpus || '#' || valid_from FROM versions
                 WHERE version = ANY ((SELECT %(versions)s::int[])::int[]) AND cardinality(facets) > 1)
           || ARRAY(SELECT corpus || '#' || valid_from FROM versions
                    WHERE version = ANY ((SELECT %(copies)s::int[])::int[])
                    AND may_read(versions, %(groups)s::text[], true))
           || ARRAY({originals.IN_FORCE})"""


async def describe(
    ledger: Ledger, run: Run, clearance: Sequence[str] | None, access: Access | None = None
) -> search_pb2.Run:
    """The summary, with the names of its corpora, caller and user, and its results' metadata, sources and copies.

    Only the copies that `clearance` may read are named. With `access`,
    it first checks that the caller may have the run, in the same round trip.
    """
    summary = summarise(run)
    results = [result for result in summary.results if not result.withheld]
    wanted = [version_of(result.chunk_id) for result in results]
    ranked = run.end.run_completed.results if run.end else ()
    copies = {each.chunk.id: [*map(version_of, each.chunk.copies)] for each in ranked if each.chunk.copies}
    asked = {
        "groups": None if clearance is None else text_array(clearance),
        "copies": int_array(version for versions in copies.values() for version in versions),
        "corpora": text_array(summary.corpora),
        "caller": summary.caller,
        "user": summary.user,
        "versions": int_array(wanted),
        "snapshots": as_json(snapshots_of(run.started)),
    }
    async with ledger.database.connection() as connection:
        [(_, names, caller, user, places)] = await connection.look_up(
            _LOOK_UP, asked | {"access": as_json(access)}
        )
        events = await stored.at(connection, [*map(place_of, places)])
    summary.user, summary.caller = user or summary.user, caller or summary.caller
    name_corpora(summary, names or {})
    opened = [each.open(ledger.keys) for each in events.values()]
    documents, files = [each.document_added for each in opened], (each.original_recorded for each in opened)
    sources = {file.version: file.content.source for file in files if file.HasField("content")}
    metadata = {added.version: added.content.metadata for added in documents if added.content.metadata}
    ids = {added.version: added.content.id for added in documents}
    for result, version in zip(results, wanted, strict=True):
        result.copies.extend(dict.fromkeys(filter(None, map(ids.get, copies.get(result.chunk_id, ())))))
        if version in metadata:
            result.metadata.CopyFrom(metadata[version])
        if version in sources:
            result.source.CopyFrom(sources[version])
    return summary


async def with_answers(ledger: Ledger, summary: search_pb2.Run) -> search_pb2.Run:
    """For the run's own caller, who is not told of reviews."""
    async with ledger.database.connection() as connection:
        recorded, received = [
            await ledger.events(connection, each) for each in feedback.streams_about(summary.name)
        ]
    feedback.add_to(summary, recorded, [event for event in received if event.HasField("feedback_recorded")])
    return summary
