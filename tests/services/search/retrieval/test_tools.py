"""Search, grep and read over real indexes."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.cli.sample import EVIDENCE, FOLDER, QUESTION
from leafscar.readers import read_paths
from leafscar.v1 import common_pb2 as common
from leafscar.v1.run_facts_pb2 import OUTCOME_INVALID
from tests.services.search.models.test_http_models import serving
from tests.support.completions import answer, calls, grep, read, search
from tests.support.site import FIRM, Script, documents_of

FILLER = "The committee reviewed the quarterly figures and adjourned. "


def found_by_words(response):
    result = response.result
    ranks = dict(zip(result.candidates, result.lexical_ranks, strict=True))
    return [chunk.passage.document for chunk in result.shown if ranks[chunk.id]]


async def test_the_demo_question_takes_hops_and_builtin_makes_them(replica):
    await replica.CreateCorpus(name="sample")
    await replica.Ingest(corpus="sample", documents=read_paths([FOLDER]))
    once = await replica.search(QUESTION, corpus="sample")
    hopped = await replica.search(QUESTION, policy="builtin", corpus="sample")
    assert set(EVIDENCE) & set(documents_of(once)) == {EVIDENCE[0]}
    assert documents_of(hopped)[:3] == list(EVIDENCE)
    assert hopped.chunks_pruned


async def test_words_and_meaning_each_find_what_the_other_cannot(shared_replica):
    assert documents_of(await shared_replica.search("TL-204"))[0] == "cap"
    by_meaning = await shared_replica.tool("search_corpus", query="cafeteria lunch hours")
    assert (documents_of(by_meaning)[0], found_by_words(by_meaning)) == ("canteen", [])


async def test_the_end_of_a_full_chunk_counts_in_dense_retrieval(replica):
    ending = "Penguins huddle on the ice to keep their eggs warm. " * 10
    await replica.ingest({"same start": FILLER * 40, "minutes": FILLER * 28 + ending})
    assert (await replica.GetDocument(corpus="firm", document_id="minutes")).document.chunks == 1
    found = await replica.tool("search_corpus", query="Antarctic seabirds incubating")
    assert (documents_of(found)[0], found_by_words(found)) == ("minutes", [])


async def test_a_search_records_where_chunks_that_it_had_shown_would_stand(site):
    script = Script(calls(search("canteen"), search("parking")), calls(search("fleet")), answer())
    async with site.serve(script=script) as replica:
        await replica.ingest(FIRM)
        results = await replica.events((await replica.search(policy="script")).name, "tool_call_finished")
    assert [len(result.shown) for result in results] == [len(FIRM), 0, 0]
    assert [(result.echoes[0].chunk, result.echoes[0].rank) for result in results[1:]] == [
        ("5_0", 1),
        ("2_0", 1),
    ]


async def test_other_scripts_and_accents_are_found_by_search_and_grep(replica):
    texts = {
        "zh": "本合同适用中华人民共和国法律，违约金为百分之五。",
        "ja": "本契約の準拠法は日本法とし、ベンダーが損害を賠償する。",
        "fr": "La socie\u0301te\u0301 paie les indemnités à Besançon.",
        "ru": "Договор вступает в силу немедленно.",
    }
    await replica.ingest(texts)
    for words, wanted in [
        ("违约金", "zh"),
        ("準拠法", "ja"),
        ("ベンダー", "ja"),
        ("SOCIÉTÉ", "fr"),
        ("договор", "ru"),
    ]:
        assert found_by_words(await replica.tool("search_corpus", query=words))[:1] == [wanted]
        assert documents_of(await replica.tool("grep_corpus", pattern=rf"\b{words}\b")) == [wanted]
    assert found_by_words(await replica.tool("search_corpus", query="besancon")) == ["fr"]


async def test_a_corpus_stems_in_its_own_language(replica):
    await replica.CreateCorpus(name="french", analyzer="french")
    await replica.ingest({"horses": "Les chevaux courent."}, corpus="french")
    assert found_by_words(await replica.tool("search_corpus", corpus="french", query="cheval")) == ["horses"]


@pytest.mark.parametrize(
    "query", ["契約書の条項" * 1000, "a.b-c " * 2500, "ﬃ½" * 3000, '"(* AND ~', "…"], ids=len
)
async def test_long_and_odd_queries_are_served(shared_replica, query):
    assert len((await shared_replica.search(query)).results) == len(FIRM)


async def test_grep_takes_like_characters_as_text_and_explains_a_bad_pattern(replica):
    await replica.ingest({"rate": r"A 5% fee_rate in C:\fees."})
    assert documents_of(await replica.tool("grep_corpus", pattern=r"5% fee_rate in c:\\fees")) == ["rate"]
    assert documents_of(await replica.tool("grep_corpus", pattern=r"\d\d:\d\d")) == ["canteen"]
    assert len(documents_of(await replica.tool("grep_corpus", pattern="."))) == 5
    for pattern, words in (("fee(?!s)", "Lookahead"), ("a" * 5000, "limit is 4,096")):
        refused = await replica.tool("grep_corpus", pattern=pattern)
        assert (refused.result.outcome, words in refused.text) == (OUTCOME_INVALID, True)


async def test_a_grep_that_meets_its_deadline_says_so(site):
    async with site.serve(grep_seconds=1e-9) as replica:
        await replica.ingest(FIRM)
        cut = await replica.tool("grep_corpus", pattern=r"\d{9}")
    assert list(cut.result.degradations) == [common.DEGRADATION_GREP_CUT_SHORT]


async def rerank_by_zebras(request):
    texts = (await request.json())["documents"]
    return web.json_response(
        {"results": [{"index": n, "relevance_score": t.count("zebra")} for n, t in enumerate(texts)]}
    )


@pytest.mark.parametrize(("reranked", "wanted"), [(False, "Demurrage"), (True, "zebra")])
async def test_a_long_read_keeps_the_best_chunks_in_reading_order(site, reranked, wanted):
    parts = [FILLER * 45] * 14 + ["Demurrage is due daily. " * 60, FILLER * 44 + "A zebra."]
    async with (
        serving("/v1/rerank", rerank_by_zebras) as url,
        site.serve(**({"reranker": "m", "reranker_url": url} if reranked else {})) as replica,
    ):
        await replica.ingest({"long": "\n\n".join(parts)})
        run = (await replica.OpenRun(corpus="firm", query="demurrage")).run.name
        shown = (await replica.tool("read_document", run, doc_id="1_0")).result.shown
    assert 3000 < sum(chunk.tokens for chunk in shown) <= 4096
    assert any(wanted in chunk.passage.text for chunk in shown)
    assert [chunk.passage.start for chunk in shown] == sorted(chunk.passage.start for chunk in shown)


async def test_a_caller_who_may_see_one_percent_gets_a_full_page(replica):
    documents = {
        str(n): {
            "text": f"Vessel lease {n % 50}" if n % 100 else f"Memo {n}",
            "readers": ["many" if n % 100 else "few"],
        }
        for n in range(1000)
    }
    await replica.ingest(documents, corpus="big")
    user = await replica.user("ada", "search", groups=["few"], corpus="big")
    assert sorted(map(int, documents_of(await user.search(corpus="big")))) == list(range(0, 1000, 100))


async def test_a_failed_shard_is_an_error_or_a_recorded_degradation(site, replica):
    async def one_shard_down(request):
        shards = {"total": 2, "successful": 1, "failed": 1}
        return web.json_response({"timed_out": False, "_shards": shards, "hits": {"hits": []}})

    app = web.Application()
    app.router.add_route("*", "/{index}/_search", one_shard_down)
    async with (
        TestServer(app) as broken,
        site.serve(opensearch_url=str(broken.make_url("")), tool_attempts=2) as other,
    ):
        with pytest.raises(errors.RunFailed, match="1 of 2 shards"):
            await other.search()
        run = await other.search(allow_degraded=True)
    assert (list(run.degradations), documents_of(run)[0]) == ([common.DEGRADATION_LEXICAL_SKIPPED], "cap")


async def test_a_reranker_that_is_away_is_an_error_or_a_recorded_degradation(site, replica, nowhere):
    async with site.serve(reranker="m", reranker_url=nowhere, tool_attempts=2) as other:
        with pytest.raises(errors.RunFailed, match="reranker"):
            await other.search()
        run = await other.search(allow_degraded=True)
    assert (list(run.degradations), documents_of(run)[0]) == ([common.DEGRADATION_RERANK_SKIPPED], "cap")


async def test_a_lost_index_is_made_again(site, replica):
    corpus = (await replica.GetCorpus(corpus="firm")).corpus.resource_name.removeprefix("corpora/")
    with OpenSearch(site.opensearch_url) as opensearch:
        opensearch.indices.delete(index=f"leafscar-{corpus}-*")
    assert found_by_words(await replica.tool("search_corpus", query="canteen")) == ["canteen"]


@pytest.mark.parametrize("first", [search("lease"), grep("lease"), read("1")], ids=lambda call: call[0])
async def test_a_search_shows_a_full_page_whatever_an_earlier_call_of_its_turn_showed(site, first):
    clauses = [f"Lease clause {n:02}." for n in range(30)]
    document = {"text": "".join(clauses), "sections": [{"start": n * len(clauses[0])} for n in range(30)]}
    async with site.serve(script=Script(calls(first, search("lease")), answer())) as replica:
        await replica.ingest({"long": document} | {str(n): f"Rent {n}." for n in range(12)})
        before, after = await replica.events(
            (await replica.search(policy="script")).name, "tool_call_finished"
        )
    assert len({chunk.passage.text for chunk in after.shown if chunk.tokens}) == 10
    assert not {chunk.id for chunk in before.shown} & {chunk.id for chunk in after.shown}
