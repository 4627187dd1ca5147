"""A search, end to end, over real indexes."""

import json
import random

import pytest

from leafscar import errors
from leafscar.corpus.embedding import Embedders
from leafscar.v1 import common_pb2 as common
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.model_server import ModelServer
from tests.support.offline import CONTROL, harmony
from tests.support.site import FIRM, Script, documents_of

EVERY_TOOL = [
    calls(search("vessel leasing company"), search("committee chair")),
    calls(grep(r"TL-\d+")),
    calls(read("1_0")),
    calls(prune("3_0", "5_0")),
    answer("6_0", "1"),
]


async def test_a_search_streams_its_events_and_then_its_results(replica):
    await replica.ingest(
        {"terms": {"title": "Terms", "text": "  Demurrage is due daily.", "metadata": {"year": 2020}}}
    )
    updates = await replica.Search(corpus="firm", query="demurrage", policy="single-pass", top_k=2)

    assert [update.event.WhichOneof("fact") for update in updates[:-1]] == [
        *("run_started", "prompt_issued", "model_responded", "tool_call_started", "tool_call_finished"),
        *("prompt_issued", "model_responded", "run_completed"),
    ]
    run = updates[-1].run
    assert (run.state, run.policy, run.corpus, run.caller) == (
        common.RUN_STATE_COMPLETED,
        "single-pass",
        "firm",
        "admin",
    )
    best, _ = run.results
    assert (best.document_id, best.title, best.text) == ("terms", "Terms", "Demurrage is due daily.")
    assert (best.start, best.end, best.metadata["year"]) == (2, 25, 2020)
    assert (await replica.GetRun(run=run.name)).run == run
    assert await replica.problems() == []


async def test_a_caller_who_wants_only_results_gets_the_first_event_and_can_ask_again_for_the_rest(replica):
    request = {"corpus": "firm", "query": "vessel lease", "policy": "builtin", "request_id": "r"}
    first, last = await replica.Search(**request, results_only=True)
    everything = await replica.Search(**request)
    assert (first, last) == (everything[0], everything[-1])
    assert last.run.results and len(everything) > 8


async def test_a_quick_search_takes_two_commits_and_embeds_its_query_once(site, replica, monkeypatch):
    await replica.search("canteen")  # A replica's first search also finds the scale of its embedder.
    embedder, embedded = replica.service.parts[Embedders].present, []
    embed = embedder.embed_query
    monkeypatch.setattr(embedder, "embed_query", lambda text: embedded.append(text) or embed(text))
    run = await replica.search("vessel lease")
    commits = (
        "SELECT array_agg(seq ORDER BY seq) FROM events WHERE stream = %s GROUP BY xmin::text ORDER BY 1"
    )
    assert site.sql(commits, run.name) == [([1, 2, 3, 4],), ([5, 6, 7, 8],)]
    assert embedded == ["vessel lease"]


async def test_context_1_uses_every_tool_and_replays_whatever_became_of_the_corpus(site, nowhere):
    async with (
        ModelServer(EVERY_TOOL) as model,
        site.serve(model_url=model.url, model_name="context-1") as replica,
    ):
        await replica.ingest(FIRM)
        run = await replica.search("Who chaired the committee?", policy="")
        await replica.ingest({"chair": "The committee has no chair."})
        await replica.DeleteDocuments(corpus="firm", document_ids=["purchase", "cap"])

    assert (run.policy, documents_of(run), run.chunks_pruned) == ("context-1", ["chair", "purchase"], 2)
    assert run.results[0].justification == "About 6_0."
    assert run.usage.input_tokens == sum(map(len, model.prompts))
    async with site.serve(opensearch_url=nowhere) as replica:
        contexts = [await replica.GetContext(run=run.name, turn=turn) for turn in range(1, 6)]
        assert await replica.problems() == []
        with pytest.raises(errors.InvalidArgument, match="has 5 turns"):
            await replica.GetContext(run=run.name, turn=6)
    assert [list(context.prompt_token_ids) for context in contexts] == model.prompts
    assert ("canteen" in contexts[3].prompt_text, "canteen" in contexts[4].prompt_text) == (True, False)
    assert [chunk.passage.document for chunk in contexts[4].pruned] == ["canteen", "parking"]


async def test_records_hold_no_text(site):
    async with site.serve(script=Script(*EVERY_TOOL)) as replica:
        await replica.ingest(FIRM, request_id="batch-seven")
        await replica.search("Who chaired it?", "script", request_id="request-seven")
        await replica.ListExposures(corpus="firm", document_id="canteen")
    records = b"".join(record for (record,) in site.sql("SELECT record FROM events"))
    assert b"chunksPruned" in records
    for text in (b"chaired", b"canteen", b"firm", b"-seven", b"Thinking", b"admin", b"digest"):
        assert text not in records


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        ({"query": " "}, errors.InvalidArgument, "query is empty"),
        ({"query": "a" * 20_000}, errors.InvalidArgument, "16,000 characters"),
        ({"corpus": "nowhere"}, errors.NotFound, "no corpus 'nowhere'"),
        ({"corpus": "a\0b"}, errors.InvalidArgument, "NUL"),
        ({"corpus": ""}, errors.InvalidArgument, "Name a corpus"),
        ({"policy": "oracle"}, errors.InvalidArgument, "no policy 'oracle'"),
        ({"policy": "context-1"}, errors.FailedPrecondition, "LEAFSCAR_MODEL_URL"),
        ({"budget": {"max_turns": 99}}, errors.InvalidArgument, "not raised above 32"),
        ({"sampling": {"temperature": 2}}, errors.InvalidArgument, "temperature"),
        ({"rollouts": 9}, errors.InvalidArgument, "`rollouts` is 9. The limit is 8"),
    ],
)
async def test_a_bad_request_gets_its_cause(shared_site, shared_replica, request_, error, cause):
    with pytest.raises(error, match=cause):
        await shared_replica.search(**request_)
    assert shared_site.sql("SELECT name FROM runs") == []


