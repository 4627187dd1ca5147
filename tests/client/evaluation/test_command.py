import json

import pytest

from tests.support.cli import leafscar
from tests.support.completions import answer, calls, prune, search
from tests.support.site import FIRM, Script


@pytest.fixture
def folder(tmp_path):
    queries = {"q1": "When does the canteen close?", "q2": "parking permits"}
    for name, texts in (("corpus", FIRM), ("queries", queries)):
        lines = (json.dumps({"_id": id_, "text": text}) + "\n" for id_, text in texts.items())
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    (tmp_path / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\nq1\tcanteen\t1\nq2\tparking\t1\n")
    return tmp_path


async def test_eval_makes_a_new_corpus_scores_it_and_writes_a_run_file(replica, folder):
    done = await leafscar(
        replica, "eval", "new", folder, "--policy", "single-pass", "--run-file", folder / "run"
    )
    assert "single-pass: 2 runs" in done.out
    assert "recall@5 100.0" in " ".join(done.out.split())
    assert (folder / "run").read_text().startswith("q1 Q0 canteen 1 1.000000 single-pass\n")


@pytest.mark.parametrize("rollouts", ["1", "2"])
async def test_eval_tells_what_was_seen_from_what_was_returned(site, folder, rollouts):
    script = Script(calls(search("staff")), calls(prune("3_0", "4_0")), answer("5_0"))
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        options = "--policy", "script", "--rollouts", rollouts, "--json"
        [scores] = (await leafscar(replica, "eval", "firm", folder, *options)).lines
    measures = ("trajectory recall", "output recall", "F1", "prune accuracy")
    assert [scores[name] for name in measures] == [1, 0.5, 0.5, 0.75]


async def test_a_failed_run_scores_nothing_and_the_exit_status_says_so(site, folder):
    script = Script(calls(search("staff")), lambda run: answer("3_0") if "canteen" in run.query else 1 / 0)
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        done = await leafscar(replica, "eval", "firm", folder, "--policy", "script", "--json", status=1)
    assert (done.lines[0]["failed"], done.lines[0]["recall@5"]) == (1, 0.5)
    assert "q2: runs/" in done.err


def write_questions(path, *questions):
    lines = (json.dumps({"question": text, "evidence": [evidence]}) + "\n" for text, evidence in questions)
    path.write_text("".join(lines))
    return path


async def test_eval_makes_a_corpus_and_scores_spans_and_quotes(replica, folder):
    (folder / "qrels.tsv").unlink()
    write_questions(
        folder / "questions.jsonl",
        ("When does the staff canteen close?", {"document": "canteen", "start": 4, "end": 30}),
        ("When are parking permits renewed?", {"document": "parking", "quote": "renewed\n each January"}),
    )
    [scores] = (await leafscar(replica, "eval", "new", folder, "--policy", "single-pass", "--json")).lines
    assert (scores["queries"], scores["recall@2000"], scores["weak"]) == (2, 1, 0)
    assert 0 < scores["wrong"] < 1
    assert scores["standardErrors"].keys() == {"wrong", "weak", *(f"recall@{n}000" for n in (2, 4, 8, 16))}


async def test_labels_on_documents_that_the_caller_may_not_read_are_an_error(site, replica, folder):
    await replica.ingest({"canteen": {"text": FIRM["canteen"], "readers": ["hr"]}})
    spans = write_questions(folder / "mine.jsonl", ("When?", {"document": "canteen", "start": 4, "end": 30}))
    tokens = {}
    for name, groups in (("outsider", []), ("insider", ["hr"])):
        tokens[name] = (await replica.CreateApiKey(name=name, groups=groups)).token
        await replica.GrantRole(corpus="firm", grant={"principal": f"key:{name}", "role": "ROLE_SEARCH"})
    for labels in (folder, spans):
        for token in (replica.token, tokens["outsider"]):
            said = (await leafscar(replica, "eval", "firm", labels, status=1, LEAFSCAR_TOKEN=token)).err
            assert ("may not read" in said, "'canteen'" in said) == (True, True)
    assert site.sql("SELECT count(*) FROM runs") == [(0,)]
    done = await leafscar(replica, "eval", "firm", folder, "--json", LEAFSCAR_TOKEN=tokens["insider"])
    assert done.lines[0]["recall@5"] == 1


async def test_eval_acts_for_a_user_and_takes_questions_with_no_answer(replica, tmp_path):
    await replica.ingest({"canteen": {"text": FIRM["canteen"], "readers": ["hr"]}})
    evidence = {
        "When does the canteen close?": [{"document": "canteen", "start": 4, "end": 30}],
        "Do otters swim?": [],
    }
    lines = (json.dumps({"question": question, "evidence": each}) for question, each in evidence.items())
    (file := tmp_path / "mine.jsonl").write_text("\n".join(lines))
    user = "--on-behalf-of", "ines", "--user-group", "hr"
    [scores] = (await leafscar(replica, "eval", "firm", file, *user, "--json")).lines
    assert (scores["recall@2000"], scores["weak"], scores["unanswerable weak"]) == (1, 0, 1)


async def test_evidence_that_the_corpus_lacks_is_named_before_any_search(replica, tmp_path):
    path = write_questions(tmp_path / "mine.jsonl", ("Who?", {"document": "chair.pdf", "quote": "Okafor"}))
    done = await leafscar(replica, "eval", "firm", path, status=1)
    assert f"{path}:1: firm has no document 'chair.pdf'" in done.err
    assert await replica.listed() == []
