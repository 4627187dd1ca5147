"""Finds the documents that a query names."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from cachetools import TTLCache

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.index.register import Register
from leafscar.corpus.scope import Scope
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database, int_array
from leafscar.search.retrieval.names import WEIGHED, Match, Question, choose, likeliest

_VISIBLE = """SELECT today.version, d.version FROM versions today JOIN versions d USING (document_key)
              WHERE today.version = ANY (%(named)s::int[]) AND {visible}"""
_TITLED = """SELECT DISTINCT word FROM versions d, unnest(%(words)s::text[]) word WHERE {visible}
             AND strpos(' ' || title_words || ' ' || id_words || ' ', ' ' || word || ' ') > 0"""

Reading = tuple[Sequence[Match], Focus | None]
"""A query's matches, and its focus for a caller who may read them all."""


class Focuser:
    def __init__(self, database: Database, register: Register) -> None:
        self._database, self._register = database, register
        self._guessed: TTLCache[tuple[object, ...], asyncio.Task[Reading]] = TTLCache(8, 1)

    async def reach(self, scope: Scope) -> None:
        for corpus, at in scope.snapshots:
            await self._register.reach(corpus.id, at)

    def has_long(self, corpora: Iterable[Corpus]) -> bool:
        return any(self._register.state(corpus.id).cards for corpus in corpora)

    async def focus(self, scope: Scope, query: str) -> Focus | None:
        """A document that the caller may not read, or that a filter leaves out, is not among the choices."""
        await self.reach(scope)
        ats = {corpus.id: at for corpus, at in scope.snapshots}
        guessed = self._guessed.pop((query, *ats.items()), None)
        matches, choice = await (guessed or self._read(ats, query))
        if not matches:
            return None
        visible = await self.counterparts(scope, (each.version for each in matches))
        readable = [each for each in matches if each.version in visible]
        return choice if len(readable) == len(matches) else choose(query, readable)

    async def counterparts(self, scope: Scope, versions: Iterable[int]) -> dict[int, int]:
        """For each version, the one of the same document that is in scope, if any is."""
        return dict(await scope.rows(self._database, _VISIBLE, named=int_array(versions)))

    async def titled(self, scope: Scope, words: Sequence[str]) -> list[str]:
        """Those of the words that are in the title or the id of any document, short or long."""
        return [word for (word,) in await scope.rows(self._database, _TITLED, words=words)] if words else []

    def guess(self, corpus: Corpus, query: str) -> asyncio.Task[Reading]:
        """Begins what `focus` will need. Its result ignores readers, so use it only to prefetch."""
        ats = {corpus.id: self._register.state(corpus.id).version}
        task = self._guessed[query, *ats.items()] = asyncio.create_task(self._read(ats, query))
        return task

    async def _read(self, ats: Mapping[str, int], query: str) -> Reading:
        """`ats` has the version of each corpus."""
        if not (documents := sum(self._register.state(corpus).cards for corpus in ats)):
            return [], None
        question = Question(query)
        holders = await self._register.holders(ats, question.hashes)
        keys = question.keys(holders, documents)
        if not (versions := likeliest(keys, holders)):
            return [], None
        matches = question.matches(keys, await self._register.cards(versions, WEIGHED, question.hashes))
        return matches, choose(query, matches) if matches else None
