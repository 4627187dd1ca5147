"""Chunks follow clauses, keep tables together, and lose nothing."""

import random
from itertools import pairwise

import pytest

from leafscar.corpus.drafts import Draft
from leafscar.corpus.text.clauses import TABLE_TOKENS, WHOLE_TOKENS, split_clauses
from leafscar.corpus.text.context import embedded, in_context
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
    return [text[span.start : span.end] for span, _ in split_clauses(text, count, limit=limit, breaks=breaks)]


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


def passages(*parts):
    (draft := Draft(Document(id="a", text="\n".join([PROSE, PROSE, *parts, PROSE, PROSE])), "", b"")).cut(200)
    return [each.read(Passage) for each in draft.passages]


def statement(rows, row="Item {n} | {a:,} | ({b})"):
    return "\n".join(row.format(n=n, a=n * 1013, b=n * 7) for n in range(rows))


@pytest.mark.parametrize(
    "table",
    [
        STATEMENT.strip(),
        f"BALANCE SHEET\n(in thousands)\n| 2024 | 2023\n---|---|---\n"
        f"{statement(30)}\nLIABILITIES\nOwed:\n{statement(30)}",
        "The table gives the stock that was held at the end of each of the last two years, by\nkind of item:\n"
        + statement(40, "Item {n} | 2024: {a:,} | 2023: ({b})"),
    ],
    ids=["spaced", "named once", "named in each row"],
)
def test_a_table_of_figures_is_one_chunk_with_its_caption_and_nothing_else(table):
    assert 200 < count(table) < TABLE_TOKENS
    [whole] = [each for each in passages(table) if each.table]
    assert (whole.text, whole.table_header) == (table, "")
    assert in_context(whole).count("2023") <= 1 and "1,013" not in embedded(whole)


@pytest.mark.parametrize("row", ["Item {n} | {a:,} | ({b})", "Item {n} | bolts | nuts"])
def test_a_row_that_is_cut_from_its_header_still_says_what_its_figures_are(row):
    header = "Stock held\nKind | 2024 | 2023"
    first, *rest = (
        each for each in passages(f"{header}\n---|---|---\n{statement(300, row)}") if "Item" in each.text
    )
    assert first.text.startswith(header) and {each.table_header for each in rest} == {header}
    assert max(each.tokens for each in rest) <= WHOLE_TOKENS


@pytest.mark.parametrize("seed", range(30))
def test_chunks_hold_all_the_text_in_order_and_cross_no_break(seed):
    rng = random.Random(seed)
    text, limit = random_text(rng), rng.choice([50, 200, 512, 1000])
    breaks = rng.sample(range(len(text)), rng.randrange(3))
    spans = [span for span, _ in split_clauses(text, count, limit=limit, breaks=breaks)]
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
