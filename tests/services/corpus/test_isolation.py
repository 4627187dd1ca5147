"""No corpus can harm another, and no input can harm its own."""

import asyncio
from contextlib import asynccontextmanager

import psycopg
import pytest
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.common_pb2 import FAILURE_MISCONFIGURED
from tests.services.governance.test_erasure import ERASE, PHRASE
from tests.support.site import FIRM, documents_of, eventually

PAGES = {
    "text": "".join(f"Page {n:03} of it.\n" for n in range(500)),
    "sections": [{"start": 16 * n, "page": n + 1} for n in range(500)],
}
TOO_MANY = {"type": "too_many_nested_clauses", "reason": "Query contains too many nested clauses"}


@asynccontextmanager
async def holding(site, *names):
    async with await psycopg.AsyncConnection.connect(site.url) as connection:
        for name in names:
            await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (name,))
        yield


def indexed(site, corpus, phrase=PHRASE):
    with OpenSearch(site.opensearch_url) as opensearch:
        query = {"query": {"match": {"text.plain": phrase}}}
        return opensearch.count(index=site.index_of(corpus), body=query)["count"]


async def test_all_that_waits_for_one_corpus_leaves_the_pool_and_the_workers_to_the_others(site):
    async with site.serve(database_connections=4, max_runs=4) as replica:
        await replica.ingest(FIRM)
        await replica.ingest(FIRM, corpus="other")
        [(firm,)] = site.sql("SELECT id FROM corpora WHERE name = 'firm'")
        async with holding(site, f"erasure {firm}", firm, f"{firm}/retention"):  # As an erasure does.
            waiting = asyncio.gather(
                *(replica.search() for _ in range(20)),
                *(replica.ingest({f"new {n}": "Rain."}) for n in range(8)),
                *(replica.SetRetention(corpus="firm", days=0, reason="None.") for _ in range(8)),
                *(
                    replica.DeleteDocuments(corpus="firm", document_ids=[id_])
                    for id_ in ("canteen", "parking")
                ),
            )
            await asyncio.sleep(1)
            async with asyncio.timeout(30):
                assert (await replica.search(corpus="other")).results
                assert (await replica.ingest({"more": "Snow."}, corpus="other")).corpus_version
                assert (await replica.EraseDocument(**ERASE | {"corpus": "other"})).erasure.id
            assert not waiting.done()
        assert all(run.results for run in (await waiting)[:20])
        assert await replica.problems() == []


async def test_one_corpus_s_slow_queries_leave_half_of_the_pool(site):
    async with site.serve(database_connections=4) as replica:
        await replica.ingest(FIRM)
        await replica.ingest(FIRM, corpus="other")
        [(firm,)] = site.sql("SELECT substr(id, 9) FROM corpora WHERE name = 'firm'")
        async with await psycopg.AsyncConnection.connect(site.url) as connection:
            await connection.execute(f'LOCK vectors."{firm}"')
            waiting = asyncio.gather(*(replica.search() for _ in range(12)))
            await asyncio.sleep(1)
            assert (await asyncio.wait_for(replica.search(corpus="other"), 30)).results
        assert all(run.results for run in await waiting)


async def test_500_pages_with_55_kb_of_metadata_are_indexed_in_small_requests(to_opensearch, replica):
    sizes = []
    to_opensearch.intercept["_bulk"] = lambda body: sizes.append(len(body))
    metadata = {"parties": [f"{n:04} {'x' * 100}" for n in range(500)]}
    [outcome] = (await replica.ingest({"heavy": PAGES | {"metadata": metadata}})).outcomes
    assert outcome.ingested == facts.INGESTED_ADDED
    assert sum(sizes) > 25_000_000 > 5_000_000 > max(sizes)
    wanted = {
        "field": "parties",
        "operator": "OPERATOR_EQUALS",
        "values": [{"string_value": metadata["parties"][7]}],
    }
    found = await replica.tool("search_corpus", query="499", filters=[wanted])
    assert found.result.lexical_ranks[list(found.result.candidates).index("7_499")] == 1


async def test_a_document_that_would_swamp_the_index_is_refused_before_the_commit(site, replica):
    heavy = PAGES | {"metadata": {"a long name " * 15: list(range(4000))}}
    outcomes = (await replica.ingest({"heavy": heavy, "light": "A dirigible."})).outcomes
    assert [outcome.ingested for outcome in outcomes] == [facts.INGESTED_INVALID, facts.INGESTED_ADDED]
    assert "go with each of its chunks" in outcomes[0].cause
    bearable = PAGES | {"metadata": {"a long name " * 15: list(range(1500))}}
    with pytest.raises(errors.InvalidArgument, match="Send several"):
        await replica.ingest(dict.fromkeys("abcd", bearable))
    assert documents_of(await replica.search("dirigible"))[0] == "light"


async def test_each_corpus_catches_up_alone(site, replica):
    corpora = ["firm", "b", "c", "d"]
    for corpus in corpora:
        await replica.ingest(FIRM, corpus=corpus)
        site.block_writes(corpus)
        with pytest.raises(errors.Unavailable, match="gone from Postgres"):
            await replica.EraseDocument(**ERASE | {"corpus": corpus})
    for corpus in corpora[1:]:
        site.block_writes(corpus, False)
    await eventually(lambda: [indexed(site, corpus) for corpus in corpora] == [1, 0, 0, 0])


async def test_a_rebuild_mends_the_other_corpora_when_one_cannot_be(site, embedder):
    async with site.serve(embedder=embedder.named("lost-model")) as replica:
        await replica.ingest(FIRM)
        await replica.ingest(FIRM, corpus="other")
    [(firm,)] = site.sql("SELECT substr(id, 9) FROM corpora WHERE name = 'firm'")
    site.sql(f'DELETE FROM vectors."{firm}"')
    before = site.index_of("other")
    async with site.serve() as replica:
        with pytest.raises(errors.FailedPrecondition, match="but the indexes of firm"):
            await replica.Rebuild()
    assert (site.index_of("other") != before, indexed(site, "other")) == (True, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"error": {"type": "parsing_exception"}}),
        (500, {"error": {"type": "search_phase_execution_exception", "root_cause": [TOO_MANY]}}),
    ],
)
async def test_what_opensearch_will_always_refuse_is_asked_once(to_opensearch, replica, refusal):
    to_opensearch.intercept["_search"] = lambda _: refusal
    with pytest.raises(errors.RunFailed, match="OpenSearch answered") as failed:
        await replica.search()
    assert len(await replica.events(failed.value.run, "tool_call_started")) == 1
    assert (await replica.GetRun(run=failed.value.run)).run.failure == FAILURE_MISCONFIGURED
    assert (await replica.search(allow_degraded=True)).degradations


async def test_an_embedder_whose_vectors_have_changed_size_is_named(site, replica):
    site.sql("UPDATE corpora SET dimensions = 768")
    with pytest.raises(errors.FailedPrecondition, match="768 dimensions"):
        await replica.ingest({"new": "Rain."})
    with pytest.raises(errors.RunFailed, match="768 dimensions"):
        await replica.search()
