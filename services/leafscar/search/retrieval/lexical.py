"""BM25, in the corpus's OpenSearch index."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leafscar.corpus.index import matching
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.index.layout import Json, normalized
from leafscar.corpus.index.opensearch import Hits, Indexes, IndexMissing
from leafscar.corpus.scope import Scope
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database
from leafscar.search.retrieval import periods


@dataclass(frozen=True)
class Lexical:
    database: Database
    indexes: Indexes
    indexer: Indexer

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
        query = {"bool": {"should": clauses, "minimum_should_match": 1, "filter": filters}}
        index = await self.indexer.reach(scope.corpus, scope.at)
        try:
            return await self.indexes.search(index, query, limit, per_document=scope.per_document)
        except IndexMissing:
            await self.indexer.start_over(scope.corpus, lost=index)
            index = await self.indexer.reach(scope.corpus, scope.at)
            return await self.indexes.search(index, query, limit, per_document=scope.per_document)


def _filters(scope: Scope, focus: Focus | None) -> list[Json]:
    filters = scope.index_filters()
    if focus:
        mentions = [{"match_phrase": {"text.plain": normalized(name[:100])}} for name in focus.names]
        named, namesakes = ({"terms": {"version": each}} for each in (focus.versions, focus.namesakes))
        filters.append(
            {"bool": {"should": [named, *mentions], "must_not": namesakes, "minimum_should_match": 1}}
        )
    return filters