async def test_an_unreachable_model_fails_the_run_on_record_with_each_attempt(site, nowhere):
    async with site.serve(model_url=nowhere, model_attempts=3) as replica:
        await replica.ingest(FIRM)
        with pytest.raises(errors.RunFailed, match=nowhere) as failed:
            await replica.search(policy="context-1")
        assert [
            attempt.attempt for attempt in await replica.events(failed.value.run, "model_attempt_failed")
        ] == [1, 2, 3]
        assert (await replica.GetRun(run=failed.value.run)).run.failure == common.FAILURE_MODEL_UNAVAILABLE


async def test_a_request_may_tighten_the_budget_and_a_run_out_of_turns_returns_what_it_has(site):
    async with site.serve(script=Script(*EVERY_TOOL)) as replica:
        await replica.ingest(FIRM)
        run = await replica.search(policy="script", budget={"max_turns": 1, "window": 8000})
        [started] = await replica.events(run.name, "run_started")
    assert (run.cut_short, len(run.results)) == (common.CUT_SHORT_TURNS, 6)
    assert started.budget.soft < started.budget.reject < started.budget.window == 8000


async def test_a_wording_file_replaces_the_prompt_and_is_recorded(site, tmp_path):
    wording = tmp_path / "wording.json"
    wording.write_text(
        json.dumps({"task": "Trouve : {query}", "tools": {"grep_corpus": {"about": "Motifs."}}})
    )
    async with site.serve(script=Script(answer()), wording_file=wording) as replica:
        await replica.ingest(FIRM)
        run = await replica.search("le bail", "script")
    async with site.serve() as replica:
        prompt = (await replica.GetContext(run=run.name, turn=1)).prompt_text
    assert "Trouve : le bail" in prompt
    assert "// Motifs.\ntype grep_corpus" in prompt


async def test_rollouts_run_with_their_own_seeds_and_are_fused(site):
    def by_seed(run):
        return answer(
            *[("1_0", "2_0"), ("2_0", "3_0"), ("2_0", "1_0"), ("4_0",)][run.started.sampling.seed - 10]
        )

    async with site.serve(script=Script(calls(search("lease")), by_seed), max_runs=2) as replica:
        await replica.ingest(FIRM)
        run = await replica.search(policy="script", rollouts=4, sampling={"seed": 10})
        assert documents_of(run) == ["fleet", "purchase", "cap", "canteen"]
        assert [(await replica.GetRun(run=name)).run.parent for name in run.rollouts] == [run.name] * 4
        assert await replica.problems() == []


async def test_a_lost_rollout_is_an_error_unless_the_caller_allows_it(site):
    def one_is_refused(run):
        if run.started.sampling.seed == 1:
            raise errors.FailedPrecondition("No such model.")
        return answer("1_0")

    async with site.serve(script=Script(calls(search("lease")), one_is_refused)) as replica:
        await replica.ingest(FIRM)
        with pytest.raises(errors.RunFailed, match="No such model"):
            await replica.search(policy="script", rollouts=2, sampling={"seed": 0})
        run = await replica.search(policy="script", rollouts=2, sampling={"seed": 0}, allow_degraded=True)
    assert (documents_of(run), run.degradations) == (["purchase"], [common.DEGRADATION_ROLLOUT_LOST])


async def test_garbled_outputs_all_end_on_record_within_the_window_and_replay(site):
    def garbled(run):
        chance = random.Random(f"{run.started.sampling.seed} {len(run.turns)}")
        output = harmony(chance.choice(EVERY_TOOL))
        at, noise = chance.randrange(len(output)), [*CONTROL.values(), 0, 188, 199_998, 2**31]
        output[at : at + chance.randrange(4)] = chance.choices(noise, k=chance.choice([0, 1, 2, 3000]))
        return output

    script = Script(*[garbled] * 6)
    async with site.serve(script=script, max_turns=6) as replica:
        await replica.ingest(FIRM)
        for seed in range(20):
            run = await replica.search(policy="script", sampling={"seed": seed}, budget={"window": 1600})
            last = list((await replica.GetContext(run=run.name)).prompt_token_ids)
            assert [last] == script.prompts[run.name, run.turns]
        assert await replica.problems() == []
    assert max(len(prompt) for [prompt] in script.prompts.values()) < 1600


async def test_a_query_is_embedded_once_and_never_for_a_stranger(replica, embedder, monkeypatch):
    await replica.search(policy="single-pass")
    embedded, embed = [], embedder.embed_query
    monkeypatch.setattr(embedder, "embed_query", lambda text: embedded.append(text) or embed(text))
    with pytest.raises(errors.Unauthenticated):
        await replica.with_token("lsk_no_such").search("a stranger's words", policy="single-pass")
    await replica.search("the canteen", policy="single-pass")
    assert embedded == ["the canteen"]
