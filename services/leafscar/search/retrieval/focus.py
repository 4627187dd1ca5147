"""Keeps each corpus's index of document names in step with Postgres, and finds the documents that a query names."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextvars import Context
from dataclasses import replace

from cachetools import LRUCache

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.scope import Scope
from leafscar.corpus.text.clauses import LONG_CHUNKS
from leafscar.harness.tools import Focus
from leafscar.ledger import passages
from leafscar.ledger.passages import StoredPassage
from leafscar.ledger.postgres import Database, int_array
from leafscar.operations.turns import in_thread
from leafscar.search.retrieval.names import Card, Register, choose
from leafscar.v1.common_pb2 import Passage

MOST_CARDS = 50_000
"""The most cards of one corpus. Beyond that, the oldest documents are searched as if no question named them."""

_PAGE = 250
_SMALL_CHUNKS = "chunk_tokens BETWEEN 1 AND 400"
_IS_LONG = f"valid_to IS NULL AND chunks >= CASE WHEN {_SMALL_CHUNKS} THEN {LONG_CHUNKS} ELSE 2 END"
_CHANGED = f"""
    SELECT version, first_chunk, CASE WHEN NOT ({_IS_LONG}) THEN 0 WHEN {_SMALL_CHUNKS} THEN 5 ELSE 2 END
    FROM versions d WHERE corpus = %(corpus)s AND changed > %(reached)s AND version < %(before)s
    AND (%(reached)s > 0 OR {_IS_LONG}) ORDER BY version DESC LIMIT {_PAGE}"""
_VISIBLE = """SELECT today.version, d.version FROM versions today JOIN versions d USING (document_key)
              WHERE today.version = ANY (%(named)s::int[]) AND {visible}"""
_TITLED = """SELECT DISTINCT word FROM versions d, unnest(%(words)s::text[]) word WHERE {visible}
             AND strpos(' ' || title_words || ' ' || id_words || ' ', ' ' || word || ' ') > 0"""


class Focuser:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registers: defaultdict[str, Register] = defaultdict(Register)
        self._reached: dict[str, int] = {}
        self._updates: dict[str, asyncio.Task[None]] = {}
        self._joined = LRUCache[tuple[tuple[str, int], ...], Register](8)

    async def reach(self, scope: Scope) -> None:
        for corpus, at in ((each.corpus.id, each.at) for each in scope.snapshots):
            while self._reached.get(corpus, 0) < at:
                if corpus not in self._updates or self._updates[corpus].done():
                    self._updates[corpus] = asyncio.create_task(self._update(corpus, at), context=Context())
                await asyncio.shield(self._updates[corpus])  # Others wait for the same.

    def has_long(self, scope: Scope) -> bool:
        return any(len(self._registers[each.corpus.id]) for each in scope.snapshots)

    async def focus(self, scope: Scope, query: str) -> Focus | None:
        """A document that the caller may not read, or that a filter leaves out, is not among the choices."""
        await self.reach(scope)
        matches, choice = self._register(scope).read(query)
        if not matches:
            return None
        # The register knows today's versions, and a search of the past needs those of its time.
        visible = await self.counterparts(scope, (each.version for each in matches))
        if all(visible.get(each.version) == each.version for each in matches):
            return choice
        return choose(
            query, [replace(m, version=visible[m.version]) for m in matches if m.version in visible]
        )

    async def counterparts(self, scope: Scope, versions: Iterable[int]) -> dict[int, int]:
        """For each version, the one of the same document that is in scope, if any is."""
        return dict(await scope.rows(self._database, _VISIBLE, named=int_array(versions)))

    async def titled(self, scope: Scope, words: Sequence[str]) -> list[str]:
        """Those of the words that are in the title or the id of any document, short or long."""
        return [word for (word,) in await scope.rows(self._database, _TITLED, words=words)] if words else []

    def guess(self, corpus: Corpus, query: str) -> Focus | None:
        """`focus` from memory alone. It may be out of date and ignores readers, so use it only to prefetch."""
        return self._registers[corpus.id].read(query)[1]

    def _register(self, scope: Scope) -> Register:
        if len(scope.snapshots) == 1:
            return self._registers[scope.corpus.id]
        state = tuple((each.corpus.id, self._reached[each.corpus.id]) for each in scope.snapshots)
        if state not in self._joined:
            self._joined[state] = Register.of_all(self._registers[corpus] for corpus, _ in state)
        return self._joined[state]

    async def _update(self, corpus: str, version: int) -> None:
        register, reached = self._registers[corpus], self._reached.get(corpus, 0)
        at = {"corpus": corpus, "reached": reached, "before": 2**31 - 1}
        while page := await self._database.rows(_CHANGED, at):
            openings = {
                version: [f"{version}_{first + n}" for n in range(count)] for version, first, count in page
            }
            async with self._database.connection() as connection:
                found = await passages.named(connection, [id_ for ids in openings.values() for id_ in ids])
            register.update(await in_thread(_cards, openings, found))
            if len(page) < _PAGE or (not reached and len(register) >= MOST_CARDS):
                break
            at["before"] = page[-1][0]
        register.keep_newest(MOST_CARDS)
        self._reached[corpus] = version


def _cards(
    openings: Mapping[int, Sequence[str]], found: Mapping[str, StoredPassage]
) -> dict[int, Card | None]:
    return {
        version: _card([found[id_].peek() for id_ in ids if id_ in found])
        for version, ids in openings.items()
    }


def _card(opening: Sequence[Passage]) -> Card | None:
    if not opening:
        return None
    return Card.of(opening[0].document, opening[0].title, "\n".join(passage.text for passage in opening))
