"""An ingest lowers no wall unless the caller asks, however the walled document comes again."""

from collections.abc import Iterable, Mapping
from functools import cache

from leafscar.corpus.drafts import Draft
from leafscar.corpus.sources import Sources, is_api
from leafscar.ledger.postgres import Connection, rows
from leafscar.ledger.projections.spelling import walls_of
from leafscar.v1.corpus_pb2 import Document

# The walls that a new document had when it was deleted, under another id, or as the file of which it is a copy.
_FORMER = """
    SELECT at, ARRAY(SELECT unnest(walls) FROM (
               SELECT DISTINCT ON (document_key) walls FROM versions WHERE NOT erased AND document_key IN (
                   SELECT key UNION SELECT document_key FROM versions d WHERE d.file = new.file AND walls <> '{}'
                   UNION SELECT document_key FROM versions d WHERE d.likeness = new.likeness AND walls <> '{}')
               ORDER BY document_key, version DESC) last),
           EXISTS (SELECT FROM restricted_documents WHERE document_key = key AND had_denied
                   AND NOT EXISTS (SELECT FROM versions WHERE document_key = key))
    FROM unnest(%s::int[], %s::text[] COLLATE "C", %s::text[] COLLATE "C", %s::text[] COLLATE "C")
         AS new (at, key, file, likeness)"""
# The sources that have only walled documents.
_WALLED_SOURCES = """
    SELECT name FROM unnest(%(names)s::text[] COLLATE "C") AS name,
    LATERAL (SELECT walls FROM versions WHERE (corpus, source) = (%(corpus)s, name) AND NOT erased
             ORDER BY version DESC LIMIT 1) last
    WHERE walls <> '{}' AND NOT EXISTS (
        SELECT FROM versions WHERE (corpus, source) = (%(corpus)s, name) AND valid_to IS NULL AND walls = '{}')"""


def lowers(offered: Document, denied: Iterable[str]) -> bool:
    return not set(walls_of(denied)) <= set(walls_of(offered.denied))


async def lowered_by_new(
    connection: Connection, sources: Sources, new: Mapping[int, Draft], *, sync: bool
) -> set[int]:
    """Of new documents that do not themselves say who is denied, those that lack a wall which was meant for them."""
    new = {at: draft for at, draft in new.items() if not draft.document.origin.names_denied}
    if not new:
        return set()
    files = [sources.owner_of(draft.document.origin).file for draft in new.values()]
    likenesses = [sources.likeness(draft.document) for draft in new.values()]
    lowered = {
        at
        for at, walls, was_lost in await rows(
            connection, _FORMER, (list(new), [draft.key for draft in new.values()], files, likenesses)
        )
        if not set(walls) <= set(walls_of(new[at].document.denied))
        or (was_lost and not new[at].document.denied)
    }
    # Many apps share the API, so its documents are alike only in a sync.
    bare = {at: draft.document.origin for at, draft in new.items() if not draft.document.denied}
    key_of = cache(sources.key)
    enclosing = {
        at: {sources.owner_of(origin).source, *map(key_of, origin.folders)}
        for at, origin in bare.items()
        if sync or not is_api(origin)
    }
    names = {"corpus": sources.corpus.id, "names": list(set().union(*enclosing.values()))}
    walled = {name for (name,) in await rows(connection, _WALLED_SOURCES, names)}
    return lowered | {at for at, names in enclosing.items() if names & walled}
