"""A listing folds no run, and yet shows each as the fold would."""

import asyncio

import psycopg
import pytest

from leafscar import errors
from leafscar.audit import listing
from leafscar.ledger import Ledger, Sealer
from leafscar.v1 import common_pb2 as common
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.model_server import ModelServer
from tests.support.site import FIRM, Pause, Script

TURNS = (
    calls(grep("Zyxwvut|canteen")),
    calls(grep("canteen|Parking"), search("vessel lease")),
    calls(prune("3_0", "3", "5_0")),
    calls(prune("3_0", "4_0")),
    answer("2_0"),
)


async def fork(replica, run, **fields):
    return (await replica.ForkRun(run=run.name, **fields))[-1].run


async def test_each_kind_of_run_is_listed_as_it_is_described(site):
    async with ModelServer(TURNS) as model, site.serve(model_url=model.url) as replica:
        await replica.ingest(FIRM)
        ada = await replica.user("ada", "search")
        parent = await ada.search(policy="context-1")
        child = await fork(ada, parent, turn=4, restore=["3_0"])
        for turn in (1, 3, 5):
            await fork(ada, child, turn=turn)
        await ada.search(policy="context-1", rollouts=2, rescue=True)
        await ada.search(policy="context-1", budget={"max_turns": 2})
        await ada.search(policy="builtin", rollouts=2)
        model.faults = [503, 401]
        with pytest.raises(errors.RunFailed):
            await ada.search(policy="context-1")
        running, cancelled = [(await ada.OpenRun(corpus="firm", query="q")).run.name for _ in range(2)]
        await ada.tool("grep_corpus", running, pattern="canteen")
        await ada.CancelRun(run=cancelled)

        listed = await replica.listed()
        assert listed == await replica.described()
        assert {run.state for run in listed} == set(common.RunState.values()) - {0}
        assert child.usage.cached_tokens and child.chunks_pruned

        await replica.EraseRun(run=(await ada.search("canteen")).name, reason="Asked.")
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
        listed = await replica.listed()
        assert listed == await replica.described()
        assert {(run.erased, bool(run.query)) for run in listed} == {
            (False, True),
            (True, True),
            (True, False),
        }

        assert await replica.problems() == []
        await replica.Rebuild()
        assert await replica.listed() == listed


async def test_a_run_that_an_erasure_reached_but_took_nothing_from_is_not_listed_as_erased(site):
    pause = Pause(answer("6_0"))
    async with site.serve(script=Script(calls(grep("Zyxwvut")), pause)) as replica:
        await replica.ingest(FIRM)
        searching = asyncio.create_task(replica.search(policy="script", rollouts=2))
        rollout, _ = await pause.run(), await pause.run()
        await replica.CancelRun(run=(await replica.GetRun(run=rollout)).run.parent)
        with pytest.raises(errors.RunCancelled):
            await searching
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
        listed = await replica.listed()
        assert listed == await replica.described()
        assert sorted(run.erased for run in listed) == [False, True, True]


async def test_a_run_that_moves_on_during_a_listing_is_shown_as_it_was(replica, monkeypatch):
    run = (await replica.OpenRun(corpus="firm", query="q")).run.name
    before, counts_of = await replica.described(), listing.counts_of

    async def after_another_turn(*arguments):
        await replica.tool("grep_corpus", run, pattern="canteen")
        await replica.ProveConsistency()
        return await counts_of(*arguments)

    monkeypatch.setattr(listing, "counts_of", after_another_turn)
    assert await replica.listed() == before


@pytest.mark.parametrize("size", [1, 12])
async def test_a_page_takes_two_queries_whatever_its_size(replica, monkeypatch, size):
    for _ in range(6):
        await fork(replica, await replica.search(), turn=2)
    await replica.ProveConsistency()
    ours, sent = asyncio.current_task(), []

    def counting(send):
        def counted(cursor, query, *arguments, **options):
            sent.extend([query] if asyncio.current_task() is ours else [])
            return send(cursor, query, *arguments, **options)

        return counted

    for method in ("execute", "stream"):
        monkeypatch.setattr(psycopg.AsyncCursor, method, counting(getattr(psycopg.AsyncCursor, method)))
    ledger, sealer = replica.service.parts[Ledger], replica.service.parts[Sealer]
    assert (len(await listing.page(ledger, sealer, [], "", size)), len(sent)) == (size, 3)
