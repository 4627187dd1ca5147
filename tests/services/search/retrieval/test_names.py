"""Which documents a question names. The parties are fiction."""

import random

import pytest

from leafscar.corpus.index.codes import codes_in
from leafscar.search.retrieval.names import Card, Register, choose

OPENING = "{kind} This Agreement is made between {a} and {b}. Contents: 1. Term 2. Governing Law. The parties agree."
CONTRACTS = {
    1: ("QuillonCards_2021_EX-10.3.pdf", "Supply Agreement", "Quillon Cards, Inc.", "Harbourline Bank"),
    2: ("scan0042.pdf", "Hosting Agreement", "Brackwater Hosting LLC", "Harbourline Bank"),
    3: ("leases/2019/dock.docx", "Lease Agreement", "Blue Meadow Estates", "Ondrey Systems"),
    4: ("nda-verrow.pdf", "Non-Disclosure Agreement", "the Company", "the Recipient"),
}
FILINGS = {10 + n: f"{company}_{year}_10K" for n, (company, year) in enumerate(
    (company, year) for company in ("4Q", "TALLISPRINT", "Lindqvar") for year in (2021, 2022, 2023)
)}  # fmt: skip


@pytest.fixture(scope="module")
def register():
    cards = {
        v: Card.of(id_, "", OPENING.format(kind=kind, a=a, b=b)) for v, (id_, kind, a, b) in CONTRACTS.items()
    }
    cards |= {
        v: Card.of(id_, "0001558370", "ANNUAL REPORT for the fiscal year.") for v, id_ in FILINGS.items()
    }
    register = Register()
    register.update(cards)
    return register


def named(register, question):
    return choose(question, register.matches(question))


@pytest.mark.parametrize("written", [str, str.lower])
@pytest.mark.parametrize(
    ("question", "versions", "kept", "dropped"),
    [
        (
            "Which law governs the contract between Quillon Cards and Harbourline Bank?",
            [1],
            "law governs",
            "quillon",
        ),
        ("Is liability capped in the Brackwater hosting agreement?", [2], "liability capped", "hosting"),
        ("When does the Blue Meadow lease expire?", [3], "expire", "meadow"),
        ("Consider Verrow's NDA; may copies be kept?", [4], "copies be kept", "verrow"),
        ("What is the governing law for Ondrey?", [3], "governing law", "ondrey"),
        ("What must Harbourline Bank pay?", [1, 2], "pay", "harbourline"),
        ("What was Tallis Print's capital expenditure in FY2022?", [14], "capital expenditure", "tallis"),
        ("What was the revenue of 4Q in 2021?", [10], "revenue", "4q"),
        ("How has Lindqvar's margin changed?", [16, 17, 18], "margin", "lindqvar"),
    ],
)
def test_a_question_names_a_document_by_its_file_its_title_or_its_parties(
    register, written, question, versions, kept, dropped
):
    focus = named(register, written(question))
    assert sorted(focus.versions) == versions
    assert (kept in focus.rest.lower(), dropped in focus.rest.lower()) == (True, False)


def test_a_comparison_names_both_and_other_years_are_namesakes(register):
    assert sorted(named(register, "Is the cap higher for Quillon Cards or Brackwater?").versions) == [1, 2]
    assert sorted(named(register, "Lindqvar's debt in 2023").namesakes) == [16, 17]
    assert named(register, "Brackwater").rest == "Brackwater"


@pytest.mark.parametrize(
    "question",
    ["What is the governing law?", "Which agreement has the longest term?", "What happened in 2022?", "?"],
)
def test_it_stands_back_where_none_is_named(register, question):
    assert named(register, question) is None


def test_a_register_that_was_changed_card_by_card_answers_as_a_fresh_one():
    rng, cards, changed = random.Random(1), {}, Register()
    names = ["".join(rng.choices("bcdfgklmnprstvz", k=7)).title() for _ in range(900)]
    for _ in range(12):
        some = {v: rng.choice([None, *[Card.of(names[v], "", "")] * 4]) for v in rng.sample(range(900), 200)}
        changed.update(some)
        cards = {version: card for version, card in (cards | some).items() if card}
    assert len(changed) == len(cards) > 512
    for version, name in enumerate(names):
        assert [match.version for match in changed.matches(f"the rent of {name}")] == [version] * (
            version in cards
        )


@pytest.mark.parametrize(
    ("typed", "written", "other"),
    [
        ("KT4519R", "Part KT-4519-R.", "Part KT-4591-R."),
        ("kt-4519-r", "Part KT4519R", "Part KT4519"),
        ("PO-24-37", "PO‑24‑37", "PO-37-24"),
        ("12.3(b)", "under 12.3 (b)(ii),", "under 12.3(a) and 1.2(b)"),
        ("late_fee", "late_fee", "fee_late"),
    ],
)
def test_an_identifier_matches_as_it_is_typed(typed, written, other):
    assert set(codes_in(typed)) & set(codes_in(written, with_parents=True))
    assert not set(codes_in(typed)) & set(codes_in(other, with_parents=True))


def test_any_text_gives_short_terms_with_no_space():
    rng = random.Random(2)
    for _ in range(500):
        text = "".join(rng.choices("aB7-./_() \n&é中\0", k=rng.randrange(300)))
        assert all(
            0 < len(term) < 1000 and term.split() == [term] for term in codes_in(text, with_parents=True)
        )
