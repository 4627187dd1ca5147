"""Backtests, and the history of changes. The rule model covers what their runs may find, and who reads them."""

import asyncio
import json

import pytest

from leafscar import errors
from leafscar.corpus import embedding
from leafscar.harness.fold import fold
from leafscar.record.bundle import verify_bundle
from leafscar.record.package import verify_package
from leafscar.record.summary import summarise
from leafscar.report.backtest import WHY_SKIPPED
from leafscar.search.backtests import reports
from leafscar.v1 import backtest_facts_pb2 as facts
from tests.support.cli import leafscar
from tests.support.completions import answer, calls, prune, search
from tests.support.model_server import ModelServer, tool_calls
from tests.support.site import FIRM, Pause, Script, documents_of
from tests.support.two_corpora import BOTH, ingest_both
from tests.support.web import browsing

QUESTIONS = {
    "cap": "What is the cap on a vessel lease?",
    "canteen": "When does the staff canteen close?",
    "parking": "When are parking permits renewed?",
}
OTHER = {"query_prefix": "query: ", "passage_prefix": "passage: "}


async def answered(caller, question, policy="single-pass", **fields):
    run = await caller.search(question, policy, **fields)
    await caller.RecordAnswer(run=run.name, text="See it.", citations=[{"chunk_id": run.results[0].chunk_id}])
    return run


async def in_use(replica):
    await replica.ingest(FIRM)
    return {id_: await answered(replica, question) for id_, question in QUESTIONS.items()}


async def runs_of(replica, backtest):
    return (await replica.ListRuns(selector={"backtest": backtest.id})).runs


def why_skipped(backtest):
    return {name: each.why for each in backtest.skipped for name in each.runs}


def careless(run):
    """It searches, prunes what it needs if asked about the canteen, and returns the rest."""
    if len(run.turns) == 1:
        return calls(search(run.query))
    if len(run.turns) == 2 and "canteen" in run.query:
        return calls(prune(next(iter(run.seen))))
    return answer(*(chunk.id for chunk in run.live))


async def test_a_test_has_its_user_s_rights_and_the_documents_of_its_day(replica):
    await replica.ingest({"board": {"text": "The board's vessel lease is secret.", "readers": ["board"]}})
    ines, omar = replica.acting_for("ines", "board"), replica.acting_for("omar")
    runs = [await answered(each, "The board's vessel lease") for each in (ines, omar)]
    await replica.ingest(
        {"cap": "There is no cap.", "new": "The board's vessel lease, the board's vessel lease."}
    )
    await replica.DeleteDocuments(corpus="firm", document_ids=["fleet"])
    overseer = await replica.user("overseer", "oversight")
    done = await overseer.backtest(fail_under=1)
    assert (done.runs, done.cited_kept, done.passed, done.caller) == (2, 1, True, "key:overseer")
    found = {}
    for test in await runs_of(replica, done):
        found[test.parent] = {
            each.chunk_id for each in (await replica.DescribeRun(run=test.name)).run.results
        }
    assert found == {run.name: {each.chunk_id for each in run.results} for run in runs}
    assert ["board" in documents_of(run) for run in runs] == [True, False]
    assert await replica.problems() == []


async def test_tests_are_in_no_listing_queue_or_count_and_belong_to_nobody(site):
    async with site.serve(script=Script(*[careless] * 3)) as replica:
        runs = await in_use(replica)
        [test, *_] = await runs_of(replica, await replica.backtest(policy="script"))
        assert {run.name for run in await replica.listed()} == {run.name for run in runs.values()}
        assert len((await replica.ListOwnRuns(corpus="firm")).runs) == 3
        assert not (await replica.SamplePrunes(corpus="firm")).prunes
        assert (await replica.ListSuspects(corpus="firm")).waiting == 0
        [today] = (await replica.GetActivity(corpus="firm", days=1)).days
        assert (today.runs, today.prunes) == (3, 0)
        assert not site.sql("SELECT FROM totals WHERE policy = 'script'")
        exposed = (await replica.ListExposures(corpus="firm", document_id="canteen")).exposures
        assert {each.caller for each in exposed} == {"admin", "service"}
        with pytest.raises(errors.NotFound):
            await replica.RecordAnswer(run=test.name, text="Mine.")
        with pytest.raises(errors.FailedPrecondition, match="A test cannot be forked"):
            await replica.ForkRun(run=test.name)
        assert verify_bundle(await replica.bundle(test.name), site.keys.verifier_keys).history


