"""Where Postgres has the last word on what an index proposed."""

from collections.abc import Sequence

from leafscar.corpus.scope import Scope
from leafscar.ledger.passages import PassageRow, chunk_keys
from leafscar.ledger.postgres.database import int_array
from leafscar.ledger.store import Ledger
from leafscar.v1.common_pb2 import Chunk

_PERMITTED = """
    SELECT n, version, chunk, key_id, mac, salt, body FROM (
        SELECT n, version, chunk, row_number() OVER (ORDER BY n) AS place
        FROM unnest((SELECT %(versions)s::int[]), (SELECT %(chunks)s::int[]))
             WITH ORDINALITY AS wanted (version, chunk, n)
        WHERE (SELECT chunk < d.first_chunk + d.chunks AND {visible}
               FROM versions d WHERE d.version = wanted.version)
    ) allowed LEFT JOIN LATERAL (
        SELECT key_id, mac, salt, body FROM passages p
        WHERE place <= %(read)s AND (p.version, p.chunk) = (allowed.version, allowed.chunk) LIMIT 1
    ) p ON true
    WHERE body IS NOT NULL OR place > %(read)s ORDER BY n"""


async def permitted(
    ledger: Ledger, scope: Scope, chunk_ids: Sequence[str], *, read: int | None = None
) -> list[Chunk]:
    """Those of the chunks that are in scope, in the same order. Past the first `read`, each is only an id."""
    versions, chunks = map(int_array, chunk_keys(chunk_ids))
    read = len(chunk_ids) if read is None else read
    found = await scope.rows(ledger.database, _PERMITTED, versions=versions, chunks=chunks, read=read)
    return [
        PassageRow(*row).open(ledger.keys) if row[-1] else Chunk(id=chunk_ids[n - 1]) for n, *row in found
    ]
