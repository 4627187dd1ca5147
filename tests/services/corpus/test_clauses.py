"""Chunks follow clauses, keep tables together, and lose nothing."""

import random
from itertools import pairwise

import pytest

from leafscar.corpus.drafts import Draft
from leafscar.corpus.text.clauses import TABLE_TOKENS, TableHeaders, split_clauses
from leafscar.harness.tokens import count
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.corpus_pb2 import Document

PROSE = (
    "The supplier shall keep the goods insured at all times against loss, theft and damage in transit. " * 3
)
STATEMENT = "Statement of cash flows\n" + "".join(
    f"Item of kind {n} $ {n * 1013:,} ({n * 7})\n" for n in range(30)
)


def pieces(text, limit=200, breaks=()):
    return [text[span.start : span.end] for span in split_clauses(text, count, limit=limit, breaks=breaks)]


def random_text(rng):
    parts = [
        PROSE,
        STATEMENT,
        "4.2 Term. ",
        "\n\n",
        " \t",
        "Section 7 Notices\n",
        "中文。",
        "| a | 1 |\n",
        "x" * 900,
    ]
    return "".join(rng.choices(parts, k=rng.randrange(1, 25))) + "End."


@pytest.mark.parametrize("between", ["\n\n", "\n", ""])
def test_each_numbered_clause_is_a_chunk(between):
    clauses = [f"7.{n} Insurance. {PROSE}" for n in range(1, 13)]
    assert pieces(between.join(clauses)) == [clause.strip() for clause in clauses]


def test_a_heading_goes_with_its_clause_and_a_short_document_stays_whole():
    text = "".join(f"{n}. INSURANCE\n{n}.1 {PROSE}\n" for n in range(1, 13))
    assert all(piece.split("\n")[0].endswith("INSURANCE") for piece in pieces(text))
    assert len(pieces(text[:1800])) == 1


def test_a_table_stays_with_its_caption_beyond_the_limit():
    assert 200 < count(STATEMENT) < TABLE_TOKENS - 100
    assert any(
        STATEMENT.strip() in piece
        for piece in pieces(f"{PROSE}\n\n" * 6 + f"{STATEMENT}\n" + f"{PROSE}\n\n" * 6)
    )


def test_a_table_s_header_is_known_within_it_alone():
    text = "Intro\n\n| Town | Snow |\n|---|---|\n| Ely | 3 |\n| Rye | 0 |\n\nAfter"
    headers = TableHeaders(text)
    assert [headers.at(text.index(at)) for at in ("Intro", "| Town", "| Rye", "After")] == [
        "",
        "",
        "| Town | Snow |",
        "",
    ]


@pytest.mark.parametrize("seed", range(30))
def test_chunks_hold_all_the_text_in_order_and_cross_no_break(seed):
    rng = random.Random(seed)
    text, limit = random_text(rng), rng.choice([50, 200, 512, 1000])
    breaks = rng.sample(range(len(text)), rng.randrange(3))
    spans = list(split_clauses(text, count, limit=limit, breaks=breaks))
    assert "".join("".join(text[span.start : span.end] for span in spans).split()) == "".join(text.split())
    assert all(a.end <= b.start for a, b in pairwise(spans))
    assert all(
        count(text[span.start : span.end]) == span.tokens <= max(limit, TABLE_TOKENS) for span in spans
    )
    assert not any(span.start < at < span.end for span in spans for at in breaks)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_version_that_is_cut_again_still_quotes_its_text_exactly(seed, has_gaps):
    text = "  " + random_text(random.Random(seed))
    document = Document(
        id="a", text=text, sections=[{"start": len(text) // 2, "page": 2, "parents": ["Part"]}]
    )
    (first := Draft(document, "", b"")).cut(100)
    stored = [each.read(Passage) for each in first.passages]
    for passage in () if has_gaps else stored:  # Release 0.1.0 kept none.
        passage.ClearField("gap")
    again = [each.read(Passage) for each in Draft.again(stored, 300).passages]
    assert all(passage.text == text[passage.start : passage.end] for passage in again)
    assert "".join("".join(passage.text for passage in again).split()) == "".join(text.split())
    assert all((passage.page == 2) == (passage.start >= len(text) // 2) for passage in again)


@pytest.mark.parametrize("window", [7, 64, 1000])
def test_a_text_is_cut_the_same_whatever_the_window_of_the_scan(window, monkeypatch):
    rng = random.Random(window)
    texts = [random_text(rng) for _ in range(20)]
    whole = [pieces(text) for text in texts]
    monkeypatch.setattr("leafscar.corpus.text.clauses._WINDOW", window)
    assert [pieces(text) for text in texts] == whole
