"""Where Postgres has the last word on what an index proposed."""

from collections.abc import Sequence

from psycopg import sql

from leafscar.ledger.database import Database
from leafscar.ledger.format import Salted, as_chunk
from leafscar.ledger.store import chunk_keys
from leafscar.retrieval.scope import Scope
from leafscar.v1.common_pb2 import Chunk

_PERMITTED = sql.SQL("""
    SELECT n, salt, body
    FROM unnest(%(versions)b::int[], %(chunks)b::int[]) WITH ORDINALITY AS wanted (version, chunk, n),
    LATERAL (SELECT salt, body FROM passages p JOIN versions d USING (version)
             WHERE (p.version, p.chunk) = (wanted.version, wanted.chunk) AND {} LIMIT 1) p
    ORDER BY n""")


async def permitted(database: Database, scope: Scope, chunk_ids: Sequence[str]) -> list[Chunk]:
    """Those of the chunks that are in scope, in the same order."""
    visible, parameters = scope.where()
    parameters["versions"], parameters["chunks"] = chunk_keys(chunk_ids)
    found = await database.rows(_PERMITTED.format(visible), parameters)
    return [as_chunk(chunk_ids[n - 1], Salted(salt, body)) for n, salt, body in found]
