"""Writes a version's passages to the ledger, and keeps what indexes them in Postgres: folded text and vectors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from pgvector import HalfVector
from psycopg import sql

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.drafts import Draft
from leafscar.corpus.text import context
from leafscar.corpus.vectors import Vectors
from leafscar.ledger import Keyring, passages
from leafscar.ledger.passages import StoredPassage
from leafscar.ledger.postgres import Connection, copy_into, rows


async def write_chunks(
    connection: Connection,
    keys: Keyring,
    corpus: Corpus,
    drafts: Iterable[tuple[int, int, Draft]],
    vectors: Mapping[str, Vectors],
) -> None:
    """Each item of `drafts` is a version, the number of its first chunk, and the draft."""
    chunks = [
        (version, first + at, draft, at)
        for version, first, draft in drafts
        for at in range(len(draft.passages))
    ]
    await passages.write(
        connection, (StoredPassage.of(keys, v, n, draft.passages[at]) for v, n, draft, at in chunks)
    )
    await write_folded(connection, ((v, n, draft.folded[at]) for v, n, draft, at in chunks))
    await write_vectors(connection, corpus, ((v, n, vectors[draft.texts[at]]) for v, n, draft, at in chunks))


async def unindex(connection: Connection, vector_tables: Sequence[str], versions: Sequence[int]) -> None:
    for table in (sql.Identifier("chunks"), *(sql.Identifier("vectors", name) for name in vector_tables)):
        await connection.execute(
            sql.SQL("DELETE FROM {} WHERE version = ANY (%s)").format(table), (list(versions),)
        )


async def vector_tables(connection: Connection, corpus: Corpus) -> list[str]:
    """The corpus's vector table in use, and any that a reindex is filling. They change only under its lock."""
    query = (
        "SELECT tablename::text FROM pg_tables WHERE schemaname = 'vectors' AND starts_with(tablename, %s)"
    )
    return [name for (name,) in await rows(connection, query, (corpus.short_id,))]


async def write_folded(connection: Connection, folded: Iterable[tuple[int, int, str]]) -> None:
    await copy_into(connection, sql.Identifier("chunks"), ("int4", "int4", "text"), folded)


async def write_vectors(
    connection: Connection, corpus: Corpus, embedded: Iterable[tuple[int, int, Vectors]]
) -> None:
    records = (
        (version, chunk, part, HalfVector(vector))
        for version, chunk, matrix in embedded
        for part, vector in enumerate(matrix)
    )
    await copy_into(connection, corpus.vectors, ("int4", "int4", "int4", "halfvec"), records)


async def vectors_by_text(connection: Connection, corpus: Corpus, version: int) -> dict[str, Vectors]:
    """A version's vectors, so that its successor need not embed the same text again."""
    query = sql.SQL("SELECT chunk, embedding FROM {} WHERE version = %s ORDER BY chunk, part")
    parts = defaultdict(list)
    for chunk, embedding in await rows(connection, query.format(corpus.vectors), (version,)):
        parts[chunk].append(embedding.to_numpy())
    return {
        context.embedded(row.peek()): np.array(parts[row.chunk], dtype=np.float32)
        async for row in passages.of_version(connection, version)
        if row.chunk in parts
    }
