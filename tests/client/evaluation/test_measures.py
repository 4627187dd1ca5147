import math

import pytest

from leafscar.errors import InvalidArgument
from leafscar.evaluation.beir import Query, load_queries
from leafscar.evaluation.measures import Attempt, ndcg, summarize, trec_lines


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "queries.jsonl").write_text(
        '{"_id": "q1", "text": "cap"}\n{"_id": "q2", "text": "unlabelled"}\n'
    )
    (tmp_path / "qrels.tsv").write_bytes(
        b"\xef\xbb\xbfquery-id\tcorpus-id\tscore\r\nq1\ta b\t2\r\nq1\tz\t0\r\n"
    )
    return tmp_path


def test_only_labelled_queries_load(folder):
    assert load_queries(folder) == [Query("q1", "cap", {"a b": 2})]
    (folder / "judged_irrelevant.tsv").write_text("q1\ty\t0\n")
    assert load_queries(folder)[0].judged == {"a b", "y", "z"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("qrels.tsv", "q1\ta\t1\nq1\tb\thigh\n", "qrels.tsv:2"),
        ("qrels.tsv", "other\ta\t1\n", "Check the ids"),
        ("queries.jsonl", "{", "queries.jsonl:1"),
        ("queries.jsonl", None, "cannot be read"),
        ("qrels.tsv", None, "has no qrels.tsv"),
    ],
)
def test_a_broken_folder_is_explained(folder, name, content, words):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(InvalidArgument, match=words):
        load_queries(folder)


def test_ndcg_is_graded_and_can_leave_out_the_unjudged():
    gains, ranking = {"a": 3, "b": 1}, ["unjudged", "b", "a"]
    ideal = 3 + 1 / math.log2(3)
    assert ndcg(ranking, Query("q", "", gains)) == pytest.approx((1 / math.log2(3) + 3 / 2) / ideal)
    assert ndcg(ranking, Query("q", "", gains, frozenset("ab"))) == pytest.approx(
        (1 + 3 / math.log2(3)) / ideal
    )


def test_summary_counts_documents_once_and_prunes_by_chunk():
    query = Query("q", "", {"a": 1, "b": 1})
    summary = summarize([Attempt(query, returned="xxya", seen="abxyzz", pruned="bzzz"), Attempt(query, "")])
    means = {name: measure.mean for name, measure in summary.items()}
    assert means["recall@2"] == 0
    assert means["recall@5"] == means["output recall"] == 0.25
    assert means["trajectory recall"] == 0.5
    assert means["F1"] == pytest.approx(0.2)
    assert (means["prune accuracy"], summary["prune accuracy"].size) == (0.75, 4)
    assert summary["recall@5"].standard_error == pytest.approx(0.25)
    assert "prune accuracy" not in summarize([Attempt(query, "a")])


def test_trec_run():
    lines = trec_lines([Attempt(Query("q1", "", {"a": 1}), ["a b.pdf", "c", "a b.pdf"])], "builtin")
    assert list(lines) == ["q1 Q0 a%20b.pdf 1 1.000000 builtin\n", "q1 Q0 c 2 0.500000 builtin\n"]
