"""BM25, in the corpora's OpenSearch indexes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cachetools import FIFOCache

from leafscar.corpus.index import matching
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.index.layout import Json, normalized
from leafscar.corpus.index.opensearch import Hits, Indexes, IndexMissing, is_in
from leafscar.corpus.scope import Scope, Snapshot
from leafscar.corpus.text import periods
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database, text_array

_IS_MOST = """
    SELECT coalesce(sum(chunks) FILTER (WHERE {visible}) > 0.6 * sum(chunks), false)
    FROM versions d TABLESAMPLE SYSTEM ((SELECT 100.0 * 40 / greatest(pg_relation_size('versions') / 8192, 40)))
    WHERE corpus = ANY (%(corpora)s::text[])"""


@dataclass(frozen=True)
class Lexical:
    database: Database
    indexes: Indexes
    indexer: Indexer
    _most: FIFOCache[int, bool] = field(default_factory=lambda: FIFOCache(1024))

    async def scored(
        self, scope: Scope, query: str, limit: int, focus: Focus | None, meanings: Sequence[str] = ()
    ) -> dict[str, float]:
        """With a focus, searches its documents and the chunks of other documents that mention them.

        An unusual word that no hit has may be misspelt, so the search is made again with the words that are near it.
        """
        if deleted := await scope.deleted(self.database):
            scope = replace(scope, left_out=(*scope.left_out, *deleted))
        filters = _filters(scope, focus)
        spent = sum(len(each.get("bool", {}).get("should", [each])) for each in filters)
        spent += 1 + 3 * len(scope.snapshots)
        # A question about a period is most often about its figures.
        for_figures = bool(periods.spans_in(query))
        clauses = matching.matching(
            query, spent, by_name=not focus, for_figures=for_figures, meanings=meanings
        )
        unusual = matching.unusual_words(query)
        hits = await self._search(scope, [*clauses, *map(matching.noting, unusual)], filters, limit)
        if lacking := [word for word in unusual if word not in hits.matched]:
            hits = await self._search(scope, [*clauses, *map(matching.corrected, lacking)], filters, limit)
        return hits.scores

    async def _search(self, scope: Scope, clauses: list[Json], filters: list[Json], limit: int) -> Hits:
        indexes = await self._reach(scope)
        try:
            return await self._in(indexes, scope, clauses, filters, limit)
        except IndexMissing:
            for index, snapshot in indexes.items():
                if len(indexes) == 1 or await self._is_lost(index):
                    await self.indexer.start_over(snapshot.corpus, lost=index)
            return await self._in(await self._reach(scope), scope, clauses, filters, limit)

    async def _reach(self, scope: Scope) -> dict[str, Snapshot]:
        return {await self.indexer.reach(*snapshot): snapshot for snapshot in scope.snapshots}

    async def _in(
        self,
        indexes: Mapping[str, Snapshot],
        scope: Scope,
        clauses: list[Json],
        filters: list[Json],
        limit: int,
    ) -> Hits:
        each = [{"bool": {"filter": [is_in(index), *its.index_filters]}} for index, its in indexes.items()]
        valid = [{"bool": {"should": each}}] if len(each) > 1 else scope.snapshots[0].index_filters
        # Any filter within the query slows Lucene's scoring by half, unless it rules most chunks out.
        within, after = [*valid, *filters], list[Json]()
        if filters == [scope.readers_filter] and await self._is_most(scope):
            within, after = after, within
        query = {"bool": {"should": clauses, "minimum_should_match": 1, "filter": within}}
        return await self.indexes.search(
            list(indexes), query, limit, post_filter=after, per_document=scope.per_document
        )

    async def _is_most(self, scope: Scope) -> bool:
        """Whether the scope has most of its corpora's chunks, by a sample of their versions."""
        if (is_most := self._most.get(hash(scope))) is None:
            corpora = text_array(corpus.id for corpus in scope.corpora)
            [(is_most,)] = await scope.rows(self.database, _IS_MOST, corpora=corpora)
            self._most[hash(scope)] = is_most
        return is_most

    async def _is_lost(self, index: str) -> bool:
        try:
            await self.indexes.search([index], {"match_none": {}}, 0)
        except IndexMissing:
            return True
        return False


def _filters(scope: Scope, focus: Focus | None) -> list[Json]:
    filters = scope.index_filters()
    if focus:
        mentions = [{"match_phrase": {"text.plain": normalized(name[:100])}} for name in focus.names]
        named, namesakes = ({"terms": {"version": each}} for each in (focus.versions, focus.namesakes))
        filters.append(
            {"bool": {"should": [named, *mentions], "must_not": namesakes, "minimum_should_match": 1}}
        )
    return filters
