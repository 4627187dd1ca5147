"""Questions as staff type them, copies that take one place, and asking for more. All is fiction."""

import pytest

from leafscar.v1.audit_pb2 import MISSING_RANKED_TOO_LOW
from tests.services.search.retrieval.test_evidence import CONTRACTS, POLICIES
from tests.support.cli import leafscar
from tests.support.site import FIRM, documents_of

TYPED = {
    "amount": ([f"The crane was hired for £{n * 1070:,}.00." for n in range(1, 16)], "crane for 7490", 6),
    "date": ([f"The lift was serviced on 2025-02-{n:02}." for n in range(1, 16)], "lift on 9th Feb 2025", 8),
    "account": (
        [f"Pay DE{n + 10} 3704 0044 05{n:02} 0130 00." for n in range(15)],
        "DE15370400440505013000",
        5,
    ),
    "telephone": ([f"Ring 0113 496 0{n + 100}." for n in range(15)], "+44 113 4960104", 4),
    "digits": ([f"رقم الطلب {n}" for n in ("٤٤١٧", "٥٨٢٠", "٩٠٦٣", "٧١٢٢")], "رقم الطلب 9063", 2),
    "umlaut": (
        [f"The yard is in {town}." for town in ("Lübben", "Lubin", "Löbau", "Lobenz")],
        "yard in Loebau",
        2,
    ),
    "two letters": ([f"Frau {name} signs." for name in ("Baer", "Bar", "Boehm", "Bohn")], "Frau Böhm", 2),
    "misspelt": ([f"Claim the {what}." for what in ("mileage", "subsistence", "parking")], "subsistance", 1),
    "acronym": (
        [f"The {name} ends in May." for name in ("Key Rota Plan", "Site Access Permit", "Code of Conduct")],
        "When does the SAP end?",
        1,
    ),
    "its words": (
        [f"The {name} is due." for name in ("KRP", "BCP", "DPIA")],
        "business continuity plan due",
        1,
    ),
    "long": (
        [f"Part KT-{4400 + 7 * n}-R is in stock." for n in range(30)],
        " ".join(f"filler{chr(97 + n % 26)}{chr(97 + n // 26 % 26)} x{n}" for n in range(700))
        + " Is KT-4519-R there?",
        17,
    ),
}


@pytest.fixture(scope="module")
async def firm(shared_site):
    async with shared_site.serve() as replica:
        await replica.ingest(CONTRACTS)
        yield replica


@pytest.mark.parametrize("case", TYPED)
async def test_a_value_is_found_as_it_is_typed(firm, case):
    texts, question, wanted = TYPED[case]
    corpus = case.replace(" ", "-")
    await firm.ingest(
        {f"note{chr(97 + at % 26) * (1 + at // 26)}": text for at, text in enumerate(texts)}, corpus
    )
    for policy in ("single-pass", "builtin"):
        assert (await firm.search(question, policy, corpus)).results[0].text == texts[wanted], policy


POLICY = "Staff may claim {} pence a mile for travel in their own car. Claims are paid with the next salary."


@POLICIES
async def test_copies_and_drafts_take_one_place_under_the_newest_that_the_caller_may_read(replica, policy):
    await replica.DeleteDocuments(corpus="firm", document_ids=FIRM)
    await replica.ingest(
        {"board/Travel v9.txt": {"text": POLICY.format(60), "readers": ["board"]}}
        | {"Travel v3.txt": POLICY.format(45), "Travel v2.txt": POLICY.format(40)}
        | {f"archive/{n}/Copy of Travel (2).txt": POLICY.format(35) for n in range(60)}
        | {"cycling.txt": "Those who cycle on business get 20 pence a mile."}
    )
    run = await replica.search("What can staff claim per mile of travel?", policy)
    assert documents_of(run) == ["Travel v3.txt", "cycling.txt"]
    assert len(run.results[0].copies) == 61 and "board/Travel v9.txt" not in run.results[0].copies
    why = await replica.ExplainMissing(run=run.name, document_id="Travel v2.txt")
    assert why.reason == MISSING_RANKED_TOO_LOW and "shown in its place" in why.explanation
    assert "Travel v2.txt" in documents_of(
        await replica.search("Was the rate for travel ever 40 pence?", policy)
    )

    assert (await replica.TraceChunk(run=run.name, chunk_id=why.chunk_id)).moments
    await replica.ingest(
        {"archive/7/Copy of Travel (2).txt": {"text": POLICY.format(35), "readers": ["board"]}}
    )
    assert len((await replica.GetRun(run=run.name)).run.results[0].copies) == 60
    await replica.EraseDocument(corpus="firm", document_id="Travel v2.txt", reason="Asked.")
    assert "Travel v2.txt" not in (await replica.GetRun(run=run.name)).run.results[0].copies
    assert await replica.problems() == []


