"""BM25, in the corpus's OpenSearch index."""

from dataclasses import dataclass, replace

from leafscar.corpus.index import layout
from leafscar.corpus.index.indexer import Indexer
from leafscar.corpus.index.layout import Json, normalized
from leafscar.corpus.index.opensearch import Indexes, IndexMissing
from leafscar.corpus.scope import Scope
from leafscar.harness.tools import Focus
from leafscar.ledger.postgres import Database


@dataclass(frozen=True)
class Lexical:
    database: Database
    indexes: Indexes
    indexer: Indexer

    async def scored(self, scope: Scope, query: str, limit: int, focus: Focus | None) -> dict[str, float]:
        """With a focus, searches its documents and the chunks of other documents that mention them."""
        index = await self.indexer.reach(scope.corpus, scope.at)
        if deleted := await scope.deleted(self.database):
            scope = replace(scope, left_out=tuple(deleted))
        asked = _query(scope, query, focus)
        try:
            return await self.indexes.search(index, asked, limit)
        except IndexMissing:
            await self.indexer.start_over(scope.corpus, lost=index)
            return await self.indexes.search(await self.indexer.reach(scope.corpus, scope.at), asked, limit)


def _query(scope: Scope, query: str, focus: Focus | None) -> Json:
    filters = scope.index_filters()
    if focus:
        mentions = [{"match_phrase": {"text.plain": normalized(name[:100])}} for name in focus.names]
        named, namesakes = ({"terms": {"version": each}} for each in (focus.versions, focus.namesakes))
        filters.append(
            {"bool": {"should": [named, *mentions], "must_not": namesakes, "minimum_should_match": 1}}
        )
    spent = sum(len(each.get("bool", {}).get("should", [each])) for each in filters)
    matching = layout.matching(query, spent, by_name=not focus)
    return {"bool": {"should": matching, "minimum_should_match": 1, "filter": filters}}
