"""Nearest neighbours in pgvector. A chunk has a vector for each window of it, and its best one counts."""

from pgvector import HalfVector
from psycopg import sql

from leafscar.ledger.database import Database
from leafscar.models.embedders import Vectors
from leafscar.retrieval.scope import Scope

# The scalar subquery keeps the planner from joining first, which would give up the HNSW index.
_APPROXIMATE = sql.SQL("""
    SELECT version || '_' || chunk FROM (
        SELECT version, chunk, embedding <#> %(vector)b AS distance FROM {vectors} v
        WHERE (SELECT {visible} FROM versions d WHERE d.version = v.version)
        ORDER BY distance LIMIT %(limit)s * 3
    ) nearest GROUP BY version, chunk ORDER BY min(distance), version, chunk LIMIT %(limit)s""")
_EXACT = sql.SQL("""
    SELECT version || '_' || chunk FROM versions d JOIN {vectors} v USING (version) WHERE {visible}
    GROUP BY version, chunk ORDER BY min(embedding <#> %(vector)b), version, chunk LIMIT %(limit)s""")


async def nearest(database: Database, scope: Scope, vector: Vectors, limit: int) -> list[str]:
    """Walks the graph, and scans exactly where that comes up short, as a narrow filter makes it do."""
    visible, parameters = scope.where()
    parameters |= {"vector": HalfVector(vector), "limit": limit}
    for query in (_APPROXIMATE, _EXACT) if scope.version is None else (_EXACT,):
        found = await database.rows(query.format(vectors=scope.corpus.vectors, visible=visible), parameters)
        if len(found) == limit:
            break
    return [chunk_id for (chunk_id,) in found]
