"""Keeps each corpus's register of names in step with Postgres, and asks it what a query names."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from psycopg.rows import TupleRow

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.scope import Scope
from leafscar.corpus.text.clauses import LONG_CHUNKS
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres.database import Database, int_array
from leafscar.record.format import Salted
from leafscar.search.retrieval.names import Card, Register, choose
from leafscar.v1.common_pb2 import Passage

MOST_CARDS = 50_000
"""Of one corpus. Past that, the oldest documents are found as if no question named them."""

_PAGE = 250
_SMALL_CHUNKS = "chunk_tokens BETWEEN 1 AND 400"
_IS_LONG = f"valid_to IS NULL AND chunks >= CASE WHEN {_SMALL_CHUNKS} THEN {LONG_CHUNKS} ELSE 2 END"
_CHANGED = f"""
    SELECT version, CASE WHEN {_IS_LONG} THEN ARRAY(
        SELECT body FROM passages p WHERE p.version = d.version AND chunk >= first_chunk ORDER BY chunk
        LIMIT CASE WHEN {_SMALL_CHUNKS} THEN 5 ELSE 2 END) END
    FROM versions d WHERE corpus = %(corpus)s AND changed > %(reached)s AND version < %(before)s
    AND (%(reached)s > 0 OR {_IS_LONG}) ORDER BY version DESC LIMIT {_PAGE}"""
_VISIBLE = """SELECT today.version, d.version FROM versions today JOIN versions d USING (document_key)
              WHERE today.version = ANY (%(named)s::int[]) AND {visible}"""


class Focuser:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registers: defaultdict[str, Register] = defaultdict(Register)
        self._reached: dict[str, int] = {}
        self._updates: dict[str, asyncio.Task[None]] = {}

    async def reach(self, scope: Scope) -> None:
        corpus = scope.corpus.id
        while self._reached.get(corpus, 0) < scope.at:
            if corpus not in self._updates or self._updates[corpus].done():
                self._updates[corpus] = asyncio.create_task(self._update(corpus, scope.at))
            await asyncio.shield(self._updates[corpus])  # Others wait for the same.

    def has_long(self, corpus: Corpus) -> bool:
        return len(self._registers[corpus.id]) > 0

    async def focus(self, scope: Scope, query: str) -> Focus | None:
        """A document that the caller may not read, or that a filter leaves out, is not among the choices."""
        await self.reach(scope)
        matches, choice = self._registers[scope.corpus.id].read(query)
        if not matches:
            return None
        # The register knows today's versions, and a search of the past needs those of its time.
        named = int_array(each.version for each in matches)
        visible: dict[int, int] = dict(await scope.rows(self._database, _VISIBLE, named=named))
        if all(visible.get(each.version) == each.version for each in matches):
            return choice
        return choose(
            query, [replace(m, version=visible[m.version]) for m in matches if m.version in visible]
        )

    def guess(self, corpus: Corpus, query: str) -> Focus | None:
        """The same from memory alone. It may be out of date and minds no reader, so it is only for getting ready."""
        return self._registers[corpus.id].read(query)[1]

    async def _update(self, corpus: str, version: int) -> None:
        register, reached = self._registers[corpus], self._reached.get(corpus, 0)
        at = {"corpus": corpus, "reached": reached, "before": 2**31 - 1}
        while page := await self._database.rows(_CHANGED, at):
            register.update(await asyncio.to_thread(_cards, page))
            if len(page) < _PAGE or (not reached and len(register) >= MOST_CARDS):
                break
            at["before"] = page[-1][0]
        register.keep_newest(MOST_CARDS)
        self._reached[corpus] = version


def _cards(page: Sequence[TupleRow]) -> dict[int, Card | None]:
    return {version: _card(bodies) if bodies else None for version, bodies in page}


def _card(bodies: Sequence[bytes]) -> Card:
    passages = [Salted(b"", body).read(Passage) for body in bodies]
    return Card.of(passages[0].document, passages[0].title, "\n".join(passage.text for passage in passages))
