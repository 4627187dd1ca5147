"""Checks in Postgres that the chunks which an index proposed are valid and permitted."""

from collections.abc import Sequence

from leafscar.corpus.scope import Scope
from leafscar.ledger import Ledger, passages
from leafscar.ledger.passages import StoredPassage, chunk_keys
from leafscar.v1.common_pb2 import Chunk

_PERMITTED = f"""
    SELECT n, p.* FROM (
        SELECT n, version, chunk, row_number() OVER (ORDER BY n) <= %(read)s AS wanted
        FROM unnest((SELECT %(versions)s::int[]), (SELECT %(chunks)s::int[]))
             WITH ORDINALITY AS proposed (version, chunk, n)
        WHERE (SELECT chunk < d.first_chunk + d.chunks AND {{visible}}
               FROM versions d WHERE d.version = proposed.version)
    ) picked LEFT JOIN {passages.OF_PICKED} p ON true
    WHERE p.version IS NOT NULL OR NOT wanted ORDER BY n"""


async def permitted(
    ledger: Ledger, scope: Scope, chunk_ids: Sequence[str], *, read: int | None = None
) -> list[Chunk]:
    """The given chunks that are in scope, in the same order. After the first `read`, each has only its id."""
    versions, chunks = chunk_keys(chunk_ids)
    read = len(chunk_ids) if read is None else read
    found = await scope.rows(ledger.database, _PERMITTED, versions=versions, chunks=chunks, read=read)
    return [
        StoredPassage(*row).open(ledger.keys) if row[-1] else Chunk(id=chunk_ids[n - 1]) for n, *row in found
    ]
