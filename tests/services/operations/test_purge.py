"""A purge copies tables while they are in use. The local stack's tests look at every file afterwards."""

import asyncio

import psycopg

from leafscar.ledger.postgres import Database, rewriting
from tests.support.site import FIRM, eventually

SCHEMA = """
    SELECT indexdef FROM pg_indexes WHERE schemaname IN ('public', 'vectors')
    AND indexname NOT LIKE '%_hnsw' UNION ALL
    SELECT pg_get_triggerdef(oid) FROM pg_trigger UNION ALL
    SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace UNION ALL
    SELECT relname || a::text FROM pg_class, unnest(relacl) a UNION ALL
    SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND prokind = 'f' UNION ALL
    SELECT definition FROM pg_views WHERE schemaname = 'audit' UNION ALL
    SELECT tablename FROM pg_tables WHERE schemaname IN ('public', 'purge') ORDER BY 1"""


async def test_searches_and_ingests_go_on_during_a_purge_and_the_schema_stays_as_it_was(site):
    async with site.serve(purge_seconds=0) as replica:
        await replica.ingest(FIRM)
        await replica.acting_for("gone").search("Zyxwvut")
        before, index = site.sql(SCHEMA), site.index_of("firm")
        await replica.EraseFound(user="gone", reason="A request.")
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="A request.", whole_runs=True)
        runs = 0
        while site.sql("SELECT count(*) FROM purged") != [(2,)]:
            await replica.ingest({"memo": f"Memo {(runs := runs + 1)} on the vessel lease."})
            assert (await replica.acting_for(f"user {runs}").search()).results
        assert runs > 1 and site.index_of("firm") != index
        assert site.sql(SCHEMA) == before
        assert all(each.HasField("purge_time") for each in (await replica.ListErasures()).erasures)
        assert (len((await replica.ListRuns(page_size=1000)).runs), await replica.problems()) == (
            runs + 1,
            [],
        )
        assert site.sql("SELECT count(*) FROM audit.runs") == [(runs + 1,)]


async def test_a_snapshot_sees_the_same_rows_across_a_swap_and_an_interrupted_purge_is_cleared(site, replica):
    await replica.search()
    site.sql("SELECT purge.step('contents', 'start'), purge.step('contents', 'fill')")
    async with Database(site.url_as("leafscar_erase"), 2).session() as erasing:
        with psycopg.connect(site.url_as("leafscar_serve")) as older:
            older.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            older.execute("SELECT 1")
            expected = site.sql("SELECT count(*) FROM runs")
            work = asyncio.create_task(rewriting.rewrite(erasing, "runs"))
            await eventually(
                lambda: site.sql("SELECT FROM pg_tables WHERE (schemaname, tablename) = ('purge', 'runs')")
            )
            await replica.search()
            assert not (await asyncio.wait([work], timeout=1))[0]
            assert older.execute("SELECT count(*) FROM runs").fetchall() == expected
        await work
    assert site.sql("SELECT count(*) FROM runs") == [(2,)]
    assert not site.sql("SELECT FROM pg_tables WHERE schemaname = 'purge'")
