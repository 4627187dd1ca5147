"""One request id, one run. One call id, one result."""

import asyncio

import pytest

from leafscar import errors
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from tests.support.site import FIRM, documents_of

SEARCH = {"tool": "search_corpus", "arguments": {"query": "vessel lease"}}


async def open_run(replica, **fields):
    return (await replica.OpenRun(corpus="firm", query="What is the cap?", **fields)).run.name


async def test_twin_requests_on_two_replicas_share_one_run(site, replica):
    async with site.serve() as other:
        runs = await asyncio.gather(*(where.search(request_id="r") for where in (replica, other) * 3))
    assert all(run == runs[0] for run in runs)
    assert len(site.sql("SELECT name FROM runs")) == 1


async def test_a_request_id_is_its_callers_own_and_refuses_another_payload(replica):
    first = await replica.search(request_id="r")
    with pytest.raises(errors.IdReused):
        await replica.search("something else", request_id="r")
    other = await replica.user("other", "search")
    assert (await other.search("something else", request_id="r")).name != first.name


async def test_any_other_command_can_be_sent_again(replica):
    hold = {"corpus": "firm", "reason": "Litigation.", "request_id": "h"}
    first, second = await asyncio.gather(replica.PlaceHold(**hold), replica.PlaceHold(**hold))
    assert first == second
    for _ in range(2):
        await replica.DeleteDocuments(corpus="firm", document_ids=["cap"], request_id="d")
    with pytest.raises(errors.IdReused):
        await replica.DeleteDocuments(corpus="firm", document_ids=["fleet"], request_id="h")


async def test_an_outside_agent_has_the_same_tools_tombstones_and_record(replica):
    run = await open_run(replica)
    found = await replica.ExecuteTool(run=run, call_id="1", **SEARCH)
    assert documents_of(found)[0] == "cap"
    assert "# DOCUMENT ID: 4_0" in found.text
    assert (await replica.ExecuteTool(run=run, call_id="2", **SEARCH)).text == "No results found"
    await replica.tool("prune_chunks", run, chunk_ids=["4_0"])
    assert documents_of(await replica.tool("grep_corpus", run, pattern="TL-204")) == []
    assert documents_of(await replica.tool("read_document", run, doc_id=2)) == ["fleet"]
    assert (await replica.tool("grep_corpus", run, pattern="(")).result.outcome == facts.OUTCOME_INVALID

    closed = (await replica.CloseRun(run=run, answer=[{"id": "2_0", "justification": "The fleet."}])).run
    assert (closed.policy, documents_of(closed), closed.chunks_pruned) == ("external", ["fleet"], 1)
    assert (
        await replica.CloseRun(run=run, answer=[{"id": "2_0", "justification": "The fleet."}])
    ).run == closed
    assert (await replica.ExecuteTool(run=run, call_id="1", **SEARCH)).text == found.text
    with pytest.raises(errors.FailedPrecondition, match="has ended"):
        await replica.ExecuteTool(run=run, call_id="late", **SEARCH)
    assert await replica.problems() == []


async def test_a_repeated_call_id_gets_the_recorded_result_and_runs_once(site, replica):
    run = await open_run(replica)
    async with site.serve() as other:
        replies = await asyncio.gather(
            *(where.ExecuteTool(run=run, call_id="same", **SEARCH) for where in (replica, other) * 2)
        )
    assert sorted(reply.repeated for reply in replies) == [False, True, True, True]
    assert all(reply.result == replies[0].result for reply in replies)
    assert len(await replica.events(run, "tool_call_started")) == 1
    with pytest.raises(errors.IdReused):
        await replica.ExecuteTool(run=run, call_id="same", tool="search_corpus", arguments={"query": "other"})


async def test_parallel_calls_of_an_outside_agent_show_no_chunk_twice(shared_replica):
    run = await open_run(shared_replica)
    replies = await asyncio.gather(
        *(shared_replica.ExecuteTool(run=run, call_id=str(n), **SEARCH) for n in range(4))
    )
    assert sorted(document for reply in replies for document in documents_of(reply)) == sorted(FIRM)


async def test_a_run_that_its_caller_abandons_ends_when_its_time_is_up(shared_replica):
    run = await open_run(shared_replica, budget={"max_seconds": 1})
    assert (await shared_replica.finished(run)).cut_short == common.CUT_SHORT_TIME


async def test_only_an_open_run_takes_calls(shared_replica):
    with pytest.raises(errors.FailedPrecondition, match="OpenRun"):
        await shared_replica.ExecuteTool(run=(await shared_replica.search()).name, call_id="1", **SEARCH)
    with pytest.raises(errors.InvalidArgument, match="The tools are search_corpus"):
        await shared_replica.ExecuteTool(run=await open_run(shared_replica), call_id="1", tool="browse")
