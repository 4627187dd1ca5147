"""Checks in Postgres that the chunks which an index proposed are valid and permitted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from leafscar.corpus import originals
from leafscar.corpus.scope import Scope
from leafscar.harness.state import version_of
from leafscar.ledger import Ledger, passages
from leafscar.ledger.passages import StoredPassage, chunk_keys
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
    versions, chunks = chunk_keys(chunk_ids)
    read = len(chunk_ids) if read is None else read
    found = await scope.rows(ledger.database, _PERMITTED, versions=versions, chunks=chunks, read=read)
    kept = [
        StoredPassage(*row).open(ledger.keys) if row[-1] else Chunk(id=chunk_ids[n - 1]) for n, *row in found
    ]
    if kept and scope.names_corpora:
        query = "SELECT version, corpus FROM versions WHERE version = ANY (%s::int[])"
        corpora: dict[int, str] = dict(await ledger.database.rows(query, (versions,)))
        for chunk in kept:
            chunk.corpus = corpora[version_of(chunk.id)]
    return kept


@dataclass(frozen=True)
class Passages:
    ledger: Ledger

    async def distinct(
        self, scope: Scope, query: str, chunk_ids: Sequence[str], read: int | None
    ) -> list[Chunk]:
        """Like `permitted`, with copies folded. All the passages are read only if the first few have any."""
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


def _ids(chunks: Iterable[Chunk]) -> list[str]:
    return [chunk.id for chunk in chunks]
