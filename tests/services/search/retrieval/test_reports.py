"""Company reports: the right party and period, a firm's glossary, and what a weak run lacks. All is fiction."""

import pytest

from leafscar import errors
from leafscar.cli import sample
from leafscar.client import AsyncClient
from leafscar.corpus.glossary import Terms
from leafscar.readers import read_paths
from leafscar.v1.common_pb2 import Gap
from leafscar.v1.retention_pb2 import Item
from tests.services.search.retrieval.test_evidence import FILLER, POLICIES
from tests.support.cli import leafscar
from tests.support.site import documents_of

ITEMS = "Net sales", "Cost of sales", "Gross profit", "Operating income", "Purchases of equipment"


def report(year):
    rows = (f"{item} | {n * 911 + year:,} | {n * 733:,}" for n, item in enumerate(ITEMS, 2))
    notes = (
        f"{n}. Outlook. In fiscal {year} the shops in area {n} traded well.{FILLER}" for n in range(1, 9)
    )
    return "\n".join([*notes, "STATEMENTS OF INCOME", f"| {year} | {year - 1}", "---|---|---", *rows])


REPORTS = {
    f"{name}.pdf": report(year)
    for name, year in {
        "LINDQVAR_2019_10K": 2019,
        "LINDQVAR_2022_10K": 2022,
        "LINDQVAR_2022Q2_10Q": 2022,
        "LINDQVAR 10K FY17": 2017,
        "BRIGHTSHOP_2022_10K": 2022,
    }.items()
}


@pytest.fixture(scope="module")
async def firm(shared_site):
    async with shared_site.serve() as replica:
        await replica.ingest(REPORTS)
        yield replica


@POLICIES
@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("Lindqvar's gross profit in fiscal 2022", "LINDQVAR_2022_10K"),
        ("What was Lindqvar's gross profit in Q2 of FY2022?", "LINDQVAR_2022Q2_10Q"),
        ("What was the FY2019 gross profit of Lindqvar?", "LINDQVAR_2019_10K"),
        ("What was Lindqvar's gross profit in 2017?", "LINDQVAR 10K FY17"),
        ("What was Lindqvar's gross profit in 2021?", "LINDQVAR_2022_10K"),
        ("What was Bright Shop's gross profit in FY22?", "BRIGHTSHOP_2022_10K"),
    ],
)
async def test_a_party_and_a_period_choose_the_report_and_its_table_comes_whole(
    firm, policy, question, wanted
):
    run = await firm.search(question, policy)
    assert (set(documents_of(run)), run.weak) == ({f"{wanted}.pdf"}, False)
    assert run.results[0].text.startswith("STATEMENTS OF INCOME") and all(
        item in run.results[0].text for item in ITEMS
    )


@POLICIES
async def test_two_parties_each_get_their_share(firm, policy):
    run = await firm.search("Compare Lindqvar's and Bright Shop's operating income", policy)
    assert sorted(name[0] for name in documents_of(run)[:4]) == [*"BBLL"]


@POLICIES
@pytest.mark.parametrize(
    ("question", "kind", "words"),
    [
        ("What was Zorvath's gross profit in 2022?", Gap.KIND_NAME, "Zorvath"),
        ("Zorvath net sales", Gap.KIND_NAME, "Zorvath"),
        ("Zorvath's gross profit", Gap.KIND_NAME, "Zorvath"),
        ("What was Lindqvar's gross profit in 2011?", Gap.KIND_PERIOD, "2011"),
        ("What was the gross profit in FY2031?", Gap.KIND_PERIOD, "2031"),
        ("how do otters crack shells", Gap.KIND_TOPIC, ""),
    ],
)
async def test_a_weak_run_says_what_was_not_found(firm, policy, question, kind, words):
    run = await firm.search(question, policy)
    assert (run.weak, list(run.gaps)) == (True, [Gap(kind=kind, words=words)])


async def test_an_amount_that_is_only_an_example_does_not_make_a_run_weak(firm):
    rules = {
        "gifts": "Taking a client to a meal that costs over $150 a head needs approval from a partner.",
        "leave": "Staff get 25 days of leave a year.",
    }
    await firm.ingest(rules, "rules")
    run = await firm.search("Do I need approval to take a client to a $200 dinner?", corpus="rules")
    assert (documents_of(run)[0], run.weak) == ("gifts", False)


async def test_no_hop_on_the_way_to_an_answer_scores_as_noise(firm):
    async with AsyncClient(firm.address, token=firm.token) as client:
        await client.ingest("sample", read_paths(sample.FOLDER))
    question = "How much can we claim from the firm that built the software that paid pensioners twice?"
    incident, system, contract, *_ = (await firm.search(question, "builtin", "sample")).results
    assert "Ondrey" in contract.title and 0.4 <= min(system.score, contract.score) < incident.score


async def test_a_glossary_is_versioned_shown_where_it_helped_and_erasable(replica, tmp_path):
    await replica.ingest(REPORTS)
    question = "What was Lindqvar's kitspend in 2019?"
    before = await replica.search(question)
    (file := tmp_path / "terms.txt").write_text(
        "# Ours\r\nkitspend; kit money = purchases of equipment; Ines Varga\r\n", "utf-16"
    )
    await leafscar(replica, "corpus", "glossary", "firm", file)
    run = await replica.search(question)
    assert before.weak and not run.weak and "Purchases of equipment" in run.results[0].text
    told = (await leafscar(replica, "audit", "chunk", run.name, run.results[0].chunk_id)).out
    assert "has “kitspend”. This chunk has “purchases of equipment”." in " ".join(told.split())

    first = (await replica.GetGlossary(corpus="firm")).glossary
    second = (await replica.SetGlossary(corpus="firm", text="capex = purchases")).glossary
    assert (await replica.search(question)).weak
    assert not (await replica.search(question, as_of=first.create_time)).weak
    assert (await replica.GetGlossary(corpus="firm", version=second.previous)).glossary == first
    with pytest.raises(errors.PermissionDenied):
        await (await replica.user("app", "search")).GetGlossary(corpus="firm", version=first.version)

    found = [each.item.kind for each in await replica.FindText(text="Ines Varga")]
    assert Item.KIND_GLOSSARY in found
    erase = "erase-found", "Ines Varga", "--reason", "Asked", "--yes"
    hold = (await replica.PlaceHold(corpus="firm", held_run=run.name, reason="A dispute.")).hold_id
    assert "1 glossary" in (await leafscar(replica, *erase, status=1)).err
    await replica.ReleaseHold(corpus="firm", hold_id=hold, reason="Settled.")
    done = await leafscar(replica, *erase)
    assert "1 version of the glossary" in " ".join((done.out + done.err).split())
    erased = (await replica.GetGlossary(corpus="firm", version=first.version)).glossary
    assert (erased.erased, erased.text) == (True, "")
    assert "capex" in (await leafscar(replica, "corpus", "glossary", "firm")).out
    assert await replica.problems() == []


@pytest.mark.parametrize("line", ["capex", "a = b = c", "= b", "a = ;", "a b c d e f g h i = j"])
def test_a_line_that_cannot_be_read_is_named(line):
    with pytest.raises(errors.InvalidArgument, match="Line 2 of the glossary"):
        Terms(f"a = b\n{line}")


def test_a_term_matches_whole_and_the_longest_wins():
    terms = Terms("turnover = sales\nasset turnover; P&L = assets\nar = receivables")
    assert [each.term for each in terms.of("Are Asset Turnovers in the p&l?")] == ["asset turnover", "P&L"]
