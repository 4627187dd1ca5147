"""Bulk writes and reads of passages, and of what indexes them in Postgres."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pgvector import HalfVector
from psycopg import sql

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.drafts import Draft
from leafscar.corpus.text import context
from leafscar.corpus.vectors import Vectors
from leafscar.harness.view import passage_text
from leafscar.ledger.keys import Keyring
from leafscar.ledger.passages import PassageRow, passages_of
from leafscar.ledger.postgres.database import Connection, rows
from leafscar.record.format import Salted
from leafscar.v1.common_pb2 import Passage


async def write_chunks(
    connection: Connection,
    keys: Keyring,
    corpus: Corpus,
    drafts: Iterable[tuple[int, int, Draft]],
    vectors: Mapping[str, Vectors],
) -> None:
    """Each draft comes after its version and the number of its first chunk."""
    chunks = [
        (version, first + at, draft, at)
        for version, first, draft in drafts
        for at in range(len(draft.passages))
    ]
    await write_passages(
        connection, (PassageRow.of(keys, v, n, draft.passages[at]) for v, n, draft, at in chunks)
    )
    await write_folded(connection, ((v, n, draft.folded[at]) for v, n, draft, at in chunks))
    await write_vectors(connection, corpus, ((v, n, vectors[draft.texts[at]]) for v, n, draft, at in chunks))


async def unindex(connection: Connection, vector_tables: Sequence[str], versions: Sequence[int]) -> None:
    for table in (sql.Identifier("chunks"), *(sql.Identifier("vectors", name) for name in vector_tables)):
        await connection.execute(
            sql.SQL("DELETE FROM {} WHERE version = ANY (%s)").format(table), (list(versions),)
        )


async def vector_tables(connection: Connection, corpus: Corpus) -> list[str]:
    """The one in use, and any that a reindex is filling. They change only under the corpus's lock."""
    query = (
        "SELECT tablename::text FROM pg_tables WHERE schemaname = 'vectors' AND starts_with(tablename, %s)"
    )
    return [name for (name,) in await rows(connection, query, (corpus.short_id,))]


async def write_passages(connection: Connection, stored: Iterable[PassageRow]) -> None:
    await _copy(connection, sql.Identifier("passages"), ("int4",) * 3 + ("bytea",) * 3, stored)


async def write_folded(connection: Connection, folded: Iterable[tuple[int, int, str]]) -> None:
    await _copy(connection, sql.Identifier("chunks"), ("int4", "int4", "text"), folded)


async def write_vectors(
    connection: Connection, corpus: Corpus, embedded: Iterable[tuple[int, int, Vectors]]
) -> None:
    records = (
        (version, chunk, part, HalfVector(vector))
        for version, chunk, matrix in embedded
        for part, vector in enumerate(matrix)
    )
    await _copy(connection, corpus.vectors, ("int4", "int4", "int4", "halfvec"), records)


async def vectors_by_text(connection: Connection, corpus: Corpus, version: int) -> dict[str, Vectors]:
    """A version's vectors, so that its successor need not embed the same text again."""
    query = sql.SQL("SELECT chunk, embedding FROM {} WHERE version = %s ORDER BY chunk, part")
    parts = defaultdict(list)
    for chunk, embedding in await rows(connection, query.format(corpus.vectors), (version,)):
        parts[chunk].append(embedding.to_numpy())
    return {
        context.embedded(row.text.read(Passage)): np.array(parts[row.chunk], dtype=np.float32)
        async for row in passages_of(connection, version)
        if row.chunk in parts
    }


def text_of(stored: Salted) -> str:
    """A passage as a model reads it, which is what grep matches."""
    return passage_text(stored.read(Passage))


async def _copy(
    connection: Connection, table: sql.Identifier, types: Sequence[str], records: Iterable[Sequence[Any]]
) -> None:
    async with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT BINARY)").format(table)) as copy:
        copy.set_types(types)
        for record in records:
            await copy.write_row(record)
