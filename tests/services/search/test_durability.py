"""Runs outlive their workers and their callers, and nothing recorded is done twice."""

import asyncio
import itertools
import json
from collections import Counter
from types import SimpleNamespace

import psycopg
import pytest

from leafscar import errors
from leafscar.harness.tools import Found
from leafscar.search.retrieval.tools import Retriever
from leafscar.search.runs.workers import Workers
from leafscar.v1 import common_pb2 as common
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.model_server import HANG, ModelServer
from tests.support.postgres_relay import Cut, Statement
from tests.support.site import FIRM, Pause, Script, documents_of, eventually

TURNS = (calls(search("lease"), grep("TL-")), calls(prune("3_0"), read("1")), answer("4_0", "1_0"))
QUICK_LEASES = {"lease_seconds": 0.3}


class Crash(BaseException):
    """Passes every handler, as the death of a process would: no failure is recorded, no lease is freed."""


class CountedTools:
    reranker = ""

    def __init__(self, before=None):
        self.executions, self.real, self._before = Counter(), None, before

    def using(self, replica):
        self.real = replica.service.parts[Retriever]

    async def fetch(self, run, calls, clearance):
        self.executions.update(call.id for call in calls)
        if self._before:
            await self._before(run)
        return await self.real.fetch(run, calls, clearance) if self.real else [Found([]) for _ in calls]


async def start(replica, **fields):
    """Starts a run and hangs up."""
    async for update in replica.stream("Search", corpus="firm", query="q", policy="script", **fields):
        return update.event.stream


async def test_a_crash_before_or_after_any_commit_changes_nothing(site, to_postgres):
    script, tools = Script(*TURNS), CountedTools()
    options = {"script": script, "tools": tools, **QUICK_LEASES}
    recorded_by_then = {}

    async def crash(request_id, at):
        """Searches on a replica whose commits and leases stop at that moment. Returns how many there were."""
        moments, dead = itertools.count(), asyncio.Event()

        async def commit(statement):
            if next(moments) != at:
                await statement.run()
                if next(moments) != at:
                    return
            [fields] = json.loads(statement.parameters[0])
            recorded_by_then.update(
                {call: tools.executions[call] for call in finished_on_record(fields["run"])}
            )
            to_postgres.intercept.update(dict.fromkeys(["commit_runs", "UPDATE leases"], Statement.fail))
            dead.set()
            await statement.fail()

        to_postgres.intercept.clear()
        to_postgres.intercept["commit_runs"] = commit
        async with site.serve(database_url=to_postgres.url, **options) as doomed:
            tools.using(doomed)
            searching = asyncio.create_task(doomed.search("q", "script", request_id=request_id))
            await eventually(lambda: dead.is_set() or searching.done())
            searching.cancel()
        return next(moments)

    def finished_on_record(run):
        call = "convert_from(record, 'UTF8')::json -> 'toolCallFinished' ->> 'callId'"
        return {id_ for (id_,) in site.sql(f"SELECT {call} FROM events WHERE stream = %s", run) if id_}

    async def outcome(replica, request_id):
        tools.using(replica)
        run = await replica.search("q", "script", request_id=request_id)
        prompts = [{tuple(prompt) for prompt in script.prompts[run.name, turn]} for turn in (1, 2, 3)]
        return run.name, (documents_of(run), prompts)

    async with site.serve(**options) as replica:
        await replica.ingest(FIRM)
        _, undisturbed = await outcome(replica, "undisturbed")
    crash_points = await crash("counted", at=None)
    assert crash_points == 12  # The start, two commits for each turn with calls, and the answer.

    for crash_at in range(crash_points):
        await crash(f"crash-{crash_at}", crash_at)
        async with site.serve(**options) as replica:  # The caller sends its request again, to the next.
            name, disturbed = await outcome(replica, f"crash-{crash_at}")
            assert disturbed == undisturbed
            resumed = await replica.events(name, "run_resumed")
            assert len(resumed) == (0 < crash_at < crash_points - 1)
            assert all(each.takeover for each in resumed)
            finished = Counter(result.call_id for result in await replica.events(name, "tool_call_finished"))
            attempts = Counter(started.call_id for started in await replica.events(name, "tool_call_started"))
            assert list(finished.values()) == [1] * 4
            assert all(tools.executions[call_id] <= attempts[call_id] for call_id in finished)
    assert recorded_by_then
    assert recorded_by_then == {call_id: tools.executions[call_id] for call_id in recorded_by_then}
    async with site.serve() as replica:
        assert await replica.problems() == []


async def test_a_commit_whose_outcome_is_never_heard_is_not_made_twice(site, commits):
    commits.heard = itertools.cycle([False, True])
    async with site.serve(script=Script(*TURNS)) as replica:
        await replica.ingest(FIRM)
        run = await replica.search(policy="script")
        assert documents_of(run) == ["cap", "purchase"]
        assert await replica.events(run.name, "run_resumed") == []
        assert await replica.problems() == []


async def together(replica, pause, count):
    """Starts runs that each wait at `pause`, so that their next commits fall into groups."""
    names = [await start(replica) for _ in range(count)]
    assert {await pause.run() for _ in names} == set(names)
    return names


