"""Checks in Postgres that the chunks which an index proposed are valid and permitted."""

from collections.abc import Iterable, Sequence

from psycopg.rows import TupleRow

from leafscar.corpus import originals
from leafscar.corpus.scope import Scope
from leafscar.harness.state import version_of
from leafscar.harness.tools import SEARCH_HITS, showable
from leafscar.ledger import Ledger, passages
from leafscar.ledger.passages import StoredPassage, chunk_keys
from leafscar.ledger.postgres import int_array
from leafscar.operations.turns import in_thread
from leafscar.search.retrieval import copies
from leafscar.v1.common_pb2 import Chunk

_PERMITTED = f"""
    SELECT n, p.* FROM (
        SELECT n, version, chunk, row_number() OVER (ORDER BY n) <= %(read)s AS wanted
        FROM unnest((SELECT %(versions)s::int[]), (SELECT %(chunks)s::int[]))
             WITH ORDINALITY AS proposed (version, chunk, n)
        WHERE (SELECT chunk < d.first_chunk + d.chunks AND {{visible}}
               FROM versions d WHERE d.version = proposed.version)
    ) picked LEFT JOIN {passages.OF_PICKED} p ON true
    WHERE p.version IS NOT NULL OR NOT wanted ORDER BY n"""


async def permitted(
    ledger: Ledger, scope: Scope, chunk_ids: Sequence[str], *, read: int | None = None
) -> list[Chunk]:
    """The given chunks that are in scope, in the same order. After the first `read`, each has only its id."""
    found = await _checked(ledger, scope, chunk_ids, len(chunk_ids) if read is None else read)
    kept = [
        StoredPassage(*row).open(ledger.keys) if row[-1] else Chunk(id=chunk_ids[n - 1]) for n, *row in found
    ]
    if kept and scope.names_corpora:
        query = "SELECT version, corpus FROM versions WHERE version = ANY (%s::int[])"
        corpora: dict[int, str] = dict(
            await ledger.database.rows(query, (int_array(map(version_of, chunk_ids)),))
        )
        for chunk in kept:
            chunk.corpus = corpora[version_of(chunk.id)]
    return kept


async def _checked(ledger: Ledger, scope: Scope, chunk_ids: Sequence[str], read: int) -> list[TupleRow]:
    versions, chunks = chunk_keys(chunk_ids)
    return await scope.rows(ledger.database, _PERMITTED, versions=versions, chunks=chunks, read=read)


class Proposals:
    """One search's candidates. Those that were read while a retriever was still at work need no further query."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._stored: dict[str, StoredPassage] = {}
        self._opened: dict[str, Chunk] = {}

    async def read_ahead(self, scope: Scope, chunk_ids: Sequence[str]) -> None:
        found = await _checked(self.ledger, scope, chunk_ids, len(chunk_ids))
        self.take(StoredPassage(*row) for _, *row in found)
        for id_ in filter(self._stored.__contains__, chunk_ids[:SEARCH_HITS]):
            self._open(id_)

    def take(self, checked: Iterable[StoredPassage]) -> None:
        """Passages that came with a query on the search's scope."""
        self._stored |= {each.id: each for each in checked}

    async def distinct(
        self, scope: Scope, query: str, chunk_ids: Sequence[str], read: int | None
    ) -> list[Chunk]:
        """Like `permitted`, with copies folded. All the passages are read only if the first few have any."""
        if all(id_ in self._stored for id_ in chunk_ids):
            opened = map(self._open, chunk_ids[:read])
            chunks = list(opened if read is None else showable(opened))
            chunks += (Chunk(id=id_) for id_ in chunk_ids[len(chunks) :])
        else:
            chunks = await permitted(self.ledger, scope, chunk_ids, read=read)
        first = [chunk for chunk in chunks if chunk.HasField("passage")]
        if scope.per_document or _ids(group[0] for group in copies.folded(query, first, {})) == _ids(first):
            return chunks
        chunks = await permitted(self.ledger, scope, chunk_ids)
        async with self.ledger.database.connection() as connection:
            files = await originals.latest(
                connection, self.ledger.keys, {version_of(each.id) for each in chunks}
            )
        times = {version: file.source.modify_time.seconds for version, file in files.items()}
        groups = await in_thread(copies.folded, query, chunks, times)
        for kept, *others in groups:
            kept.copies.extend(each.id for each in others[: copies.MOST_NAMED])
        return [group[0] for group in groups]

    def _open(self, chunk_id: str) -> Chunk:
        if chunk_id not in self._opened:
            self._opened[chunk_id] = self._stored[chunk_id].open(self.ledger.keys)
        return self._opened[chunk_id]


def _ids(chunks: Iterable[Chunk]) -> list[str]:
    return [chunk.id for chunk in chunks]
