"""Where Postgres has the last word on what an index proposed."""

from collections.abc import Sequence

from leafscar.ledger.database import Database, int_array
from leafscar.ledger.format import Salted, as_chunk
from leafscar.ledger.store import chunk_keys
from leafscar.retrieval.scope import Scope
from leafscar.v1.common_pb2 import Chunk

_PERMITTED = """
    SELECT n, salt, body FROM (
        SELECT n, version, chunk, row_number() OVER (ORDER BY n) AS place
        FROM unnest((SELECT %(versions)s::int[]), (SELECT %(chunks)s::int[]))
             WITH ORDINALITY AS wanted (version, chunk, n)
        WHERE (SELECT chunk < d.chunks AND {visible} FROM versions d WHERE d.version = wanted.version)
    ) allowed LEFT JOIN LATERAL (
        SELECT salt, body FROM passages p
        WHERE place <= %(read)s AND (p.version, p.chunk) = (allowed.version, allowed.chunk) LIMIT 1
    ) p ON true
    WHERE body IS NOT NULL OR place > %(read)s ORDER BY n"""


async def permitted(
    database: Database, scope: Scope, chunk_ids: Sequence[str], *, read: int | None = None
) -> list[Chunk]:
    """Those of the chunks that are in scope, in the same order. Past the first `read`, each is only an id."""
    versions, chunks = map(int_array, chunk_keys(chunk_ids))
    read = len(chunk_ids) if read is None else read
    found = await database.rows(*scope.statement(_PERMITTED, versions=versions, chunks=chunks, read=read))
    return [
        as_chunk(chunk_ids[n - 1], Salted(salt, body)) if body else Chunk(id=chunk_ids[n - 1])
        for n, salt, body in found
    ]
