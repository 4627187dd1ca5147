"""Forks and rollouts are no way round readers, deletion, erasure or a cancel."""

import asyncio

import pytest

from leafscar import errors
from leafscar.v1 import common_pb2 as common
from tests.support.completions import answer, calls, grep
from tests.support.site import FIRM, Pause, Script, documents_of


async def test_a_fused_answer_is_withheld_once_a_document_that_a_rollout_saw_is(site):
    secret = {"text": "Petrel will be sold.", "readers": ["board"]}
    async with site.serve(script=Script(calls(grep("Petrel|canteen")), answer("3_0"))) as replica:
        await replica.ingest(FIRM | {"secret": secret})
        insider = await replica.user("in", "search", groups=["board"])
        run = await insider.search(policy="script", rollouts=2)
        assert documents_of(run) == ["canteen"]
        await replica.ingest({"secret": secret | {"readers": ["directors"]}})
        with pytest.raises(errors.PermissionDenied, match="may not read"):
            await insider.GetRun(run=run.name)


async def test_a_fork_finds_neither_a_deleted_document_nor_a_private_version(replica):
    await replica.ingest({"deal": {"text": "Petrel will be sold to Skua.", "readers": ["board"]}})
    outsider = await replica.user("out", "search")
    run = await outsider.search("Petrel lease")
    await replica.ingest({"deal": "Petrel: no comment."}, allow_public=True)
    await replica.DeleteDocuments(corpus="firm", document_ids=["cap"])
    for latest, of_the_deal in ((False, []), (True, ["Petrel: no comment."])):
        fork = (await outsider.ForkRun(run=run.name, turn=1, latest=latest))[-1].run
        assert set(documents_of(run)) - set(documents_of(fork)) == {"cap"}
        assert [r.text for r in fork.results if r.document_id == "deal"] == of_the_deal
        assert fork.deleted_left_out == (not latest)


@pytest.mark.parametrize("blow", ["erase", "cancel"])
async def test_a_fusing_run_says_why_it_lost_a_rollout(site, blow):
    pause = Pause(answer("6_0"))
    async with site.serve(script=Script(calls(grep("Zyxwvut")), pause)) as replica:
        await replica.ingest(FIRM)
        searching = asyncio.create_task(replica.search(policy="script", rollouts=2))
        rollout, _ = await pause.run(), await pause.run()
        parent = (await replica.GetRun(run=rollout)).run.parent
        if blow == "erase":
            await replica.EraseDocument(corpus="firm", document_id="chair", reason="Asked.")
        else:
            await replica.CancelRun(run=rollout)
        pause.release.set()
        with pytest.raises(errors.LeafscarError):
            await searching
        run = await replica.finished(parent)
        cause = common.FAILURE_ERASED if blow == "erase" else common.FAILURE_ROLLOUT_CANCELLED
        assert (run.failure, run.erased) == (cause, blow == "erase")
        assert await replica.problems() == []
