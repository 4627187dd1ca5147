"""Runs against a real vLLM server. Only its forward pass is scripted."""

import asyncio
import json
import re
from itertools import pairwise

import pytest

from leafscar.errors import RunFailed
from leafscar.operations.health.doctor import diagnose
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from tests.servers import processes
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.offline import harmony
from tests.support.site import FIRM, documents_of, eventually

pytestmark = pytest.mark.servers

KEY = "the-key-of-vllm"
ENDLESS = "<|channel|>analysis<|message|>" + "and so on " * 11_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm")


@pytest.fixture(scope="module")
def vllm(folder):
    with processes.vllm(folder, KEY) as url:
        yield url


@pytest.fixture
def script(folder):
    return lambda *turns: (folder / "turns.json").write_text(json.dumps([harmony(turn) for turn in turns]))


@pytest.fixture
async def replica(site, vllm):
    async with site.serve(model_url=vllm, model_api_key=KEY) as replica:
        await replica.ingest(FIRM)
        yield replica


def metric(url, name):
    return sum(
        map(float, re.findall(rf"^vllm:{name}\S* (\S+)$", processes.fetch(f"{url}/metrics"), re.MULTILINE))
    )


async def test_a_run_uses_every_tool_and_vllm_counts_the_tokens_that_replay_gives(replica, script):
    script(
        calls(search("vessel lease"), search("audit committee")),
        calls(grep("TL-204")),
        calls(read("4")),
        calls(prune("3_0", "5_0")),
        answer("4_0", "6_0"),
    )
    run = await replica.search(policy="")
    assert (run.policy, documents_of(run), run.chunks_pruned) == ("context-1", ["cap", "chair"], 2)
    assert {call.tool for call in await replica.events(run.name, "tool_call_finished")} == {1, 2, 3, 4}
    responses = await replica.events(run.name, "model_responded")
    for response in responses:
        context = await replica.GetContext(run=run.name, turn=response.turn)
        assert len(context.prompt_token_ids) == response.usage.input_tokens
        assert (response.served.id, response.served.server_version) == ("context-1", "0.33.0")
        assert response.served.root.endswith("weightless_model")
    usages = [response.usage for response in responses]
    assert all(now.cached_tokens > last.input_tokens - 16 for last, now in pairwise(usages[:4]))
    assert usages[4].cached_tokens < usages[3].input_tokens - 16  # The prune voided the cache.
    assert await replica.problems() == []


async def test_callers_do_not_share_the_prefix_cache(replica, script):
    script(answer())
    other = await replica.user("other", "search")
    first, again, others = [await caller.search(policy="") for caller in (replica, replica, other)]
    assert first.usage.cached_tokens == others.usage.cached_tokens == 0 < again.usage.cached_tokens


async def test_a_clamped_output_is_a_recorded_fault_and_the_run_keeps_what_it_found(replica, script):
    script(calls(search("vessel lease")), ENDLESS)
    run = await replica.search(policy="", budget={"window": 2000})
    assert run.cut_short == common.CUT_SHORT_MALFORMED
    assert "cap" in documents_of(run)
    clamped = (await replica.events(run.name, "model_responded"))[1]
    assert clamped.fault == facts.FAULT_CUT_OFF
    assert clamped.usage.input_tokens + len(clamped.content.raw_token_ids) == 2000


async def test_a_wrong_key_fails_the_run_at_once(site, vllm):
    async with site.serve(model_url=vllm, model_api_key="wrong") as replica:
        await replica.ingest(FIRM)
        with pytest.raises(RunFailed, match="API key") as caught:
            await replica.search(policy="")
        assert len(await replica.events(caught.value.run, "model_attempt_failed")) == 1


async def test_a_cancel_stops_generation(replica, script, vllm):
    script(ENDLESS)
    before = metric(vllm, "generation_tokens_total")
    stream = replica.stream("Search", corpus="firm", query="anything")
    name = (await anext(stream)).event.stream
    await eventually(lambda: asyncio.to_thread(metric, vllm, "num_requests_running"))
    assert (await replica.CancelRun(run=name)).state == common.RUN_STATE_CANCELLED
    await stream.aclose()
    await eventually(lambda: metric(vllm, "num_requests_running") == 0)
    assert metric(vllm, "generation_tokens_total") - before < 20_000  # Left alone, it writes over 31,000.


async def test_four_rollouts_have_four_seeds_and_one_answer(replica, script):
    script(calls(search("vessel lease")), answer("4_0"))
    run = await replica.search(policy="", rollouts=4)
    seeds = {(await replica.events(name, "run_started"))[0].sampling.seed for name in run.rollouts}
    assert (len(seeds), documents_of(run)) == (4, ["cap"])


async def test_doctor_passes_it_and_tells_a_window_that_is_too_small(site, script, vllm):
    script(calls(search("supplier")))

    async def verdicts(**settings):
        checks = await diagnose(site.settings(model_url=vllm, model_api_key=KEY, **settings))
        return [check.ok for check in checks if check.name.startswith("context-1")]

    assert await verdicts() == [True, True, True]
    assert await verdicts(budget_window=40_000) == [True, False]
