"""Where Postgres has the last word on what an index proposed."""

from collections.abc import Sequence

from leafscar.ledger.database import Database, int_array
from leafscar.ledger.format import Salted, as_chunk
from leafscar.ledger.store import chunk_keys
from leafscar.retrieval.scope import Scope
from leafscar.v1.common_pb2 import Chunk

_PERMITTED = """
    SELECT n, salt, body
    FROM unnest(%(versions)s::int[], %(chunks)s::int[]) WITH ORDINALITY AS wanted (version, chunk, n),
    LATERAL (SELECT salt, body FROM passages p JOIN versions d USING (version)
             WHERE (p.version, p.chunk) = (wanted.version, wanted.chunk) AND {visible} LIMIT 1) p
    ORDER BY n"""


async def permitted(database: Database, scope: Scope, chunk_ids: Sequence[str]) -> list[Chunk]:
    """Those of the chunks that are in scope, in the same order."""
    versions, chunks = map(int_array, chunk_keys(chunk_ids))
    found = await database.rows(*scope.statement(_PERMITTED, versions=versions, chunks=chunks))
    return [as_chunk(chunk_ids[n - 1], Salted(salt, body)) for n, salt, body in found]