async def test_a_model_that_prunes_good_passages_fails_the_gate_and_those_runs_come_first(site, tmp_path):
    async with site.serve(script=Script(*[careless] * 3), http_listen="127.0.0.1:0") as replica:
        runs, page = await in_use(replica), tmp_path / "report.html"
        command = "backtest", "firm", "--policy", "script", "--fail-under", "0.9", "-o", page
        done = json.loads((await leafscar(replica, *command, "--json", status=1)).out)
        assert (done["runs"], round(done["citedKept"], 2), done["passed"]) == (3, 0.67, False)
        report = await replica.GetBacktest(corpus="firm", backtest=done["id"], check=True)
        assert (report.worst[0].recorded.name, report.worst[0].lost) == (runs["canteen"].name, ["3_0"])
        kept = report.backtest.figures[0]
        assert (kept.present.value, round(kept.change.value, 2)) == (1, -0.33)
        assert all(
            each in page.read_text() for each in ("Failed the gate of 90%", "cited, and lost", "15:00")
        )

        async with browsing(replica) as reader:
            shown = await reader.get((await reader.get("/review/backtests")).link("the policy script"))
            approved = await reader.submit(shown, "/view", reason="The canteen does not matter.")
            assert "Approved by admin" in approved.text and "although it failed" in approved.text
            tests = (await reader.get(shown.link("Its test runs"))).runs
            assert len(tests) == 6 and "a backtest of" in (await reader.get(f"/{tests[0]}")).text
        package = await replica.package(corpus="firm", selector={"backtest": done["id"]})
        assert verify_package(package, site.keys.verifier_keys).summary.runs == 6
        await replica.EraseDocument(
            corpus="firm", document_id="canteen", reason="A request.", whole_runs=True
        )
        again = await leafscar(replica, "audit", "backtests", "firm", done["id"], "--check", "-o", page)
        assert "same figures" in again.err and "15:00" not in page.read_text()
        assert not site.sql("SELECT FROM contents WHERE position('staff canteen' IN body) > 0")
        assert await replica.problems() == []


async def test_a_result_that_its_runs_do_not_give_cannot_be_approved(replica, monkeypatch):
    await answered(replica, QUESTIONS["cap"])
    with monkeypatch.context() as patch:
        patch.setattr(reports.backtests, "rank_biased_overlap", lambda *_: 0.5)
        done = await replica.backtest()
    with pytest.raises(errors.LedgerBroken, match="not those that its runs give"):
        await replica.ApproveBacktest(corpus="firm", backtest=done.id, reason="It looks fine.")


async def test_what_cannot_be_repeated_is_counted_with_its_cause(site):
    async with site.serve(chunk_tokens=512) as replica:
        await ingest_both(replica)
        expected = {}

        async def note(why, question, caller=replica, corpus="policies", **fields):
            expected[(await caller.search(question, corpus=corpus, top_k=1, **fields)).name] = why

        await note(facts.SKIPPED_ERASED, "record retention", replica.acting_for("gone"))
        await note(facts.SKIPPED_CLOSED_TO_ITS_USER, "gifts")
        await note(facts.SKIPPED_CLOSED_TO_THE_TESTER, "record retention", other_corpora=["contracts"])
        for why in (facts.SKIPPED_NOT_COMPLETED, facts.SKIPPED_DRIVEN_BY_ITS_CALLER):
            expected[name := (await replica.OpenRun(corpus="policies", query="records")).run.name] = why
        await replica.CloseRun(run=name)
        await replica.search("record retention", corpus="policies", top_k=1)
        await replica.EraseFound(user="gone", reason="A request.")
        await replica.ingest({"gifts": {"text": "None.", "readers": ["board"]}}, "policies")
        done = await (await replica.user("overseer", "oversight", corpus="policies")).backtest("policies")
        assert (why_skipped(done), done.runs, done.drawn) == (expected, 1, 6)
        assert name not in why_skipped(await replica.backtest("policies", policy="builtin"))

        cut = await replica.search("Quillon's governing law", corpus="contracts")
        await replica.ReindexCorpus(corpus="contracts", chunk_tokens=100)
        await replica.DeleteCorpus(corpus="policies")
        skipped = why_skipped(await replica.backtest("contracts"))
        assert (skipped.pop(cut.name), *skipped.values()) == (
            facts.SKIPPED_RECHUNKED,
            facts.SKIPPED_CORPUS_DELETED,
        )
        assert set(WHY_SKIPPED) == set(facts.Skipped.values()) - {facts.SKIPPED_UNSPECIFIED}


