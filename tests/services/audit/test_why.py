"""`audit why` tells apart each way in which a document can be missing."""

import asyncio
from datetime import UTC, datetime

import pytest

from leafscar import errors
from leafscar.harness.names import phrase
from leafscar.v1.audit_pb2 import Missing
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.site import FIRM, Pause, Script

UK = {"field": "region", "operator": "OPERATOR_EQUALS", "values": [{"string_value": "UK"}]}


async def why(replica, run, *documents, **fields):
    told = [await replica.ExplainMissing(run=run.name, document_id=each, **fields) for each in documents]
    assert all(each.explanation for each in told)
    return [phrase(Missing, each.reason) for each in told]


async def test_what_was_out_of_scope_is_judged_as_things_stood_then(replica):
    await replica.ingest(
        {
            "uk": {"text": "A lease.", "metadata": {"region": "UK"}},
            "eu": {"text": "A lease.", "metadata": {"region": "EU"}},
            "private": {"text": "A secret lease.", "metadata": {"region": "UK"}, "readers": ["board"]},
        }
    )
    await replica.DeleteDocuments(corpus="firm", document_ids=["fleet"])
    before = datetime.now(UTC)
    run = await replica.search(filters=[UK])
    await replica.ingest(
        {"later": "A lease.", "private": "Open.", "eu": {"text": "A", "readers": ["board"]}},
        allow_public=True,
    )
    await replica.EraseDocument(corpus="firm", document_id="cap", reason="Asked.")
    auditor = await replica.user("auditor", "audit")
    assert await why(auditor, run, "uk", "eu", "private", "later", "fleet", "cap") == [
        *("returned", "filtered out", "not permitted", "not there", "not there", "erased")
    ]
    assert await why(auditor, await replica.search(as_of=before), "eu", "later") == [
        "not permitted",
        "not there",
    ]
    with pytest.raises(errors.PermissionDenied, match="may read"):
        await why(auditor, run, "private", text="secret")
    with pytest.raises(errors.NotFound):
        await why(auditor, run, "mistyped")


async def test_what_the_run_met_got_as_far_as_its_best_passage(site):
    script = Script(calls(grep("Tern|canteen|TL-204")), calls(prune("3_0")), answer("4_0", "2_0"))
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        for rollouts in (0, 2):
            run = await replica.search(policy="script", top_k=1, rollouts=rollouts)
            assert await why(replica, run, "cap", "fleet", "purchase", "canteen", "parking") == [
                *("returned", "cut by top k", "not cited", "pruned", "ranked too low")
            ]


async def test_a_candidate_is_over_budget_or_ranked_too_low_and_a_clause_has_its_own_fate(site):
    async with site.serve(script=Script(calls(search("vessel lease")), answer())) as replica:
        await replica.CreateCorpus(name="firm", chunk_tokens=512)
        await replica.ingest(
            {f"d{n}": f"Vessel lease {n}. " + "The rent is due monthly. " * 75 for n in range(14)}
        )
        run = await replica.search(policy="script")
        [result] = await replica.events(run.name, "tool_call_finished")
        ranked = [f"d{int(chunk.partition('_')[0]) - 1}" for chunk in result.candidates]
        assert len(result.shown) < 10
        assert await why(replica, run, ranked[9], ranked[10]) == ["over budget", "ranked too low"]

        filler = "\n\n".join(f"Clause {n} concerns the weather in month {n}. " * 40 for n in range(3))
        await replica.ingest(
            {"long": f"Demurrage is payable daily.\n\n{filler}\n\nThe law of Norway governs."}, corpus="other"
        )
        run = await replica.search("demurrage", corpus="other", top_k=1)
        fates = [
            await why(replica, run, "long", text=text) for text in ("DEMURRAGE is", "law of norway", "Sweden")
        ]
        assert fates == [["returned"], ["cut by top k"], ["not there"]]


async def test_a_fork_still_has_the_versions_that_its_parent_saw(site):
    script = Script(calls(grep("Tern|TL-204")), calls(prune("1_0")), answer("4_0", "2_0"))
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        parent = await replica.search(policy="script")
        await replica.ingest({"cap": "Withdrawn."})
        await replica.DeleteDocuments(corpus="firm", document_ids=["fleet", "parking"])
        fork = (await replica.ForkRun(run=parent.name, restore=["1_0"], latest=True))[-1].run
        assert await why(replica, fork, "cap", "fleet", "parking") == ["returned", "returned", "not there"]
        assert await why(replica, fork, "cap", text="any single vessel") == ["returned"]
        assert await why(replica, fork, "cap", text="withdrawn") == ["ranked too low"]


async def test_a_run_that_ended_early_has_ranked_and_cut_nothing(site):
    pause = Pause(answer("4_0"))
    script = Script(
        calls(grep("TL-204")), lambda run: pause(run) if run.started.sampling.seed else answer("4_0")
    )
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        idle = (await replica.OpenRun(corpus="firm", query="vessel lease")).run
        await replica.CancelRun(run=idle.name)
        assert await why(replica, idle, "cap") == ["not searched"]

        searching = asyncio.create_task(replica.search(policy="script", rollouts=2, sampling={"seed": 0}))
        fusing = (
            await replica.DescribeRun(run=(await replica.DescribeRun(run=await pause.run())).run.parent)
        ).run
        await replica.finished(fusing.rollouts[0])
        assert await why(replica, fusing, "cap") == ["not cited"]
        pause.release.set()
        assert await why(replica, await searching, "cap") == ["returned"]
