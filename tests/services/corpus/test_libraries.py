"""What a large corpus needs: a vector index that is built in bulk, and an index of several shards."""

import asyncio
import zlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psycopg
import pytest
from opensearchpy import OpenSearch

from leafscar.corpus import graphs
from leafscar.corpus.catalog import Catalog
from leafscar.corpus.graphs import Graphs
from leafscar.corpus.scope import Scope, Snapshot
from leafscar.operations.purge import Purger
from leafscar.search.retrieval.dense import Dense
from leafscar.search.retrieval.lexical import Lexical
from tests.support.site import FIRM, documents_of, eventually

NOTES = {f"note {n}": f"Note {n} on berth {n % 7}." for n in range(170)}
GRAPHS = "SELECT tablename FROM pg_indexes WHERE schemaname = 'vectors' AND indexname LIKE '%_hnsw'"


class Wide:
    """Eight windows for each text, so that a few texts fill a megabyte. A text's query vector is its first."""

    def __init__(self, name="wide"):
        self.name = name

    async def dimensions(self):
        return 384

    async def embed_query(self, text):
        return (await self.embed_passages([text]))[0][0]

    async def embed_passages(self, texts):
        drawn = (np.random.default_rng(zlib.crc32(text.encode())).normal(size=(8, 384)) for text in texts)
        return [(each / np.linalg.norm(each, axis=1, keepdims=True)).astype(np.float32) for each in drawn]


async def nearest(replica, text):
    result = (await replica.tool("search_corpus", query=text)).result
    first = result.candidates[list(result.dense_ranks).index(1)]
    return next(chunk.passage.text for chunk in result.shown if chunk.id == first)


async def test_a_graph_waits_for_the_end_of_a_load_and_searches_do_not(site, monkeypatch):
    monkeypatch.setattr(graphs, "LOAD_CHUNKS", 100)
    monkeypatch.setattr(graphs, "LOAD_SECONDS", 3600)
    async with site.serve(embedder=Wide(), erasure_database_url=None) as replica:
        await replica.ingest(NOTES)
        await replica.ingest(FIRM, corpus="small")
        await replica.service.parts[Graphs].when_due()
        assert (site.sql(GRAPHS), await nearest(replica, NOTES["note 9"])) == ([], NOTES["note 9"])
        monkeypatch.setattr(graphs, "LOAD_SECONDS", 0)
        await eventually(lambda: site.sql(GRAPHS))
        [(table,)] = site.sql(GRAPHS)
        await replica.ingest({"late": "A late note."})
        assert [await nearest(replica, text) for text in (NOTES["note 9"], "A late note.")] == [
            NOTES["note 9"],
            "A late note.",
        ]
        assert site.sql("SELECT name FROM corpora WHERE id = 'corpora/' || %s", table) == [("firm",)]
        assert await replica.problems() == []


async def test_ingests_and_erasures_during_the_build_reach_the_graph(site, monkeypatch):
    monkeypatch.setattr(graphs, "LOAD_CHUNKS", 100)
    async with site.serve(embedder=Wide()) as replica:
        with psycopg.connect(site.url) as older:  # It keeps the copy from taking the table's place.
            older.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            older.execute("SELECT 1")
            await replica.ingest(NOTES)
            monkeypatch.setattr(graphs, "LOAD_SECONDS", 0)
            await eventually(lambda: site.sql("SELECT FROM pg_indexes WHERE indexname LIKE '%_hnsw'"))
            await replica.EraseDocument(corpus="firm", document_id="note 0", reason="A request.")
            await replica.ingest({"late": "A late note."})
            assert (site.sql(GRAPHS), await nearest(replica, "A late note.")) == ([], "A late note.")
        await eventually(lambda: site.sql(GRAPHS))
        [(table,)] = site.sql(GRAPHS)
        counts = f'SELECT min(version), count(DISTINCT version), count(*) FROM vectors."{table}"'
        assert site.sql(counts) == [(2, 170, 8 * 170)]
        assert await nearest(replica, "A late note.") == "A late note."


async def test_a_reindex_switches_only_to_a_table_that_has_its_graph(site):
    async with site.serve() as replica:
        await replica.ingest(NOTES)
    async with site.serve(embedder=Wide()) as replica:
        await replica.ReindexCorpus(corpus="firm")
        assert site.sql(GRAPHS) == site.sql("SELECT vectors FROM corpora")