async def test_a_follow_up_is_repeated_as_its_conversation_stood_and_is_no_turn_of_it(site):
    async with site.serve() as replica:
        await ingest_both(replica)
        first = await replica.search("What is the cap in the Brackwater agreement?", "builtin", **BOTH)
        then = await answered(replica, "Which law governs it?", "builtin", **BOTH, follows=first.name)
        other = await replica.search("What about Verrow?", "builtin", **BOTH, follows=then.name)
        await replica.RecordAnswer(
            run=then.name, text="Later.", citations=[{"chunk_id": other.results[0].chunk_id}]
        )
        done = await replica.backtest("contracts", policy="builtin")
        assert (done.runs, done.cited_kept, done.overlap) == (3, 1, 1)
        assert len((await replica.DescribeConversation(run=first.name)).runs) == 3


async def test_an_answer_that_was_rated_down_or_found_wrong_gives_no_label(replica):
    runs = [await answered(replica, question) for question in QUESTIONS.values()]
    await replica.RecordFeedback(run=runs[0].name, rating="RATING_DOWN")
    await replica.ReviewAnswer(run=runs[1].name, assessment="ASSESSMENT_WRONG")
    done = await replica.backtest()
    await replica.RecordFeedback(run=runs[2].name, rating="RATING_DOWN")
    assert done.cited == 1
    assert (await replica.GetBacktest(corpus="firm", backtest=done.id, check=True)).backtest.cited == 1


async def test_a_report_says_that_its_selection_was_erased(replica):
    await replica.acting_for("zed").search()
    done = await replica.backtest(selector={"users": ["zed"], "document_id": "cap"})
    assert (done.selector.users, done.selector.document_id) == (["zed"], "one document")
    await replica.EraseFound(user="zed", reason="A request.")
    assert (await replica.GetBacktest(corpus="firm", backtest=done.id)).backtest.selector_erased


async def test_a_wording_that_no_search_would_read_is_not_tried(site, tmp_path):
    (wording := tmp_path / "wording.json").write_text('{"task": "Find {query}"}')
    async with site.serve(script=Script(answer()), candidate={"wording_file": str(wording)}) as replica:
        await in_use(replica)
        with pytest.raises(errors.FailedPrecondition, match="no policy of these searches reads"):
            await replica.backtest(candidate=True)
        done = await replica.backtest(candidate=True, policy="script")
        assert {run.wording for run in await runs_of(replica, done)} == {done.differences[0].after, ""}


async def test_the_same_seed_draws_the_same_sample(replica):
    for number in range(12):
        await replica.search(f"lease {number}")

    async def drawn(seed):
        return {run.parent for run in await runs_of(replica, await replica.backtest(sample=4, seed=seed))}

    assert await drawn(1) == await drawn(1) != await drawn(2)
    for fields, cause in [
        ({"fail_under": 95}, "share from 0 to 1"),
        ({"fail_under": float("nan")}, "share from 0 to 1"),
        ({"policy": "magic"}, "no policy"),
        ({"candidate": True}, "has no candidate"),
        ({"selector": {"users": ["nobody"]}}, "nothing to run again"),
    ]:
        with pytest.raises(errors.LeafscarError, match=cause):
            await replica.CreateBacktest(corpus="firm", **fields)


