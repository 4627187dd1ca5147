"""Gives each table of vectors its HNSW graph, built in bulk. Until then, a dense search reads the whole table."""

import asyncio
from functools import partial

import structlog

from leafscar.ledger.postgres import Connection, Database, rows
from leafscar.ledger.postgres.rewriting import Lease, rewrite_vectors

LOAD_CHUNKS, LOAD_SECONDS = 1000, 10
"""While a corpus grows by this much in this time, a load is under way, and a graph would slow it."""

_NEEDS_ONE = "SELECT WHERE needs_graph(%s)"
_DUE = """
    SELECT name FROM (SELECT id, coalesce(vectors, split_part(id, '/', 2)) AS name FROM corpora WHERE NOT deleted) c
    WHERE CASE WHEN needs_graph(name) THEN (
        SELECT coalesce(sum(chunks) FILTER (WHERE created > now() - make_interval(secs => %(seconds)s)), 0) < %(chunks)s
        FROM (SELECT chunks, created FROM versions WHERE corpus = c.id ORDER BY version DESC LIMIT %(chunks)s) newest)
    END"""

logger = structlog.get_logger()


class Graphs:
    def __init__(self, database: Database) -> None:
        self._database, self.lease = database, Lease(database)

    async def when_due(self) -> None:
        """Builds the graph of each corpus that needs one, unless it is being loaded."""
        for (name,) in await self._database.rows(_DUE, {"chunks": LOAD_CHUNKS, "seconds": LOAD_SECONDS}):
            await self.lease.run(partial(_build, name))

    async def build(self, name: str) -> None:
        """Returns once the table has a graph, or is too small to need one."""
        while await self._database.rows(_NEEDS_ONE, (name,)):
            if not await self.lease.run(partial(_build, name)):
                await asyncio.sleep(1)


async def _build(name: str, connection: Connection) -> None:
    """Another replica may have built it while this one waited for the lease."""
    if await rows(connection, _NEEDS_ONE, (name,)):
        logger.info("building an HNSW index", vectors=name)
        await rewrite_vectors(connection, name)
        logger.info("built an HNSW index", vectors=name)
