"""A run may end before its worker has made the commit that its caller waits for."""

from contextlib import suppress

import pytest

from leafscar import errors
from leafscar.v1.common_pb2 import CUT_SHORT_TOKENS, FAILURE_ACCESS_LOST
from tests.support.site import FIRM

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
