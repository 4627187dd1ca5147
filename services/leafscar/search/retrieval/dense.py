"""Nearest neighbours in pgvector. A chunk has a vector for each window of it, and its best one counts.

Each corpus has its own table of vectors, so every scope here is of one corpus.
"""

from collections.abc import Collection

from cachetools import FIFOCache
from pgvector import HalfVector

from leafscar.corpus.scope import Scope
from leafscar.corpus.vectors import Vectors
from leafscar.ledger.passages import chunk_keys
from leafscar.ledger.postgres import Database

_FEW_VERSIONS = 12
# The scalar subquery keeps the planner from joining first, which would give up the HNSW index.
_APPROXIMATE = """
    SELECT version || '_' || chunk, -min(distance) FROM (
        SELECT version, chunk, embedding <#> %(vector)b AS distance FROM {vectors} v
        WHERE (SELECT {visible} FROM versions d WHERE d.version = v.version)
        ORDER BY distance LIMIT %(windows)s
    ) nearest GROUP BY version, chunk ORDER BY min(distance), version, chunk LIMIT %(limit)s"""
_EXACT = """
    SELECT version || '_' || chunk, -min(embedding <#> %(vector)b)
    FROM versions d JOIN {vectors} v USING (version) WHERE {visible}
    GROUP BY version, chunk ORDER BY 2 DESC, version, chunk LIMIT %(limit)s"""
_OF_CHUNKS = """
    SELECT version || '_' || chunk, -min(embedding <#> %(vector)b)
    FROM unnest(%(versions)s::int[], %(chunks)s::int[]) AS wanted (version, chunk) JOIN {vectors} USING (version, chunk)
    GROUP BY version, chunk"""
# A few thousand chunks at most, and a fifth of the corpus at most. Neither count reads a large one through.
_IS_NARROW = """
    SELECT visible < 3000 AND visible * 5 <= total FROM
    (SELECT coalesce(sum(chunks), 0) AS visible
     FROM (SELECT chunks FROM versions d WHERE {visible} LIMIT 3000) AS some_visible) v,
    (SELECT coalesce(sum(chunks), 0) AS total
     FROM (SELECT chunks FROM versions WHERE corpus = %(corpus0)s LIMIT 15000) AS some_of_all) t"""


class Dense:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._narrow = FIFOCache[int, bool](1024)  # By the scope's hash, for its filters may be large.

    async def similarities(
        self, scope: Scope, vector: Vectors, chunk_ids: Collection[str]
    ) -> dict[str, float]:
        versions, chunks = chunk_keys(chunk_ids)
        return dict(
            await scope.rows(
                self._database, _OF_CHUNKS, vector=HalfVector(vector), versions=versions, chunks=chunks
            )
        )

    async def scored(self, scope: Scope, vector: Vectors, limit: int) -> dict[str, float]:
        """Searches the HNSW graph, or scans exactly if the scope is narrow or the graph gives too few rows."""
        # A chunk may have three windows, and the deeper the ranks, the more of them a walk misses.
        windows = limit * (3 + limit // 100)
        parameters = {"vector": HalfVector(vector), "limit": limit, "windows": windows}
        for query in (_EXACT,) if await self._is_narrow(scope) else (_APPROXIMATE, _EXACT):
            found = await scope.rows(self._database, query, **parameters)
            if len(found) == limit:
                break
        return dict(found)

    async def _is_narrow(self, scope: Scope) -> bool:
        if scope.version is not None or 0 < len(scope.versions) <= _FEW_VERSIONS:
            return True
        if (narrow := self._narrow.get(hash(scope))) is None:
            [(narrow,)] = await scope.rows(self._database, _IS_NARROW)
            self._narrow[hash(scope)] = narrow
        return bool(narrow)
