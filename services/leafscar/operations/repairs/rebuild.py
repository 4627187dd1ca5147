"""Rebuilds every read table and index from the ledger."""

from dataclasses import dataclass

from psycopg import sql
from psycopg.errors import LockNotAvailable
from tenacity import retry, retry_if_exception_type, wait_fixed

from leafscar.corpus import catalog, embedding, storage
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.index import register
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.text.folding import fold
from leafscar.errors import LeafscarError
from leafscar.harness.view import passage_text
from leafscar.ledger import Ledger, passages, releases, scan, tree
from leafscar.ledger.postgres import Connection, execute_all, lock, rows
from leafscar.ledger.projections import COLUMNS
from leafscar.record.format import Newer
from leafscar.v1.maintenance_pb2 import RebuildResponse

_IDLE_SECONDS = 300  # Ample for a starved process. A frozen one blocks every command for as long.
_TABLES = list(map(sql.Identifier, ("chunks", "cards", "registers", *COLUMNS)))
_REQUEUE = """INSERT INTO leases SELECT name, actor, NULL, now(), created, user_id FROM runs
              WHERE state = 'running' ON CONFLICT DO NOTHING"""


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
            await connection.allow_idling(_IDLE_SECONDS)
            if any(map(releases.is_newer, await releases.started(self.ledger, connection))):
                raise Newer("A part of this ledger")
            await lock(connection, "sealer")
            await connection.execute("SET LOCAL lock_timeout = '500ms'")
            await _lock_tables(connection)
            await connection.execute("SET LOCAL lock_timeout = DEFAULT")
            await execute_all(
                connection, [(sql.SQL("DELETE FROM {}").format(table), ()) for table in _TABLES]
            )
            await tree.rebuild(connection)
            replayed = await scan.replay(connection, self.ledger.keys)
            await connection.execute(_REQUEUE)
            await _fold_passages(connection)
            await register.rebuild(connection)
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


@retry(retry=retry_if_exception_type(LockNotAvailable), wait=wait_fixed(0.2))
async def _lock_tables(connection: Connection) -> None:
    """Commands lock these tables in many orders, so this times out and retries before Postgres detects a deadlock."""
    async with connection.transaction():
        await connection.execute(sql.SQL("LOCK {} IN EXCLUSIVE MODE").format(sql.SQL(", ").join(_TABLES)))


async def _fold_passages(connection: Connection) -> None:
    query = "SELECT version, first_chunk, %s FROM versions WHERE version > %s ORDER BY version LIMIT 1000"
    last = 0
    while versions := await rows(connection, query, (passages.ALL_CHUNKS.stop, last)):
        async for page in passages.in_ranges(connection, versions):
            folded = [(each.version, each.chunk, fold(passage_text(each.peek()))) for _, each in page]
            await storage.write_folded(connection, folded)
        last = versions[-1][0]