async def test_an_interrupted_backtest_goes_on_and_runs_nothing_twice(site):
    pause = Pause(answer())
    async with site.serve(script=Script(pause)) as replica:
        await in_use(replica)
        begun = (await replica.CreateBacktest(corpus="firm", policy="script")).backtest
        running = asyncio.create_task(replica.RunBacktest(corpus="firm", backtest=begun.id))
        await pause.run()
        running.cancel()
        with pytest.raises(errors.PermissionDenied, match="Only admin"):
            await (await replica.user("other", "oversight")).RunBacktest(corpus="firm", backtest=begun.id)
        with pytest.raises(errors.FailedPrecondition, match=f"--resume {begun.id}"):
            await replica.ApproveBacktest(corpus="firm", backtest=begun.id, reason="Too soon.")
    async with site.serve() as replica:
        with pytest.raises(errors.FailedPrecondition, match="script model has changed since"):
            await replica.RunBacktest(corpus="firm", backtest=begun.id)
    site.sql("UPDATE leases SET expires = now()")
    async with site.serve(script=Script(answer())) as replica:
        for _ in range(2):
            assert "of 3 runs" in (await leafscar(replica, "backtest", "firm", "--resume", begun.id)).out
        assert len(await runs_of(replica, begun)) == 6


async def test_the_candidate_s_model_is_tried_within_a_cap_and_gets_no_key_of_the_service_s(site):
    turns = [tool_calls(("search_corpus", {"query": "lease"})), {"role": "assistant", "content": "None."}]
    async with ModelServer(model="old") as old, ModelServer(turns, model="new") as new:
        present = {"chat_url": old.url, "chat_model": "old", "chat_api_key": "for-the-old"}
        async with site.serve(**present, candidate={"chat_url": new.url, "chat_model": "new"}) as replica:
            await in_use(replica)
            whole = await replica.backtest(candidate=True)
            assert [(each.part, each.before, each.after) for each in whole.differences] == [
                ("chat model", "old", "new")
            ]
            assert {run.model for run in await runs_of(replica, whole)} == {"new", ""}
            assert not old.received and "for-the-old" not in str(new.received)
            capped = await replica.backtest(candidate=True, max_tokens=whole.tokens // 2)
            assert set(why_skipped(capped).values()) == {facts.SKIPPED_OUT_OF_TOKENS}
            assert capped.tokens <= whole.tokens // 2 and capped.runs < 3

            new.faults = [400] * 3
            with pytest.raises(errors.FailedPrecondition, match="first 3 runs failed"):
                await replica.backtest(candidate=True)


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        ({"database_url": "x"}, "no LEAFSCAR_CANDIDATE_DATABASE_URL"),
        ({"chat_model": "new"}, "needs LEAFSCAR_CANDIDATE_CHAT_URL"),
        ({"chat_url": "http://127.0.0.1"}, "needs LEAFSCAR_CANDIDATE_CHAT_MODEL"),
        ({"model_url": "ftp://x"}, "LEAFSCAR_CANDIDATE_MODEL_URL: String should"),
    ],
)
def test_a_candidate_that_cannot_be_used_names_its_variable(site, monkeypatch, candidate, cause):
    for name, value in candidate.items():
        monkeypatch.setenv(f"LEAFSCAR_CANDIDATE_{name.upper()}", value)
    with pytest.raises(errors.InvalidArgument, match=cause):
        site.settings().of_candidate()