@pytest.fixture
def commits(site, to_postgres):
    """How many runs' commits each statement had. `heard` says of each that succeeds whether its reply arrives."""
    sent = SimpleNamespace(sizes=[], heard=itertools.repeat(True))

    async def watch(statement):
        sent.sizes.append(len(json.loads(statement.parameters[0])))
        if await statement.run() and not next(sent.heard):
            raise Cut

    to_postgres.intercept["commit_runs"] = watch
    site.usual["database_url"] = to_postgres.url
    return sent


@pytest.mark.parametrize("deaf", [False, True])
async def test_runs_that_are_ready_together_share_commits_and_none_is_made_twice(site, commits, deaf):
    pause = Pause(TURNS[0])
    async with site.serve(script=Script(pause, *TURNS[1:])) as replica:
        await replica.ingest(FIRM)
        names = await together(replica, pause, 11)
        commits.sizes, commits.heard = [], itertools.repeat(not deaf)
        pause.release.set()
        for name in names:
            assert documents_of(await replica.finished(name)) == ["cap", "purchase"]
            assert await replica.events(name, "run_resumed") == []
        assert commits.sizes[0] == 6
        assert await replica.problems() == []


async def test_a_run_that_is_refused_takes_no_other_of_its_group_with_it(site, commits):
    pause = Pause(TURNS[0])
    async with site.serve(script=Script(pause, *TURNS[1:])) as replica:
        await replica.ingest(FIRM)
        [revoked] = await together(await replica.user("leaver", "search"), pause, 1)
        others = await together(replica, pause, 2)
        await replica.RevokeRole(corpus="firm", grant={"principal": "key:leaver", "role": "ROLE_SEARCH"})
        commits.sizes = []
        pause.release.set()
        for name in others:
            assert documents_of(await replica.finished(name)) == ["cap", "purchase"]
        await eventually(lambda: replica.events(revoked, "run_failed"))
        assert await replica.events(revoked, "tool_call_finished") == []
        assert commits.sizes[0] == 3


async def test_a_tool_that_outlasts_the_lease_is_dispatched_once(site):
    tools = CountedTools(before=lambda run: asyncio.sleep(2.5))
    options = {"script": Script(calls(search("a")), answer()), "tools": tools, "lease_seconds": 1}
    async with site.serve(**options) as first, site.serve(**options):
        await first.CreateCorpus(name="firm")
        await first.search(policy="script")
    assert list(tools.executions.values()) == [1]


async def test_a_frozen_worker_that_wakes_after_a_takeover_is_refused(site, to_postgres):
    frozen = Pause(answer("1_0"))
    to_postgres.intercept["UPDATE leases"] = (
        Statement.fail
    )  # With no heartbeat, only the fence can stop the worker.
    async with site.serve(
        script=Script(TURNS[0], frozen), lease_seconds=600, database_url=to_postgres.url
    ) as first:
        await first.ingest(FIRM)
        await start(first)
        name = await frozen.run()
        site.sql("UPDATE leases SET expires = now()")
        async with site.serve(script=Script(TURNS[0], answer("2_0"))) as second:
            assert documents_of(await second.finished(name)) == ["fleet"]
        ledger = site.sql("SELECT * FROM events WHERE stream = %s ORDER BY seq", name)
        assert first.service.parts[Workers].busy == 1
        frozen.release.set()
        await eventually(lambda: not first.service.parts[Workers].busy)
    assert site.sql("SELECT * FROM events WHERE stream = %s ORDER BY seq", name) == ledger


async def test_a_run_that_kills_every_worker_fails_and_others_go_on(site):
    def poison(run):
        if run.query == "poison":
            raise Crash
        return answer()

    async with site.serve(script=Script(poison), **QUICK_LEASES) as replica:
        await replica.CreateCorpus(name="firm")
        with pytest.raises(errors.RunFailed, match="4 workers in a row") as failed:
            await replica.search("poison", "script")
        assert (await replica.GetRun(run=failed.value.run)).run.failure == common.FAILURE_TOO_MANY_TAKEOVERS
        assert (await replica.search("harmless", "script")).state == common.RUN_STATE_COMPLETED


async def test_runs_that_lost_two_workers_go_on_side_by_side_once_each_has_taken_a_step(site):
    crashes, pause = Counter(), Pause(answer())

    def crash_twice(run):
        crashes[run.name] += 1
        if crashes[run.name] <= 2:
            raise Crash
        return calls(search("lease"))

    async with site.serve(script=Script(crash_twice, pause), **QUICK_LEASES) as replica:
        await replica.CreateCorpus(name="firm")
        names = {await start(replica), await start(replica)}
        assert {await pause.run(), await pause.run()} == names


async def test_a_fault_of_ours_ends_the_run_on_record_and_leaks_no_text(site):
    def bug(run):
        raise KeyError(run.query)

    async with site.serve(script=Script(bug)) as replica:
        await replica.CreateCorpus(name="firm")
        with pytest.raises(errors.RunFailed, match=r"internal error \(KeyError\) stopped the run\.$"):
            await replica.search("secret", "script")


