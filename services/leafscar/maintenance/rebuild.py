"""Makes every read table and index again from the ledger."""

from dataclasses import dataclass

from psycopg import sql

from leafscar.corpus import catalog, storage
from leafscar.corpus.catalog import Corpus
from leafscar.ledger import scan, tree
from leafscar.ledger.database import Connection, execute_all, lock, rows
from leafscar.ledger.format import Broken, Salted
from leafscar.ledger.store import Ledger
from leafscar.models.embedders import Embedder
from leafscar.projections import audit, current
from leafscar.proof.merkle import Frontier
from leafscar.retrieval.indexer import Indexer
from leafscar.retrieval.patterns import fold
from leafscar.v1.maintenance_pb2 import RebuildResponse

# Locked in the order in which an ingest writes them, so that the two cannot deadlock.
_TABLES = list(
    map(sql.Identifier, dict.fromkeys(("chunks", "versions", *current.TABLES, *audit.TABLES, "tree")))
)
_REQUEUE = "INSERT INTO leases SELECT name, actor, NULL, now() FROM runs WHERE state = 'running' ON CONFLICT DO NOTHING"
_PASSAGES = """SELECT version, chunk, salt, body FROM passages WHERE (version, chunk) > (%s, %s)
               ORDER BY version, chunk LIMIT 500"""
_WITHOUT_VECTORS = sql.SQL("""
    SELECT version, chunk, salt, body FROM versions JOIN passages p USING (version)
    WHERE corpus = %s AND (version, chunk) > (%s, %s)
    AND NOT EXISTS (SELECT FROM {} v WHERE (v.version, v.chunk) = (p.version, p.chunk))
    ORDER BY version, chunk LIMIT 128""")


@dataclass(frozen=True)
class Rebuilder:
    ledger: Ledger
    indexer: Indexer
    embedder: Embedder

    async def rebuild(self) -> RebuildResponse:
        done = RebuildResponse(events=await self.tables())
        async with self.ledger.database.connection() as connection:
            corpora = await catalog.every(connection)
        for corpus in corpora:
            done.corpora += 1
            done.chunks_embedded += await self._missing_vectors(corpus)
            await self.indexer.start_over(corpus)
            await self.indexer.catch_up(corpus)
        return done

    async def tables(self) -> int:
        """One transaction: readers see the old tables until it commits, and commands wait for it."""
        replayed, edge = 0, Frontier()
        async with self.ledger.database.session() as connection, connection.transaction():
            await lock(connection, "sealer")
            await connection.execute(sql.SQL("LOCK {} IN EXCLUSIVE MODE").format(sql.SQL(", ").join(_TABLES)))
            await execute_all(
                connection, [(sql.SQL("DELETE FROM {}").format(table), ()) for table in _TABLES]
            )
            for sealed in (True, False):
                async for page in scan.in_order(connection, sealed=sealed):
                    events = []
                    for placed in page:
                        if placed.row is None:
                            raise Broken(placed.stream, placed.seq, "the event was deleted")
                        events.append(placed.row.open(self.ledger.keys))
                    nodes = tree.grow(edge, [event.hash for event in events if sealed])
                    await execute_all(connection, [nodes, *scan.projected(events, sealed=sealed)])
                    replayed += len(events)
            await connection.execute(_REQUEUE)
            await _fold_passages(connection)
        return replayed

    async def _missing_vectors(self, corpus: Corpus) -> int:
        """Embedding is slow and needs the corpus's own embedder, so the vectors that are there stay."""
        database, embedded, last = self.ledger.database, 0, (0, 0)
        await database.execute("SELECT create_vectors(%s, %s)", (corpus.short_id, corpus.dimensions))
        query = _WITHOUT_VECTORS.format(corpus.vectors)
        while not corpus.deleted and (page := await database.rows(query, (corpus.id, *last))):
            corpus.check_embedder(self.embedder)
            vectors = await self.embedder.embed_passages([storage.text_of(Salted(*row[2:])) for row in page])
            async with database.transaction() as connection:
                check = "SELECT check_not_erased(%s, %s::int[], NULL)"
                await connection.execute(check, (corpus.id, [row[0] for row in page]))
                await storage.write_vectors(
                    connection,
                    corpus,
                    [(row[0], row[1], matrix) for row, matrix in zip(page, vectors, strict=True)],
                )
            embedded, last = embedded + len(page), page[-1][:2]
        return embedded


async def _fold_passages(connection: Connection) -> None:
    last = (0, 0)
    while page := await rows(connection, _PASSAGES, last):
        folded = [
            (version, chunk, fold(storage.text_of(Salted(salt, body)))) for version, chunk, salt, body in page
        ]
        await storage.write_folded(connection, folded)
        last = page[-1][:2]
