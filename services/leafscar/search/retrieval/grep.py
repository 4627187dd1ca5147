"""Regular expressions: a trigram index narrows by the literals that a match needs, and RE2 decides."""

import asyncio
import re
import time
from collections.abc import Container, Sequence

from leafscar.corpus.scope import Scope
from leafscar.harness.tools import GREP_HITS, Candidate, Found
from leafscar.harness.view import passage_text
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Database
from leafscar.operations.turns import in_thread
from leafscar.search.retrieval.passages import permitted
from leafscar.search.retrieval.patterns import Pattern
from leafscar.v1.common_pb2 import DEGRADATION_GREP_CUT_SHORT, Chunk

_PAGE = 200
_WANTED = 2 * GREP_HITS  # Headroom for what an earlier call of the turn prunes.
_POSSIBLE = """
    SELECT array_agg(version || '_' || chunk ORDER BY version, chunk)
    FROM versions d JOIN chunks USING (version) WHERE {visible}"""


async def grep(
    ledger: Ledger, scope: Scope, pattern: Pattern, excluded: Container[str], seconds: float
) -> Found:
    matches, until = list[Candidate](), time.monotonic() + seconds
    try:
        async with asyncio.timeout(seconds):
            possible = [
                id_ for id_ in await _possible(ledger.database, scope, pattern) if id_ not in excluded
            ]
            for start in range(0, len(possible), _PAGE):
                chunks = await permitted(ledger, scope, possible[start : start + _PAGE])
                matches += await in_thread(_matching, pattern, chunks, until)
                if time.monotonic() > until:
                    raise TimeoutError
                if len(matches) >= _WANTED:
                    break
    except TimeoutError:
        return Found(matches, degradations=[DEGRADATION_GREP_CUT_SHORT] if len(matches) < GREP_HITS else [])
    return Found(matches[:_WANTED])


async def _possible(database: Database, scope: Scope, pattern: Pattern) -> list[str]:
    likes = {
        f"like{n}": ["%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + "%" for text in alternatives]
        for n, alternatives in enumerate(pattern.required)
    }
    clauses = "".join(f" AND folded LIKE ANY (%({name})s::text[])" for name in likes)
    query, parameters = scope.statement(_POSSIBLE + clauses, **likes)
    async with database.share(scope.corpus.id), database.connection() as connection:
        # Planned afresh, because the right plan depends on the literals.
        [(chunk_ids,)] = await (await connection.execute(query, parameters, prepare=False)).fetchall()
    return chunk_ids or []


def _matching(pattern: Pattern, chunks: Sequence[Chunk], until: float) -> list[Candidate]:
    """A thread cannot be cancelled, so it keeps to the deadline itself."""
    matches = []
    for chunk in chunks:
        if time.monotonic() > until:
            break
        if pattern.search(passage_text(chunk.passage)):
            matches.append(Candidate(chunk))
    return matches
