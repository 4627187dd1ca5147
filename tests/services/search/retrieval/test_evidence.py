"""Finding the clause among long documents that look alike, and saying when there is none. All is fiction."""

import pytest
from openpyxl import Workbook

from leafscar.client import AsyncClient
from leafscar.readers import read_paths
from tests.services.search.retrieval.test_filters import where
from tests.support.site import documents_of

FILLER = (
    " This clause binds the parties and their successors, and is to be read with the schedules attached." * 3
)
PARTIES = {
    "Quillon Cards": "Ireland",
    "Brackwater Hosting": "Norway",
    "Ondrey Systems": "Japan",
    "Tallis Print": "Peru",
}


def contract(party, land):
    clauses = [
        f"SERVICES AGREEMENT between {party} and the Bank. {party} is the Supplier, and {party} signs below.",
        *(
            f"Schedule {n}. The Supplier delivers batch {n} on time and keeps records of it."
            for n in range(8)
        ),
        f"Governing law. This agreement is governed by the laws of {land}.",
        "Insurance. The Supplier keeps public liability insurance.",
    ]
    return "\n\n".join(f"{n}. {clause}{FILLER}" for n, clause in enumerate(clauses, 1))


CONTRACTS = {f"scan{n}.pdf": contract(*each) for n, each in enumerate(PARTIES.items())}
POLICIES = pytest.mark.parametrize("policy", ["single-pass", "builtin"])


@pytest.fixture(scope="module")
async def firm(shared_site):
    async with shared_site.serve() as replica:
        await replica.ingest(CONTRACTS)
        yield replica


@POLICIES
async def test_the_named_contract_s_clause_comes_first(firm, policy):
    for party, land in PARTIES.items():
        run = await firm.search(f"Which law governs the agreement with {party}?", policy)
        assert f"laws of {land}" in run.results[0].text
        assert (len(set(documents_of(run))), run.weak) == (1, False)


async def test_the_record_says_what_was_decided_and_a_caller_s_own_agent_gains_too(firm):
    run = (await firm.OpenRun(corpus="firm", query="What insurance must Tallis Print keep?")).run.name
    found = (await firm.tool("search_corpus", run, query="insurance under the Tallis Print agreement")).result
    assert (found.focus, found.content.names, len(found.shown)) == ([4], ["Tallis Print"], 10)
    [moment] = (await firm.TraceChunk(run=run, chunk_id=found.shown[0].id)).moments
    assert (moment.named, moment.names, "Tallis" in moment.rest) == (True, ["Tallis Print"], False)
    assert (await firm.tool("search_corpus", query="governing law")).result.focus == []
    [by_grep] = (await firm.tool("grep_corpus", run, pattern="laws of Japan")).result.shown
    assert 0 < by_grep.score < found.shown[0].score <= 1
    assert await firm.problems() == []


async def test_a_search_goes_on_to_the_others_once_the_named_document_is_spent(firm):
    run = (await firm.OpenRun(corpus="firm", query="q")).run.name
    await firm.tool("read_document", run, doc_id="4")
    found = (await firm.tool("search_corpus", run, query="insurance under the Tallis Print agreement")).result
    assert (found.focus, len(found.shown)) == ([], 10)


async def test_a_document_that_cannot_be_found_cannot_be_named(replica):
    await replica.ingest(CONTRACTS | {"scan0.pdf": {"text": CONTRACTS["scan0.pdf"], "readers": ["board"]}})
    await replica.ingest({"scan1.pdf": {"text": CONTRACTS["scan1.pdf"], "metadata": {"year": 2020}}})
    insider = await replica.user("in", "search", groups=["board"])

    async def focus(caller, party, **options):
        return (await caller.tool("search_corpus", query=f"the law for {party}", **options)).result.focus

    assert (await focus(insider, "Quillon Cards"), await focus(replica, "Quillon Cards")) == ([7], [])
    assert await focus(replica, "Ondrey Systems", filters=[where("year", "EQUALS", 2020)]) == []
    await replica.DeleteDocuments(corpus="firm", document_ids=["scan2.pdf"])
    await replica.EraseDocument(corpus="firm", document_id="scan3.pdf", reason="Asked.")
    assert (await focus(replica, "Ondrey Systems"), await focus(replica, "Tallis Print")) == ([], [])
    assert await focus(replica, "Brackwater Hosting") == [11]