async def test_a_stopping_replica_hands_its_runs_over_and_a_cursor_follows_them(site):
    pause = Pause(None)
    async with site.serve(script=Script(TURNS[0], pause), lease_seconds=600) as first:
        await first.ingest(FIRM)
        name = await start(first)
        await pause.run()
    async with site.serve(script=Script(TURNS[0], answer("4_0"))) as second:
        *updates, last = await second.WatchRun(run=name, after_seq=5)
        assert [update.event.seq for update in updates] == list(range(6, 12))
        assert documents_of(last.run) == ["cap"]
        assert [resumed.takeover for resumed in await second.events(name, "run_resumed")] == [False]


async def test_a_cancel_on_another_replica_closes_the_request_to_the_model(site):
    async with (
        ModelServer([answer()], faults=[HANG]) as model,
        site.serve(model_url=model.url, model_name="context-1") as first,
        site.serve(max_runs=1) as second,
    ):
        await first.CreateCorpus(name="firm")
        searching = asyncio.create_task(first.search(policy="context-1"))
        await model.hanging.wait()
        [(name,)] = site.sql("SELECT name FROM runs")
        assert (await second.CancelRun(run=name)).state == common.RUN_STATE_CANCELLED
        await asyncio.wait_for(model.abandoned.wait(), 20)
        with pytest.raises(errors.RunCancelled):
            await searching
        assert (await second.CancelRun(run=name)).state == common.RUN_STATE_CANCELLED
        assert len(await second.events(name, "run_cancelled")) == 1


async def test_a_run_whose_model_hangs_past_its_time_returns_what_it_has(site):
    async with site.serve(script=Script(TURNS[0], Pause(None))) as replica:
        await replica.ingest(FIRM)
        run = await replica.search(policy="script", budget={"max_seconds": 2})
    assert (run.cut_short, documents_of(run)[0]) == (common.CUT_SHORT_TIME, "cap")


async def test_a_model_that_falters_is_tried_again(site):
    async with (
        ModelServer([answer()], faults=[503, HANG]) as model,
        site.serve(model_url=model.url, model_name="context-1", model_timeout_seconds=1) as replica,
    ):
        await replica.CreateCorpus(name="firm")
        run = await replica.search(policy="context-1")
        assert [failed.transient for failed in await replica.events(run.name, "model_attempt_failed")] == [
            True,
            True,
        ]


async def test_a_silent_opensearch_fails_the_run_on_record_with_each_attempt(site):
    async with site.serve() as replica:
        await replica.ingest(FIRM)
    held = []
    async with await asyncio.start_server(lambda *streams: held.append(streams), "127.0.0.1", 0) as silent:
        url = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        async with site.serve(opensearch_url=url, opensearch_timeout_seconds=0.2, tool_attempts=2) as replica:
            with pytest.raises(errors.RunFailed, match="OpenSearch did not answer in time") as failed:
                await replica.search()
            assert [call.attempt for call in await replica.events(failed.value.run, "tool_call_started")] == [
                1,
                2,
            ]
        for _, writer in held:
            writer.close()


async def test_a_run_goes_on_when_postgres_drops_every_connection(site):
    pause = Pause(TURNS[1])
    async with site.serve(script=Script(TURNS[0], pause, TURNS[2])) as replica:
        await replica.ingest(FIRM)
        name = await start(replica)
        await pause.run()
        site.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()",
            site.name,
        )
        pause.release.set()
        await eventually(lambda: site.sql("SELECT state FROM runs") == [("completed",)])
        assert documents_of(await replica.finished(name)) == ["cap", "purchase"]


async def test_nothing_reaches_the_policy_or_the_caller_before_its_event_is_committed(site):
    script = Script(*TURNS)
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        with psycopg.connect(site.url) as blocker:
            blocker.execute("LOCK events IN SHARE MODE")
            starting = asyncio.create_task(start(replica))
            await eventually(lambda: site.sql("SELECT pid FROM pg_locks WHERE NOT granted"))
            assert (script.prompts, starting.done()) == ({}, False)
        assert (await replica.finished(await starting)).results


async def test_a_full_replica_queues_and_a_full_queue_refuses(site):
    pause = Pause(answer())
    async with site.serve(script=Script(pause), max_runs=1, max_queued=1) as replica:
        await replica.CreateCorpus(name="firm")
        names = [await start(replica), await start(replica)]
        with pytest.raises(errors.ResourceExhausted, match="queue"):
            await start(replica)
        assert len(site.sql("SELECT name FROM runs")) == 2
        pause.release.set()
        assert [(await replica.finished(name)).state for name in names] == [common.RUN_STATE_COMPLETED] * 2


async def test_a_watcher_that_never_reads_holds_nobody_up(site):
    long_turn = calls(search("lease"), thought=" word" * 800)
    async with site.serve(script=Script(*[long_turn] * 20, answer())) as replica:
        await replica.ingest(FIRM)
        stalled = replica.stream("Search", corpus="firm", query="q", policy="script")
        name = (await anext(stalled)).event.stream
        assert (await replica.finished(name)).turns == 21
        assert [update async for update in stalled][-1].run.name == name
