import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.errors import InvalidArgument
from leafscar.evaluation.questions import Span, load_questions, locate
from leafscar.evaluation.spans import span_recall, summarize_spans, text_of, wrong_share
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.search_pb2 import Run

TEXT = "Pay in\n30 days. Pay by cheque."
GOOD = {"id": "q", "question": "When?", "evidence": [{"document": "a", "quote": "in 30 days"}]}
SPANS = st.builds(
    lambda document, start, length: Span(document, start, start + length),
    st.sampled_from("ab"),
    st.integers(0, 30),
    st.integers(1, 20),
)


def located(folder, *lines):
    path = folder / "questions.jsonl"
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return locate(load_questions(path), lambda _: TEXT)


def with_evidence(**fields):
    return {"question": "When?", "evidence": [{"document": "a", **fields}]}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(SPANS, min_size=1, max_size=4), st.lists(SPANS, max_size=6), st.integers(0, 60))
def test_recall_is_that_of_reading_one_character_at_a_time(evidence, returned, budget):
    def characters(spans):
        return [(span.document, at) for span in spans for at in range(span.start, span.end)]

    wanted, read = set(characters(evidence)), set(characters(returned)[:budget])
    assert span_recall(evidence, returned, budget) == len(wanted & read) / len(wanted)


def test_only_results_that_begin_within_8000_characters_can_be_wrong():
    returned = [Span("a", 0, 7999), Span("b", 0, 10), Span("b", 10, 20)]
    assert wrong_share([Span("a", 0, 1)], returned) == 0.5


def test_a_run_with_no_results_scores_nothing():
    summary = summarize_spans([([Span("a", 0, 1)], Run(weak=True))])
    assert [summary[name].mean for name in ("recall@16000", "wrong", "weak")] == [0, 0, 1]


def test_a_stored_document_keeps_its_offsets():
    passages = [{"text": "ab", "start": 1, "end": 3}, {"text": "c", "start": 5, "end": 6}]
    assert text_of(Chunk(passage=passage) for passage in passages) == " ab  c"


def test_a_quote_is_found_across_a_line_break(tmp_path):
    assert located(tmp_path, GOOD, with_evidence(start=0, end=3)) == {"q": [("a", 4, 14)], "2": [("a", 0, 3)]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{broken", "not JSON"),
        ([], 'some text as "question"'),
        ({"question": "When?"}, 'needs "evidence"'),
        (GOOD, "Its id is also that of .*:1"),
        (with_evidence(start=3), "Each piece of its evidence"),
        (with_evidence(start=3, end=3), '"start" the smaller'),
        (with_evidence(start="0", end=3), "whole numbers"),
        (with_evidence(start=0, end=900), "ends at 900, but 'a' has 30 characters"),
        (with_evidence(quote="in 60 days"), "does not have the quote"),
        (with_evidence(quote="Pay"), "2 times"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, cause):
    with pytest.raises(InvalidArgument, match=f"questions.jsonl:3: .*{cause}"):
        located(tmp_path, GOOD, "", line)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 40) | st.sampled_from(["", "a", "cheque", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=2,
)
EVIDENCE = st.fixed_dictionaries({}, optional=dict.fromkeys(("document", "start", "end", "quote"), JSON))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(EVIDENCE | JSON, max_size=2))
def test_any_evidence_is_located_or_refused(tmp_path_factory, evidence):
    try:
        found = located(tmp_path_factory.getbasetemp(), GOOD | {"evidence": evidence})
    except InvalidArgument as error:
        found = str(error)
    assert ".jsonl:1: " in found or all(0 <= span.start < min(span.end, len(TEXT)) for span in found["q"])
