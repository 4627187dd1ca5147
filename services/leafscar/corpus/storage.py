"""Bulk writes and reads of passages, and of what indexes them in Postgres."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pgvector import HalfVector
from psycopg import sql

from leafscar.corpus.catalog import Corpus
from leafscar.harness.view import passage_text
from leafscar.ledger.database import Connection, rows
from leafscar.ledger.passages import PassageRow, passages_of
from leafscar.models.embedders import Vectors
from leafscar.record.format import Salted
from leafscar.v1.common_pb2 import Passage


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
        text_of(row.text): np.array(parts[row.chunk], dtype=np.float32)
        async for row in passages_of(connection, version)
        if row.chunk in parts
    }


def text_of(stored: Salted) -> str:
    """What every index holds of a passage."""
    return passage_text(stored.read(Passage))


async def _copy(
    connection: Connection, table: sql.Identifier, types: Sequence[str], records: Iterable[Sequence[Any]]
) -> None:
    async with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT BINARY)").format(table)) as copy:
        copy.set_types(types)
        for record in records:
            await copy.write_row(record)
