"""Which documents a question names. The parties are fiction."""

import random
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest

from leafscar.corpus.catalog import Catalog
from leafscar.corpus.index import register
from leafscar.corpus.index.codes import codes_in
from leafscar.corpus.scope import Scope, Snapshot
from leafscar.search.retrieval.focus import Focuser
from tests.support.site import eventually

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


def long(opening, **fields):
    """A document of three pages, and so of three chunks."""
    text = f"{opening} It is so. It is as it was."
    return {"text": text, "sections": [{"start": len(opening) + at, "page": at} for at in (1, 11)], **fields}


async def focus_of(replica, question, corpus="firm"):
    corpus = await replica.service.parts[Catalog].refreshed(SimpleNamespace(id=corpus))
    return await replica.service.parts[Focuser].focus(
        Scope((Snapshot(corpus, corpus.version),), (), ()), question
    )


@pytest.fixture(scope="module")
async def named(shared_site):
    async with shared_site.serve() as replica:
        await replica.ingest(
            {id_: long(OPENING.format(kind=kind, a=a, b=b)) for id_, kind, a, b in CONTRACTS.values()}
        )
        shared_site.sql("SELECT setval('version_numbers', 9)")
        await replica.ingest(
            {id_: long("ANNUAL REPORT for the fiscal year.", title="0001558370") for id_ in FILINGS.values()}
        )
        yield partial(focus_of, replica)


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
async def test_a_question_names_a_document_by_its_file_its_title_or_its_parties(
    named, written, question, versions, kept, dropped
):
    focus = await named(written(question))
    assert sorted(focus.versions) == versions
    assert (kept in focus.rest.lower(), dropped in focus.rest.lower()) == (True, False)


async def test_a_comparison_names_both_and_other_years_are_namesakes(named):
    assert sorted((await named("Is the cap higher for Quillon Cards or Brackwater?")).versions) == [1, 2]
    assert sorted((await named("Lindqvar's debt in 2023")).namesakes) == [16, 17]
    assert (await named("Brackwater")).rest == "Brackwater"


@pytest.mark.parametrize(
    "question",
    ["What is the governing law?", "Which agreement has the longest term?", "What happened in 2022?", "?"],
)
async def test_it_stands_back_where_none_is_named(named, question):
    assert await named(question) is None


def made_up(rng, count):
    return ["".join(rng.choices("bcdfgklmnprstvz", k=7)).title() for _ in range(count)]


async def test_cards_follow_ingests_deletions_and_erasures_and_a_rebuild_makes_the_same(site, replica):
    rng, current = random.Random(1), set()
    names = made_up(rng, 300)
    for size in (280, 40, 40):
        some = rng.sample(names, size)
        kept = {name: long(f"Signed in round {size}.") for name in some[5:]}
        await replica.ingest(kept | dict.fromkeys(some[:5], "Now short."))
        current = (current - set(some[:5])) | kept.keys()
        await replica.DeleteDocuments(corpus="firm", document_ids=[deleted := min(current)])
        current.remove(deleted)
    await replica.EraseDocument(corpus="firm", document_id=(erased := max(current)), reason="A request.")
    current.remove(erased)
    stored = site.sql("SELECT * FROM cards ORDER BY version"), site.sql("SELECT cards FROM registers")
    assert site.sql("SELECT count(*) FROM cards WHERE valid_to IS NULL") == stored[1] == [(len(current),)]
    assert {name for name in names if await focus_of(replica, f"the rent of {name}")} == current
    await replica.Rebuild()
    assert (
        site.sql("SELECT * FROM cards ORDER BY version"),
        site.sql("SELECT cards FROM registers"),
    ) == stored


async def test_a_new_replica_names_a_document_without_reading_any_and_makes_the_cards_of_an_older_release(
    site,
):
    async with site.serve() as replica:
        await replica.ingest({"dock.pdf": long("Lease of Ondrey."), "yard.pdf": long("Lease of Verrow.")})
    site.sql("DELETE FROM cards; DELETE FROM registers")
    async with site.serve():
        await eventually(lambda: site.sql("SELECT cards FROM registers WHERE version > 0") == [(2,)])
    site.tamper("DELETE FROM passages")
    async with site.serve() as replica:
        assert (await focus_of(replica, "What is Verrow's rent?")).versions == (2,)


async def test_a_word_that_too_many_share_names_nothing_and_corpora_do_not_mix(replica, monkeypatch):
    monkeypatch.setattr(register, "COUNTED", 20)
    names = made_up(random.Random(3), 30)
    await replica.ingest(
        {f"{n}.pdf": long(f"Between Brackwater and {name}.") for n, name in enumerate(names)}
    )
    await replica.ingest(
        {"only.pdf": long("Between Brackwater and us."), "b": long("Another.")}, corpus="other"
    )
    for _ in range(2):  # The second time, the word is known to be common.
        assert await focus_of(replica, "What does Brackwater owe?") is None
        assert len((await focus_of(replica, f"What does Brackwater owe {names[7]}?")).versions) == 1
    assert len((await focus_of(replica, "What does Brackwater owe?", "other")).versions) == 1
    assert await focus_of(replica, f"What does {names[7]} owe?", "other") is None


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


async def test_a_search_of_the_past_goes_by_the_names_of_its_time(site, replica):
    others = {"yard.pdf": long("Lease of Verrow."), "mill.pdf": long("Lease of Lindqvar.")}
    await replica.ingest({"dock.pdf": long("Lease of Ondrey."), **others})
    then = datetime.now(UTC)
    await replica.ingest({"dock.pdf": long("Lease of Brackwater.")})
    await replica.DeleteDocuments(corpus="firm", document_ids=["yard.pdf"])

    async def named(party, as_of=None):
        asked = {"query": f"What is the rent of {party}?", "policy": "single-pass", "as_of": as_of}
        updates = await replica.Search(corpus="firm", **asked)
        return [version for each in updates for version in each.event.tool_call_finished.focus]

    parties = "Ondrey", "Verrow", "Brackwater"
    assert [await named(each, then) for each in parties] == [[7], [8], []]
    assert [await named(each) for each in parties] == [[], [], [10]]
    await replica.EraseDocument(corpus="firm", document_id="dock.pdf", reason="A request.")
    assert await named("Ondrey", then) == []
    assert site.sql("SELECT version FROM cards ORDER BY version") == [(8,), (9,)]


@pytest.mark.parametrize(
    ("second", "lacking"), [("Lindqvar", ["Lindqvar"]), ("Verrow", []), ("Hochschule Verrow", [])]
)
async def test_a_comparison_says_which_party_was_not_found(replica, second, lacking):
    await replica.ingest({"dock.pdf": long("Rent of Ondrey."), "yard.pdf": long("Rent of Verrow.")})
    asked = {"query": f"Compare the rent of Ondrey and {second}", "policy": "single-pass"}
    run = (await replica.RunSearch(corpus="firm", **asked)).run
    assert [gap.words for gap in run.gaps if gap.words] == lacking
