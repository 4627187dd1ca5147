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
