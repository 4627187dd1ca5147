"""Makes every read table and index again from the ledger."""

import asyncio
from dataclasses import dataclass

from psycopg import sql
from psycopg.errors import LockNotAvailable

from leafscar.corpus import catalog, embedding, storage
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.text.folding import fold
from leafscar.errors import LeafscarError
from leafscar.ledger import releases, scan, tree
from leafscar.ledger.postgres.database import Connection, execute_all, lock, rows
from leafscar.ledger.projections import audit, current
from leafscar.ledger.store import Ledger
from leafscar.proof.merkle import Frontier, leaf_hash
from leafscar.record.format import Broken, Newer, Salted
from leafscar.v1.maintenance_pb2 import RebuildResponse

_TABLES = list(map(sql.Identifier, ("chunks", *current.TABLES, *audit.TABLES, "tree")))
_REQUEUE = """INSERT INTO leases SELECT name, actor, NULL, now(), created FROM runs WHERE state = 'running'
              ON CONFLICT DO NOTHING"""
_PASSAGES = """SELECT version, chunk, salt, body FROM passages JOIN versions USING (version)
               WHERE (version, chunk) > (%s, %s) AND chunk >= first_chunk ORDER BY version, chunk LIMIT 500"""


@dataclass(frozen=True)
class Rebuilder:
    ledger: Ledger
    indexer: Indexer
    embedders: Embedders

    async def rebuild(self) -> RebuildResponse:
        done = RebuildResponse(events=await self.tables())
        async with self.ledger.database.connection() as connection:
            corpora = await catalog.every(connection)
        failures = []
        for corpus in corpora:
            try:
                done.chunks_embedded += await self._missing_vectors(corpus)
                await self.indexer.start_over(corpus)
                await self.indexer.catch_up(corpus)
                done.corpora += 1
            except LeafscarError as error:
                failures.append((corpus.name, error))
        if failures:
            names, cause = ", ".join(name for name, _ in failures), failures[0][1]
            raise type(cause)(f"All was rebuilt but the indexes of {names}. {cause}")
        return done

    async def tables(self) -> int:
        """One transaction: readers see the old tables until it commits, and commands wait for it."""
        async with self.ledger.database.session() as connection, connection.transaction():
            if any(map(releases.is_newer, await releases.started(self.ledger, connection))):
                raise Newer("A part of this ledger")
            await lock(connection, "sealer")
            await _lock_tables(connection)
            await execute_all(
                connection, [(sql.SQL("DELETE FROM {}").format(table), ()) for table in _TABLES]
            )
            await _grow_tree(connection)
            replayed = await scan.replay(connection, lambda row: row.open(self.ledger.keys))
            await connection.execute(_REQUEUE)
            await _fold_passages(connection)
        return replayed

    async def _missing_vectors(self, corpus: Corpus) -> int:
        """Embedding is slow and needs the corpus's own embedder, so the vectors that are there stay."""
        async with self.ledger.database.transaction(corpus.id) as connection:
            await connection.execute(
                "SELECT create_vectors(%s, %s)", (corpus.vectors_name, corpus.dimensions)
            )
            if corpus.deleted or not await embedding.lacking(connection, corpus):
                return 0
        embedder = await self.embedders.of(corpus)
        return sum([count async for count in embedding.fill(self.ledger, corpus, embedder)])


async def _lock_tables(connection: Connection) -> None:
    """Commands take these in many orders. It gives way before Postgres would end one of them as deadlocked."""
    await connection.execute("SET LOCAL lock_timeout = '500ms'")
    while True:
        try:
            async with connection.transaction():
                await connection.execute(
                    sql.SQL("LOCK {} IN EXCLUSIVE MODE").format(sql.SQL(", ").join(_TABLES))
                )
            break
        except LockNotAvailable:
            await asyncio.sleep(0.2)
    await connection.execute("SET LOCAL lock_timeout = DEFAULT")


async def _grow_tree(connection: Connection) -> None:
    edge = Frontier()
    for sealed in (True, False):
        async for page in scan.in_order(connection, sealed=sealed, with_content=False):
            leaves = []
            for placed in page:
                if placed.row is None:
                    raise Broken(placed.stream, placed.seq, "the event was deleted")
                leaves += [leaf_hash(placed.row.record)] * sealed
            await connection.execute(*tree.grow(edge, leaves))


async def _fold_passages(connection: Connection) -> None:
    last = (0, 0)
    while page := await rows(connection, _PASSAGES, last):
        folded = [
            (version, chunk, fold(storage.text_of(Salted(salt, body)))) for version, chunk, salt, body in page
        ]
        await storage.write_folded(connection, folded)
        last = page[-1][:2]
