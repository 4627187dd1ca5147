"""Documents, versions and tombstones, through the service."""

import asyncio
import json

import pytest

from leafscar import errors
from leafscar.readers import read_paths
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.corpus_pb2 import Document
from tests.client.readers.files import pdf
from tests.services.corpus.test_chunking import prose
from tests.support.completions import answer, calls, search
from tests.support.site import FIRM, Script, documents_of


def outcomes(response):
    return [facts.Ingested.Name(outcome.ingested).removeprefix("INGESTED_") for outcome in response.outcomes]


async def found_by_each_tool(replica, words, version, run=None):
    run = run or (await replica.OpenRun(corpus="firm", query=words)).run.name
    results = [
        await replica.tool("search_corpus", run, query=words),
        await replica.tool("grep_corpus", run, pattern=words),
        await replica.tool("read_document", run, doc_id=str(version)),
    ]
    return [any(words in chunk.passage.text for chunk in result.result.shown) for result in results]


async def test_the_same_documents_again_change_nothing(site, replica):
    count = "SELECT count(*) FROM events WHERE stream LIKE 'corpora/%%'"
    before = site.sql(count)
    again = await replica.ingest(FIRM)
    assert (set(outcomes(again)), again.chunks_embedded) == ({"UNCHANGED"}, 0)
    assert site.sql(count) == before


async def test_each_passage_has_a_salt_of_its_own(site, replica):
    await replica.ingest({"long": "The same sentence, over and over.\n\n" * 500})
    salts = [salt for (salt,) in site.sql("SELECT salt FROM passages")]
    assert len(set(salts)) == len(salts) > len(FIRM) + 10
    assert {len(salt) for salt in salts} == {16}


async def test_a_run_keeps_the_corpus_as_it_stood_and_later_runs_see_the_change(replica):
    earlier = (await replica.OpenRun(corpus="firm", query="canteen")).run.name
    assert outcomes(await replica.ingest({"canteen": "The canteen is now a gym."})) == ["UPDATED"]
    await replica.DeleteDocuments(corpus="firm", document_ids=["parking"])

    assert await found_by_each_tool(replica, "canteen closes", 3, earlier) == [True] * 3
    assert await found_by_each_tool(replica, "now a gym", 7, earlier) == [False] * 3
    assert await found_by_each_tool(replica, "canteen closes", 3) == [False] * 3
    assert await found_by_each_tool(replica, "now a gym", 7) == [True] * 3
    assert await found_by_each_tool(replica, "Parking permits", 5) == [False] * 3


async def test_a_document_deleted_while_the_index_is_behind_reaches_no_tool(to_opensearch, replica):
    to_opensearch.intercept["_bulk"] = lambda _: (200, {"errors": False, "items": []})
    await replica.DeleteDocuments(corpus="firm", document_ids=["canteen"])
    assert await found_by_each_tool(replica, "canteen closes", 3) == [False] * 3


async def test_an_edit_embeds_only_the_chunks_that_it_changed(replica):
    text = prose(40)
    first = await replica.ingest({"long": text})
    edited = await replica.ingest({"long": text + " Penguins huddle for warmth."})
    retagged = await replica.ingest(
        {"long": {"text": text + " Penguins huddle for warmth.", "metadata": {"a": 1}}}
    )
    assert first.chunks_embedded > 8
    assert 1 <= edited.chunks_embedded <= 2
    assert (outcomes(retagged), retagged.chunks_embedded) == (["UPDATED"], 0)
    assert "Penguins" in (await replica.search("penguins")).results[0].text


async def test_an_interrupted_ingest_leaves_nothing_half_done_and_can_be_sent_again(site, replica):
    documents = [Document(id=str(n), text=f"Clause {n}. " * 5) for n in range(140)]
    progress = replica.stream("Ingest", corpus="firm", documents=documents)
    await anext(progress)
    await progress.aclose()
    assert (await replica.GetCorpus(corpus="firm")).corpus.documents in (len(FIRM), len(FIRM) + 140)
    await replica.Ingest(corpus="firm", documents=documents)
    assert site.sql("SELECT count(*) FROM versions") == [(len(FIRM) + 140,)]


async def test_a_request_id_gives_one_ingest(site, replica):
    twins = await asyncio.gather(*(replica.ingest({"new": "Once."}, request_id="r") for _ in range(3)))
    assert [outcomes(twin) for twin in twins] == [["ADDED"]] * 3
    await replica.DeleteDocuments(corpus="firm", document_ids=["new"])
    assert outcomes(await replica.ingest({"new": "Once."}, request_id="r")) == ["ADDED"]
    assert site.sql("SELECT count(*) FROM versions") == [(len(FIRM) + 1,)]
    with pytest.raises(errors.IdReused):
        await replica.ingest({"new": "Twice."}, request_id="r")