@POLICIES
@pytest.mark.parametrize("others", [0, 12])
async def test_what_another_document_says_of_the_named_party_is_still_found(replica, policy, others):
    mail = {f"mail {n}": f"Quillon Cards sent invoice {n}, which was approved." for n in range(others)}
    await replica.ingest(
        CONTRACTS | mail | {"minutes": "The treasurer approved the renewal with Quillon Cards."}
    )
    assert (
        "minutes"
        in documents_of(await replica.search("Who approved the renewal with Quillon Cards?", policy))[:3]
    )


@POLICIES
@pytest.mark.parametrize(
    "question",
    [
        "How long is parental leave in Sweden?",
        "how do otters crack shells",
        "Which law governs the Zorvath agreement?",
    ],
)
async def test_a_run_says_when_nothing_fits(firm, policy, question):
    run = await firm.search(question, policy)
    assert run.weak
    assert all(result.HasField("score") and result.score < 0.4 for result in run.results)


def handbook(folder):
    staff = ("Apprentices", "Drivers", "Engineers", "Managers", "Porters")
    parts = (
        f"## {who}\n\nThese apply at once.\n\n### Notice\n\nGive {n} weeks in writing.\n"
        for n, who in enumerate(staff, 2)
    )
    (folder / "handbook.md").write_text("# Handbook\n\n" + "\n".join(parts))


def tables(folder):
    for n, measure in enumerate(("Rainfall", "Sunshine", "Snowfall")):
        rows = "".join(
            f"| {'Wrenfield' if at == 250 else f'Town {at}'} | {at * 7 % 90 + n} |\n" for at in range(300)
        )
        (folder / f"table-{n}.md").write_text(f"| Place | {measure} |\n|---|---|\n{rows}")


def sheets(folder):
    book = Workbook()
    for n, land in enumerate(("France", "Poland", "Spain", "Ghana")):
        sheet = book.create_sheet(land)
        for row in (("Expense", "Limit"), ("Hotel", 100 + n), ("Meals", 40 + n)):
            sheet.append(row)
    book.save(folder / "limits.xlsx")


def files(**texts):
    return lambda folder: [(folder / name).write_text(text) for name, text in texts.items()]


CASES = {
    "citation": (
        files(
            **{
                f"{c}.txt": f"Clause {c}. The contractor keeps records."
                for c in ("12.3(a)", "12.3(b)", "3.12(b)", "12.4(b)")
            }
        ),
        "What does clause 12.3(b) require?",
        "12.3(b)",
    ),
    "order of parts": (
        files(
            **{
                f"{n}.txt": f"Order PO-{a}-{b} was shipped."
                for n, (a, b) in enumerate([(37, 24), (24, 37), (24, 24)])
            }
        ),
        "Was order PO-24-37 shipped?",
        "PO-24-37",
    ),
    "spelling": (
        files(**{f"{n}.txt": f"Part KT-{4400 + 7 * n}-R is in stock." for n in range(30)}),
        "KT4519R",
        "KT-4519-R",
    ),
    "underscores": (
        files(
            **{
                "a.csv": "ref,late_fee_waiver_amount\nA1,35\nA2,0",
                "b.txt": "The fee is due.",
                "c.txt": "He was late.",
            }
        ),
        "late fee waiver",
        "late_fee_waiver",
    ),
    "file name": (
        files(
            **{
                f"{t} lease.md": f"# Lease\nThe rent is £{n}00."
                for n, t in enumerate(("Cromer", "Exmouth", "Filey", "Hythe"), 1)
            }
        ),
        "rent under the Exmouth lease",
        "£200",
    ),
    "sheet name": (sheets, "hotel limit in Poland", "Limit: 101"),
    "parent heading": (handbook, "How much notice must engineers give?", "Give 4 weeks"),
    "long table": (tables, "Wrenfield snowfall", "| Wrenfield | 42 |"),
}


@pytest.mark.parametrize("case", CASES)
async def test_what_people_search_by_is_indexed(firm, tmp_path, case):
    write, question, wanted = CASES[case]
    write(tmp_path)
    async with AsyncClient(firm.address, token=firm.token) as client:
        await client.ingest(corpus := case.replace(" ", "-"), read_paths([tmp_path]))
    for policy in ("single-pass", "builtin"):
        assert wanted in (await firm.search(question, policy, corpus)).results[0].text, policy
