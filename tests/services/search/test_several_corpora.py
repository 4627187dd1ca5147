"""One run over several corpora. The rule model covers their roles, holds and retention periods."""

import pytest
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.v1.audit_pb2 import MISSING_RETURNED
from tests.support.site import FIRM, documents_of
from tests.support.two_corpora import BOTH, ingest_both

TWO = {"corpus": "firm", "other_corpora": ["more"]}
MORE = {
    "purchase": {
        "text": "Zyxwvut Shipping is the largest lessee of Tern Leasing.",
        "metadata": {"kind": "memo"},
    },
    "home": "Zyxwvut Shipping has its head office in Bergen.",
}


@pytest.fixture
async def two(replica):
    await replica.ingest(MORE, "more")
    return replica


async def test_a_chain_leads_from_one_corpus_to_the_other_and_each_result_names_its_own(two):
    run = await two.search(
        "Where is the largest lessee of the firm that Harbourline Bank bought based?", "builtin", **TWO
    )
    found = {(result.corpus, result.document_id) for result in run.results[:4]}
    assert (run.corpora, found >= {("firm", "purchase"), ("more", "purchase"), ("more", "home")}) == (
        ["firm", "more"],
        True,
    )
    assert [list(each.corpora) for each in (await two.ListRuns(corpus="more")).runs] == [["firm", "more"]]
    assert [
        day.runs
        for corpus in ("firm", "more", "")
        for day in (await two.GetActivity(corpus=corpus, days=1)).days
    ] == [1] * 3

    with pytest.raises(errors.InvalidArgument, match="firm and more each have"):
        await two.ExplainMissing(run=run.name, document_id="purchase")
    for asked in ({"document_id": "purchase", "in_corpus": "more"}, {"document_id": "home"}):
        why = await two.ExplainMissing(run=run.name, **asked)
        assert (why.reason, why.corpus) == (MISSING_RETURNED, "more")
    assert await two.problems() == []


async def test_each_corpus_is_pinned_and_every_tool_reaches_both(two):
    run = (await two.OpenRun(**TWO, query="Zyxwvut")).run.name
    await two.ingest({"late": "Zyxwvut came late."}, "more")
    assert sorted(documents_of(await two.tool("grep_corpus", run, pattern="zyxwvut"))) == [
        "chair",
        "home",
        "purchase",
    ]
    assert "late" not in documents_of(await two.tool("search_corpus", run, query="came late"))
    assert documents_of(await two.tool("read_document", run, doc_id=f"{len(FIRM) + 2}")) == ["home"]


async def test_a_filter_needs_its_field_in_only_one_corpus_and_a_glossary_in_one_serves_all(two):
    memos = [{"field": "kind", "operator": "OPERATOR_EQUALS", "values": [{"string_value": "memo"}]}]
    assert [(each.corpus, each.document_id) for each in (await two.search(**TWO, filters=memos)).results] == [
        ("more", "purchase")
    ]
    await two.SetGlossary(corpus="more", text="grub = staff canteen")
    assert documents_of(await two.search("grub", **TWO))[0] == "canteen"


async def test_a_refusal_names_the_corpus(two):
    searcher = await two.user("app", "search")
    with pytest.raises(errors.PermissionDenied, match="search role on more too"):
        await searcher.search(**TWO)
    with pytest.raises(errors.NotFound, match="no corpus 'mroe'"):
        await two.search(other_corpora=["mroe"])
    assert list((await two.search(other_corpora=["firm"])).corpora) == ["firm"]
    await two.DeleteCorpus(corpus="more")
    with pytest.raises(errors.NotFound, match="no corpus 'more'"):
        await two.search(**TWO)


async def test_an_app_must_vouch_for_a_group_in_every_corpus(two):
    app = await two.user("app", "search", corpus="*")
    for corpus, groups in (("firm", ["legal"]), ("more", [])):
        await two.GrantRole(
            corpus=corpus, grant={"principal": "key:app", "role": "ROLE_DELEGATE", "groups": groups}
        )
    with pytest.raises(errors.PermissionDenied, match="may not vouch for the group 'legal'"):
        await app.acting_for("ines", "legal").search(**TWO)
    assert (await app.acting_for("ines").search(**TWO)).user == "ines"


async def test_an_auditor_of_one_corpus_sees_that_the_run_took_place_and_cannot_probe_its_words(two):
    run = await two.search("Zyxwvut", **TWO, labels={"matter": "17"})
    auditor = await two.user("auditor", "audit")
    [listed] = (await auditor.ListRuns(corpus="firm", with_documents=True)).runs
    assert (listed.name, listed.withheld, listed.query, listed.labels, listed.documents) == (
        run.name,
        True,
        "",
        {},
        [],
    )
    for selector in ({"words": "Zyxwvut"}, {"labels": {"matter": "17"}}):
        listing = await auditor.ListRuns(corpus="firm", selector=selector)
        assert (listing.runs, listing.closed_runs) == ([], 1)
    with pytest.raises(errors.PermissionDenied, match="might lack runs"):
        await auditor.ExportPackage(corpus="firm", selector=selector)
    officer = await two.user("officer", "records")
    for text in ("Zyxwvut", "Nowhere"):
        found = await officer.FindText(corpus="firm", text=text)
        assert ([each for each in found if each.item.run], found[-1].closed_runs) == ([], 1)
    assert (await officer.PlaceHold(corpus="firm", runs=selector, reason="A matter.")).runs == 0
    with pytest.raises(errors.PermissionDenied, match="audit role on more too"):
        await auditor.DescribeRun(run=run.name)


async def test_a_run_of_two_corpora_is_found_once_and_names_the_other_s_hold_without_its_reason(two):
    run = await two.search("Okafor", **TWO)
    await two.PlaceHold(corpus="more", reason="A secret matter.")
    assert [item.run for item in await two.parts("item", "FindText", text="Okafor") if item.run] == [run.name]
    items = await two.parts("item", "EraseFound", corpus="firm", text="Okafor", preview=True)
    assert {(hold.corpus, hold.reason) for item in items for hold in item.holds} == {("more", "")}


async def test_only_the_index_that_was_lost_is_made_again(site, two):
    kept = site.index_of("firm")
    with OpenSearch(site.opensearch_url) as opensearch:
        opensearch.indices.delete(index=site.index_of("more"))
    assert documents_of(await two.search("Bergen", **TWO))[0] == "home"
    assert site.index_of("firm") == kept


async def test_a_read_around_a_chunk_gives_just_its_neighbours(site):
    async with site.serve() as replica:
        await ingest_both(replica)
        run = (await replica.OpenRun(**BOTH, query="clauses")).run.name
        for chunk, wanted in (("1_2", ["1_1", "1_2", "1_3"]), ("2_0", ["2_0", "2_1"])):
            assert [
                each.id
                for each in (await replica.tool("read_document", run, doc_id=chunk, around=1)).result.shown
            ] == wanted
        assert "up to 10" in (await replica.tool("read_document", run, doc_id="1_2", around=11)).text