async def test_an_embedder_is_tried_while_another_serves_and_then_switched_to_with_no_second_embedding(
    site, monkeypatch
):
    candidate = {"embedder": site.settings().embedder, **OTHER}
    async with site.serve(candidate=candidate) as replica:
        first = (await in_use(replica))["cap"].indexed[0].embedder
        with pytest.raises(errors.FailedPrecondition, match="reindex firm --candidate"):
            await replica.backtest(candidate=True)
        await leafscar(replica, "corpus", "reindex", "firm", "--candidate")
        await replica.ReindexCorpus(corpus="firm")
        await replica.ingest({"later": "Bicycles are stored in the yard."})
        await answered(replica, "Where are bicycles stored?")
        done = await replica.backtest(candidate=True)
        [difference] = done.differences
        assert (done.cited_kept, difference.before, 'query="query: "' in difference.after) == (1, first, True)
        assert {run.indexed[0].embedder for run in await runs_of(replica, done)} == {first, difference.after}
        assert (await replica.search()).indexed[0].embedder == first
        other = replica.service.parts[embedding.Embedders].candidate
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="A request.")
        for (table,) in site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'vectors'"):
            assert site.sql(f'SELECT count(*) FROM vectors."{table}"') == [(6,)]

    monkeypatch.setattr(embedding, "fill", None)
    async with site.serve(**OTHER, embedder=type(other)(candidate["embedder"], *OTHER.values())) as replica:
        await replica.ReindexCorpus(corpus="firm")
        run = await replica.search()
        bundle = verify_bundle(await replica.bundle(run.name), site.keys.verifier_keys)
        assert summarise(fold(bundle.history)).indexed[0].embedder == difference.after
        changed = (await replica.ListChanges(corpus="firm")).changes
        assert [(each.corpus, *each.differences) for each in changed[:2]] == [
            ("firm", difference),
            ("", difference),
        ]


async def test_each_change_is_an_event_that_runs_name_and_the_overview_shows(site, tmp_path):
    (wording := tmp_path / "wording.json").write_text('{"task": "Find {query}"}')
    async with site.serve(script=Script(answer())) as replica:
        await replica.ingest(FIRM)
        before = await replica.search(policy="script")
    async with site.serve(
        script=Script(answer()), wording_file=wording, http_listen="127.0.0.1:0"
    ) as replica:
        opened = (await replica.OpenRun(corpus="firm", query="lease")).run.name
        glossary = (await replica.SetGlossary(corpus="firm", text="ship = vessel")).glossary.version
        await replica.ReindexCorpus(corpus="firm", analyzer="french")
        after = await replica.search(policy="script")
        assert (after.indexed[0].glossary, after.indexed[0].layout) == (glossary, "v3.french")
        await replica.tool("search_corpus", opened, query="lease")
        assert (await replica.GetRun(run=opened)).run.indexed[0].layout == "v3.french"
        changed = (await replica.ListChanges()).changes
        assert [(d.part, d.before, d.after) for each in changed[:3] for d in each.differences] == [
            ("index layout", "v3.english", "v3.french"),
            ("glossary", "", f"version {glossary}"),
            ("wording", before.wording, after.wording),
        ]
        assert "v3.english → v3.french" in (await leafscar(replica, "audit", "changes")).out
        async with browsing(replica) as reader:
            assert "v3.english → v3.french" in (await reader.get("/overview")).text
            assert "index v3.french" in (await reader.get(f"/{after.name}")).text


async def test_real_questions_are_exported_as_a_set_that_eval_reads(replica, tmp_path):
    runs = {id_: await answered(replica, question) for id_, question in QUESTIONS.items()}
    await replica.RecordJudgment(run=runs["cap"].name, document_id="fleet", relevant=True)
    await replica.RecordJudgment(run=runs["parking"].name, document_id="parking", relevant=False)
    await replica.ingest({"canteen": "The canteen has closed."})
    done = await leafscar(replica, "audit", "questions", "firm", "-o", path := tmp_path / "questions.jsonl")
    [line] = map(json.loads, path.read_text().splitlines())
    assert (line["question"], {each["document"] for each in line["evidence"]}) == (
        QUESTIONS["cap"],
        {"cap", "fleet"},
    )
    assert "its evidence has changed" in done.err and "no citation or judgment stands" in done.err
    assert json.loads((await leafscar(replica, "eval", "firm", path, "--json")).out)["recall@8000"] > 0.4