def test_the_serving_role_can_rewrite_no_table_but_one_of_vectors(site):
    with psycopg.connect(site.url_as("leafscar_serve"), autocommit=True) as serving:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            serving.execute("SELECT purge.step('contents', 'start')")
        with pytest.raises(psycopg.errors.UndefinedTable):
            serving.execute("SELECT purge.step_of_vectors('public.contents', 'start')")


async def test_several_shards_rank_as_one_does_and_an_erasure_reaches_them_all(site, replica):
    async def ranks(replica):
        found = await asyncio.gather(
            *(replica.tool("search_corpus", query=q) for q in ("vessel lease berth 3", "audit"))
        )
        return [(list(each.result.candidates), list(each.result.lexical_ranks)) for each in found]

    await replica.ingest(dict(list(NOTES.items())[:40]))
    on_one = await ranks(replica)
    async with site.serve(opensearch_shards=4) as wider:
        await wider.ReindexCorpus(corpus="firm")
        with OpenSearch(site.opensearch_url) as opensearch:
            shards = opensearch.cat.shards(index=site.index_of("firm"), format="json")
        assert [int(each["docs"]) > 0 for each in shards] == [True] * 4
        assert await ranks(wider) == await ranks(replica) == on_one
        assert (await wider.search()).indexed[0].layout == "v3.english.4-shards"
        await wider.EraseDocument(corpus="firm", document_id="cap", reason="A request.")
        assert documents_of(await wider.search("berth", per_document=True))
        with OpenSearch(site.opensearch_url) as opensearch:
            assert opensearch.count(index=site.index_of("firm"))["count"] == len(FIRM) + 39
    await replace(replica.service.parts[Purger], seconds=0).when_due()  # A replica that is set to one shard.
    await replica.Rebuild()
    assert (await replica.search()).indexed[0].layout == "v3.english.4-shards"


async def test_a_wide_scope_walks_the_graph_and_a_narrow_one_is_scanned_exactly(site):
    async with site.serve(embedder=(embedder := Wide())) as replica:
        readers = {id_: ["all", f"team {n % 17}"] for n, id_ in enumerate(NOTES)}
        await replica.ingest({id_: {"text": text, "readers": readers[id_]} for id_, text in NOTES.items()})
        corpus = await replica.service.parts[Catalog].refreshed(SimpleNamespace(id="firm"))
        await replica.service.parts[Graphs].build(corpus.vectors_name)
        site.sql("UPDATE pg_class SET reltuples = 500 WHERE relname = %s", corpus.vectors_name)
        wanted = await embedder.embed_query("anything")
        best = [max(each @ wanted) for each in await embedder.embed_passages([*NOTES.values()])]
        exact = [f"{n + 1}_0" for n in np.argsort(best)[::-1]]
        dense, snapshots = replica.service.parts[Dense], (Snapshot(corpus, corpus.version),)
        wide, narrow = (Scope(snapshots, (group,), ()) for group in ("all", "team 3"))
        assert [await dense._breadth(scope) for scope in (wide, narrow)] == [100, 0]
        assert len((await dense.nearest(wide, wanted, 10)).cosines.keys() & exact[:10]) >= 8
        found = await dense.nearest(narrow, wanted, 5, read=True)
        of_the_team = [id_ for id_ in exact if (int(id_[:-2]) - 1) % 17 == 3][:5]
        assert [*found.cosines] == [each.id for each in found.passages] == of_the_team


@pytest.mark.parametrize("per_document", [False, True])
async def test_a_user_who_may_read_most_chunks_gets_the_same_ranks_by_the_post_filter(replica, per_document):
    await replica.ingest({"note 3": "An earlier note on berth 3."})
    readers = {id_: ["staff" if n % 5 else "board"] for n, id_ in enumerate(NOTES)}
    await replica.ingest({id_: {"text": text, "readers": readers[id_]} for id_, text in NOTES.items()})
    corpus = await replica.service.parts[Catalog].refreshed(SimpleNamespace(id="firm"))
    lexical, snapshots = replica.service.parts[Lexical], (Snapshot(corpus, corpus.version),)
    most, few = (Scope(snapshots, (each,), (), per_document=per_document) for each in ("staff", "board"))
    assert [await lexical._is_most(scope) for scope in (most, few)] == [True, False]
    after, within = [
        await lexical.scored(scope, "an earlier note on berth 3", 40, None)
        for scope in (most, replace(most, left_out=(9999,)))
    ]
    assert (len(after), list(after.items())) == (40, list(within.items()))
