"""The commit that a caller waits for: a run may end before it, or wait with it for an erasure."""

import asyncio
from contextlib import suppress

import psycopg
import pytest

from leafscar import errors
from leafscar.ledger.postgres import erasure_lock
from leafscar.v1.common_pb2 import CUT_SHORT_TOKENS, FAILURE_ACCESS_LOST
from tests.support.site import FIRM, Pause, Script, eventually

STATES = "SELECT state, run IS NOT NULL FROM runs LEFT JOIN leases ON run = name"


@pytest.mark.parametrize("policy", ["single-pass", "builtin"])
async def test_a_run_with_no_room_for_its_first_prompt_ends_in_the_tables_too(site, replica, policy):
    run = await replica.search("租" * 14_000, policy, budget={"window": 1200})
    assert (run.cut_short, run.turns) == (CUT_SHORT_TOKENS, 0)
    assert site.sql(STATES) == [("completed", False)]
    assert await replica.problems() == []


async def test_a_run_that_its_caller_has_closed_frees_its_place(site):
    async with site.serve(max_runs_per_caller=1) as replica:
        await replica.ingest(FIRM)
        for _ in range(2):
            await replica.CloseRun(run=(await replica.OpenRun(corpus="firm", query="lease")).run.name)
        assert site.sql(STATES) == [("completed", False)] * 2


async def test_so_does_one_whose_call_finds_that_a_document_was_lost(site, replica):
    caller = await replica.user("ana", "search")
    run = (await caller.OpenRun(corpus="firm", query="lease")).run.name
    await caller.tool("search_corpus", run, query="vessel lease")
    await replica.ingest({"cap": {"text": FIRM["cap"], "readers": ["legal"]}})
    with suppress(errors.PermissionDenied, errors.RunFailed):
        await caller.tool("search_corpus", run, query="canteen")
    assert [failed.failure for failed in await replica.events(run, "run_failed")] == [FAILURE_ACCESS_LOST]
    assert site.sql(STATES) == [("failed", False)]


async def test_searches_that_arrive_during_an_erasure_keep_to_the_limit_of_runs(site):
    pause = Pause("Never sent.")
    async with site.serve(script=Script(pause), max_runs=2) as replica:
        await replica.ingest(FIRM)
        [(firm,)] = site.sql("SELECT id FROM corpora")
        searches = []
        with psycopg.connect(site.url, autocommit=True) as eraser:
            eraser.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", (erasure_lock(firm),))
            for _ in range(5):
                searches.append(asyncio.create_task(replica.search(policy="script")))
                await asyncio.sleep(0.1)
        await eventually(lambda: site.sql("SELECT count(*) FROM leases") == [(5,)])
        assert site.sql("SELECT count(token) FROM leases") == [(2,)]
        for search in searches:
            search.cancel()
        await asyncio.gather(*searches, return_exceptions=True)