async def test_a_nul_and_a_lone_surrogate_are_ingested_found_replayed_and_verified(site, tmp_path):
    record = {"id": "odd\0", "title": "T\0", "text": "Demurrage\0 is \ud83d due.", "metadata": {"k\0": "v\0"}}
    (tmp_path / "odd.jsonl").write_text(json.dumps(record))
    script = Script(calls(search("demurrage\0")), answer("1_0"))
    async with site.serve(script=script) as replica:
        await replica.CreateCorpus(name="firm")
        await replica.Ingest(corpus="firm", documents=read_paths([tmp_path / "odd.jsonl"]))
        run = await replica.search("demurrage\0", policy="script")
        assert (run.results[0].document_id, run.results[0].text) == ("odd\0", "Demurrage\0 is \ufffd due.")
        assert documents_of(await replica.tool("grep_corpus", pattern="demurrage\0 is")) == ["odd\0"]
        context = await replica.GetContext(run=run.name, turn=2)
        assert [list(context.prompt_token_ids)] == script.prompts[run.name, 2]
        assert await replica.problems() == []


async def test_ids_come_back_unchanged(replica):
    ids = ["a_b_1", "a/b c.pdf", "007", "7", "é" * 300, "1_0", " padded "]
    await replica.ingest(dict.fromkeys(ids, "Demurrage."), corpus="ids")
    assert sorted(documents_of(await replica.search("demurrage", corpus="ids"))) == sorted(ids)
    for id_ in ids:
        assert (await replica.GetDocument(corpus="ids", document_id=id_)).document.id == id_


async def test_a_hit_in_a_pdf_names_its_page_section_and_offsets(replica, tmp_path):
    pages = ["Definitions apply.", "Fees are fixed.", "Demurrage is due daily."]
    (tmp_path / "terms.pdf").write_bytes(pdf(pages, title="Terms", bookmarks={2: "Charges"}))
    [document] = read_paths([tmp_path / "terms.pdf"])
    await replica.Ingest(corpus="firm", documents=[document])
    hit = (await replica.search("demurrage")).results[0]
    assert (hit.document_id, hit.title, hit.page, hit.section) == ("terms.pdf", "Terms", 3, "Charges")
    assert document.text[hit.start : hit.end] == hit.text == pages[2]


async def test_a_bad_document_is_named_and_the_rest_go_in(replica):
    bad = {
        "x" * 5000: ("`id` has 5,000 characters", {"text": "t"}),
        "blank": ("no text", {"text": " \n"}),
        "title": ("`title` has 1,001", {"text": "t", "title": "t" * 1001}),
        "metadata": ("limit is 64,000 bytes", {"text": "t", "metadata": {"a": "b" * 70_000}}),
        "nested": ("more than 20 deep", {"text": "t", "metadata": json.loads('{"a":' * 21 + "1" + "}" * 21)}),
        "number": ("not finite", {"text": "t", "metadata": {"a": float("inf")}}),
        "readers": ("readers", {"text": "t", "readers": [""]}),
        "sections": ("not in order", {"text": "text", "sections": [{"start": 2}, {"start": 1}]}),
    }
    response = await replica.ingest({id_: fields for id_, (_, fields) in bad.items()} | {"good": "Kept."})
    assert outcomes(response) == ["INVALID"] * len(bad) + ["ADDED"]
    assert all(words in o.cause for (words, _), o in zip(bad.values(), response.outcomes, strict=False))
    with pytest.raises(errors.InvalidArgument, match="`documents` has 1,001"):
        await replica.ingest({str(n): "t" for n in range(1001)})


async def test_list_get_and_delete(replica):
    first = await replica.ListDocuments(corpus="firm", page_size=4)
    rest = await replica.ListDocuments(corpus="firm", page_size=4, page_token=first.next_page_token)
    assert [document.id for document in (*first.documents, *rest.documents)] == list(FIRM)
    assert not rest.next_page_token
    [chunk] = (await replica.GetDocument(corpus="firm", document_id="cap")).chunks
    assert chunk.passage.text == FIRM["cap"]

    with pytest.raises(errors.NotFound, match="'absent'"):
        await replica.DeleteDocuments(corpus="firm", document_ids=["cap", "absent"])
    await replica.DeleteDocuments(corpus="firm", document_ids=["cap"])
    assert [(c.name, c.documents) for c in (await replica.ListCorpora()).corpora] == [("firm", len(FIRM) - 1)]

    await replica.DeleteCorpus(corpus="firm")
    with pytest.raises(errors.NotFound, match="no corpus"):
        await replica.search()
    await replica.ingest({"fresh": "A new corpus under the old name."})
    assert documents_of(await replica.search()) == ["fresh"]


async def test_a_corpus_refuses_another_embedder_or_analyzer(site, embedder):
    async with site.serve(embedder=embedder.named("lost-model")) as replica:
        await replica.ingest(FIRM)
        with pytest.raises(errors.FailedPrecondition, match="analyzer english"):
            await replica.CreateCorpus(name="firm", analyzer="french")
        with pytest.raises(errors.InvalidArgument, match="no analyzer"):
            await replica.CreateCorpus(name="other", analyzer="klingon")
    async with site.serve() as replica:
        for request in (replica.ingest({"new": "Text."}), replica.search()):
            with pytest.raises(errors.LeafscarError, match=r"embedded with lost-model.*runs all-MiniLM"):
                await request
