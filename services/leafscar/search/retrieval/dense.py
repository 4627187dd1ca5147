"""Nearest neighbours in pgvector. A chunk has a vector for each window of it, and its best one counts.

Each corpus has its own table of vectors, so every scope here is of one corpus.
"""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from cachetools import FIFOCache
from pgvector import HalfVector

from leafscar.corpus.scope import Scope
from leafscar.corpus.vectors import Vectors
from leafscar.ledger.passages import OF_PICKED, StoredPassage, chunk_keys
from leafscar.ledger.postgres import Database

_FEW_VERSIONS, _STEP = 12, 25
# The scalar subquery keeps the planner from joining first, which would give up the HNSW index.
_APPROXIMATE = """
    SELECT version, chunk, -min(distance) AS cosine FROM (
        SELECT version, chunk, embedding <#> %(vector)b AS distance FROM {vectors} v
        WHERE (SELECT set_config('hnsw.ef_search', '{breadth}', true)) IS NOT NULL
        AND (SELECT {visible} FROM versions d WHERE d.version = v.version)
        ORDER BY distance LIMIT {windows}
    ) nearest GROUP BY version, chunk ORDER BY min(distance), version, chunk LIMIT {limit}"""
# The offset has the distances computed before the rows are grouped, which would otherwise sort whole vectors.
_EXACT = """
    SELECT version, chunk, -min(distance) AS cosine FROM (
        SELECT version, chunk, embedding <#> %(vector)b AS distance
        FROM versions d JOIN {vectors} v USING (version) WHERE {visible} OFFSET 0
    ) every GROUP BY version, chunk ORDER BY cosine DESC, version, chunk LIMIT {limit}"""
_WITH_PASSAGES = f"""
    SELECT picked.version || '_' || picked.chunk, cosine, p.*
    FROM (SELECT *, {{read}} AS wanted FROM ({{ranked}}) ranked) picked LEFT JOIN {OF_PICKED} p ON true
    ORDER BY cosine DESC, picked.version, picked.chunk"""
_OF_CHUNKS = """
    SELECT version || '_' || chunk, -min(embedding <#> %(vector)b)
    FROM unnest(%(versions)s::int[], %(chunks)s::int[]) AS wanted (version, chunk) JOIN {vectors} USING (version, chunk)
    GROUP BY version, chunk"""
_SIZE = "SELECT coalesce((SELECT reltuples FROM pg_class WHERE oid = to_regclass('{vectors}')), 0)"
_HAS_MORE = """
    SELECT EXISTS (
        SELECT FROM (SELECT sum(chunks) OVER (ROWS UNBOUNDED PRECEDING) AS so_far FROM versions d WHERE {visible}) s
        WHERE so_far > %(most)s)"""


class Nearest(NamedTuple):
    cosines: dict[str, float]
    """By chunk id, best first."""
    passages: list[StoredPassage]
    """Theirs, if they were to be read."""


class Dense:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._breadths = FIFOCache[int, int](1024)  # By the scope's hash, for its filters may be large.

    async def similarities(
        self, scope: Scope, vector: Vectors, chunk_ids: Collection[str]
    ) -> dict[str, float]:
        versions, chunks = chunk_keys(chunk_ids)
        return dict(
            await scope.rows(
                self._database, _OF_CHUNKS, vector=HalfVector(vector), versions=versions, chunks=chunks
            )
        )

    async def nearest(self, scope: Scope, vector: Vectors, limit: int, *, read: bool = False) -> Nearest:
        """Searches the HNSW graph, or scans exactly if the scope is narrow or the graph gives too few rows."""
        breadth = await self._breadth(scope)
        for ranked in (_APPROXIMATE, _EXACT) if breadth else (_EXACT,):
            query = _statement(ranked, math.ceil(limit / _STEP) * _STEP, breadth, read)
            found = (await scope.rows(self._database, query, vector=HalfVector(vector)))[:limit]
            if len(found) == limit:
                break
        return Nearest(
            {row[0]: row[1] for row in found}, [StoredPassage(*row[2:]) for row in found if row[-1]]
        )

    async def _breadth(self, scope: Scope) -> int:
        """How many candidates a walk of the graph should keep. 0 if the scope is so narrow that a scan is better.

        Both bounds grow with the root of the table's size. With a million vectors, a walk that keeps 100 misses a
        quarter of the nearest, and one that keeps 1,000 takes as long as a scan of 20,000.
        """
        if scope.version is not None or 0 < len(scope.versions) <= _FEW_VERSIONS:
            return 0
        if (breadth := self._breadths.get(hash(scope))) is None:
            [(vectors,)] = await scope.rows(self._database, _SIZE)
            root = math.sqrt(max(vectors, 0))
            [(is_wide,)] = await scope.rows(self._database, _HAS_MORE, most=int(min(30 * root, vectors / 5)))
            breadth = self._breadths[hash(scope)] = (
                min(max(int(round(root, -2)), 100), 1000) if is_wide else 0
            )
        return breadth


@lru_cache(maxsize=256)
def _statement(ranked: str, limit: int, breadth: int, read: bool) -> str:
    """The limits are in the text, in steps. As parameters, they would have Postgres plan it at each search."""
    # A chunk may have three windows, and the deeper the ranks, the more of them a walk misses.
    ranked = ranked.format(
        limit=limit,
        breadth=breadth,
        windows=limit * (3 + limit // 100),
        vectors="{vectors}",
        visible="{visible}",
    )
    return _WITH_PASSAGES.format(ranked=ranked, read=read)