async def test_records_that_differ_in_a_figure_are_all_shown_and_the_one_asked_for_comes_first(firm):
    advice = "We have today paid the sum of {} to Quill Consulting for advisory work, as our letter provides."
    sums = {
        "Advice.txt": "£5,000.00",
        "Advice (1).txt": "£18,000.00",
        "2023/Advice.txt": "six thousand pounds",
    }
    await firm.ingest({name: advice.format(each) for name, each in sums.items()}, "paid")
    assert sorted(documents_of(await firm.search("What did we pay Quill?", corpus="paid"))) == sorted(sums)
    assert documents_of(await firm.search("payment of 18000", corpus="paid"))[0] == "Advice (1).txt"


async def test_letters_from_one_template_are_not_copies(firm):
    letter = "We act for {} in this matter. Our fees are billed each month, and are due within thirty days."
    await firm.ingest(
        {f"{name}/engagement.txt": letter.format(name) for name in ("Ondrey", "Verrow")}, "letters"
    )
    assert len((await firm.search("When are fees due?", corpus="letters")).results) == 2


@POLICIES
async def test_a_reply_that_only_quotes_is_folded_under_its_message(firm, policy):
    def mail(subject, body):
        return {"title": subject, "text": f"From: desk@example.com\nSubject: {subject}\n\n{body}"}

    news = "We agree to lower the mooring fee to 310 a month from June."
    thread = {
        "first.eml": mail("Mooring", news),
        "thanks.eml": mail("Re: Mooring", f"Thank you.\n\n> {news}"),
        "correction.eml": mail("Re: Mooring", f"No. Do not pay it.\n\n> {news}"),
    }
    await firm.ingest(thread, "mail")
    run = await firm.search("When is the mooring fee lowered?", policy, "mail")
    assert {each.document_id: each.copies for each in run.results} == {
        "first.eml": ["thanks.eml"],
        "correction.eml": [],
    }


@POLICIES
async def test_top_k_is_met_or_the_run_says_why_not(firm, policy):
    await firm.ingest({f"unit-{n}": f"The lease of unit {n} ends in {2030 + n}." for n in range(70)}, "units")
    run = await firm.search("When does each lease end?", policy, "units", top_k=45)
    assert (len(set(documents_of(run))), run.cut_short) == (45, 0)
    assert len((await firm.search("When does each lease end?", policy, "units", top_k=500)).results) == 70
    short = await firm.search("When does each lease end?", policy, "units", top_k=45, budget={"max_turns": 2})
    assert len(short.results) < 45 and short.cut_short


@POLICIES
async def test_per_document_gives_the_best_passage_of_each(firm, policy):
    run = await firm.search("Which law governs each agreement?", policy, per_document=True)
    assert (sorted(documents_of(run)), run.documents_examined) == (sorted(CONTRACTS), 4)
    assert all("governed by the laws" in each.text for each in run.results)
    line = "search", "firm", "governing law", "--per-document", "--filter", "$id!=scan0.pdf"
    assert "3 results, 3 documents examined" in (await leafscar(firm, *line)).out
