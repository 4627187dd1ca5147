"""A run as the API shows it, with what its own events do not hold."""

from leafscar.harness.state import Run, version_of
from leafscar.ledger.database import int_array
from leafscar.ledger.store import ROW, Ledger, Row
from leafscar.record.summary import summarise
from leafscar.v1 import search_pb2


async def describe(ledger: Ledger, run: Run) -> search_pb2.Run:
    """The summary, with the names of its corpus and caller, and its results' metadata."""
    summary = summarise(run)
    query = f"""
        SELECT (SELECT name FROM corpora WHERE id = %s), (SELECT name FROM callers WHERE actor = %s), added.*
        FROM (SELECT) AS at_least_one_row LEFT JOIN (
            SELECT e.* FROM versions v, LATERAL (SELECT {ROW} FROM events JOIN contents USING (stream, seq)
                                                 WHERE (stream, seq) = (v.corpus, v.valid_from) LIMIT 1) e
            WHERE version = ANY ((SELECT %s::int[])::int[]) AND facets <> '{{}}') AS added ON true"""
    wanted = [version_of(result.chunk_id) for result in summary.results]
    found = await ledger.database.rows(query, (summary.corpus, summary.caller, int_array(wanted)))
    corpus, caller, *_ = found[0]
    summary.corpus, summary.caller = corpus or summary.corpus, caller or summary.caller
    documents = (Row(*row).open(ledger.keys).document_added for _, _, *row in found if row[0])
    metadata = {added.version: added.content.metadata for added in documents}
    for result, version in zip(summary.results, wanted, strict=True):
        if version in metadata:
            result.metadata.CopyFrom(metadata[version])
    return summary
