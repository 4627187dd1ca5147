"""A PDF with no bookmarks has a section for each numbered clause, and for nothing else."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.readers.clauses import clause_starts
from tests.client.readers.files import pdf, read_one, sections

PROSE = "The Supplier shall deliver the goods on time."
LOOKALIKES = {
    "table": "1. Revenue 1,200 1,100\n2. Cost of sales (700) (650)\n3. Gross profit 500 450",
    "table with numbered groups": "1. Assets\nCash 100 90\n2. Liabilities\nLoans 40 50",
    "figures first": "4.1 Senior Notes 500 450\n4.2 Term Loan 300 —\n12.5\n12.6",
    "a cell to a line": "Rates\n400\n4.1\nSenior Notes\n500\n4.2\nTerm Loan",
    "highlights": f"2.5 Million Customers\n{PROSE}\n7.4\nNet Margin",
    "notes to a table": "Total 500 450\n1. Includes the costs of closing.\n2. Excludes tax on the sale.",
    "contents": "1. Definitions ........ 2\n2. Term 3\n2.1 Renewal 3\nArticle IV Price . . . . 9",
    "dates": f"1 March 2024\n{PROSE}\n2. April Meeting\n{PROSE}\n3.4.2024 Paid in full on that day.",
    "wrapped": "It ends under Section\n1.2 Termination. It may be renewed under\nArticle II. Notice is due.",
    "amounts": f"{PROSE}\n30 days after that, it lapses.\n2.5 million shares were sold.",
}


def headings(*pages):
    return [start.path for starts in clause_starts(pages) for start in starts if start.path]


def test_clauses_become_sections_and_the_text_stays_as_it_is(tmp_path):
    pages = [
        f"Supply agreement\nARTICLE IV\nTERM\n4.1 Start\n{PROSE}\n4.2 Renewal. It renews yearly\nunless it is ended.",
        f"That takes a letter.\n4.2.1 Either party may send it by post.\nArticle V - Price\n{PROSE}",
    ]
    document = read_one(tmp_path, "a.pdf", pdf(pages))
    assert document.text == "\n\n".join(pages)
    assert [(page, heading, text.split("\n")[0]) for page, heading, text in sections(document)] == [
        (1, "", "Supply agreement"),
        (1, "4.1 Start", "ARTICLE IV"),
        (1, "4.2 Renewal", "4.2 Renewal. It renews yearly"),
        (2, "4.2 Renewal", "That takes a letter."),
        (2, "4.2.1", "4.2.1 Either party may send it by post."),
        (2, "Article V Price", "Article V - Price"),
    ]
    assert document.sections[4].parents == ["ARTICLE IV TERM", "4.2 Renewal"]
    assert not document.sections[5].parents


@pytest.mark.parametrize("text", LOOKALIKES.values(), ids=LOOKALIKES)
def test_what_only_starts_with_a_number_is_no_clause(text):
    assert headings(f"{text}\n{PROSE}") == []
    within = f"1.1 Goods\n{PROSE}\n{text}\n{PROSE}\n1.2 Price\n{PROSE}"
    assert headings(within) == [("1.1 Goods",), ("1.2 Price",)]


def test_contents_with_no_page_numbers_are_no_clauses():
    contents = "Contents\nArticle I Goods\nArticle II Price\nThis agreement is made between the parties."
    body = f"Article I Goods\n{PROSE}\nArticle II Price\n{PROSE}"
    assert headings(contents, body) == [("Article I Goods",), ("Article II Price",)]


def test_a_list_within_a_clause_is_part_of_it():
    items = "1. The first lot comes by road.\n2. The second lot comes by sea."
    text = f"5. Delivery\n5.1 Lots\nThere are two lots:\n{items}\n5.2 Risk\n{PROSE}"
    assert headings(text) == [("5. Delivery", "5.1 Lots"), ("5. Delivery", "5.2 Risk")]


def test_a_schedule_numbers_its_clauses_afresh():
    text = f"12.3 Termination\n{PROSE}\nSchedule 1\n1. Fees\n{PROSE}\n2. Late payment\n{PROSE}"
    assert headings(text) == [
        ("12.3 Termination",),
        ("Schedule 1", "1. Fees"),
        ("Schedule 1", "2. Late payment"),
    ]


@pytest.mark.parametrize(
    "heading", ["PAYMENT", "Payment of the price", "2. Payment", "ARTICLE II\nPayment of the price"]
)
def test_a_heading_goes_with_the_clause_after_it(tmp_path, heading):
    before, after = f"1.1 {PROSE}\n1.2 {PROSE}", f"2.1 {PROSE}\n2.2 {PROSE}"
    found = sections(read_one(tmp_path, "a.pdf", pdf([f"{before}\n{heading}\n{after}"])))
    assert found[1:3] == [
        (1, "1.2", f"1.2 {PROSE}"),
        (1, "2.1", f"{heading}\n2.1 {PROSE}"),
    ]


WORDS = [
    "1",
    "1.",
    "2.",
    "1.1",
    "1.2",
    "Article",
    "Part",
    "IV",
    "IIII",
    "A",
    "§",
    "Term",
    "of",
    "-",
    PROSE,
    "\n",
    "\n",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=40).map(" ".join), max_size=3)
)
def test_any_page_is_covered_by_sections_in_order(pages):
    for page, starts in zip(pages, clause_starts(pages), strict=True):
        offsets = [start.offset for start in starts]
        assert offsets[0] == 0
        assert offsets == sorted(set(offsets))
        assert all(
            page[offset:].strip() and not page[:offset].rpartition("\n")[2].strip() for offset in offsets[1:]
        )
