"""A corpus goes over to another embedder, chunk size or analyzer while it serves, and loses nothing."""

import asyncio
from contextlib import suppress

import pytest
from opensearchpy import OpenSearch

from leafscar import errors
from leafscar.corpus.index import layout
from leafscar.corpus.index.opensearch import ANALYZERS
from leafscar.corpus.text import clauses
from leafscar.migrations import migrate
from leafscar.record.bundle import verify_bundle
from leafscar.v1.corpus_pb2 import ReindexCorpusResponse as Progress
from tests.release.test_releases import restored  # noqa: F401
from tests.services.governance.test_erasure import ERASE, places_holding
from tests.services.search.retrieval.test_evidence import CONTRACTS
from tests.services.search.retrieval.test_filters import where
from tests.services.search.retrieval.test_reports import REPORTS
from tests.support.embedder import RememberingEmbedder
from tests.support.site import FIRM, documents_of

QUESTION = "Which law governs the agreement with Ondrey Systems?"
OTHER = {"query_prefix": "query: ", "passage_prefix": "passage: "}


@pytest.fixture(scope="module")
def other_embedder():
    return RememberingEmbedder(**OTHER)


def indexes(site):
    [(corpus,)] = site.sql("SELECT substr(id, 9) FROM corpora WHERE name = 'firm'")
    with OpenSearch(site.opensearch_url) as opensearch:
        lexical = opensearch.indices.get_alias(index=f"leafscar-{corpus}-*")
    return len(lexical), len(site.sql("SELECT 1 FROM pg_tables WHERE starts_with(tablename, %s)", corpus))


@pytest.mark.parametrize(
    "stage", [Progress.STAGE_EMBEDDING, Progress.STAGE_CHUNKING, Progress.STAGE_INDEXING]
)
async def test_a_reindex_that_is_killed_and_run_again_fails_no_search_and_loses_nothing(
    site, other_embedder, stage
):
    signed = {id_: {"text": text, "metadata": {"signed": True}} for id_, text in CONTRACTS.items()}
    async with site.serve(chunk_tokens=512) as replica:
        await replica.ingest(FIRM | signed | {f"note {n}": f"Note {n}." for n in range(130)})
        await replica.EraseDocument(corpus="firm", document_id="canteen", reason="Asked.")
        old = await replica.search(QUESTION, "builtin", filters=[where("signed", "EQUALS", True)])
        context = await replica.GetContext(run=old.name, turn=2)
        await replica.PlaceHold(corpus="firm", document_id="scan2.pdf", reason="A court order.")
        before = (await replica.ListVersions(corpus="firm", document_id="scan2.pdf")).versions

    asked = {"corpus": "firm", "analyzer": "german", "chunk_tokens": 120}
    async with site.serve(embedder=other_embedder, **OTHER) as searcher:
        opened = (await searcher.OpenRun(corpus="firm", query="q")).run.name
        searched = 0

        async def search_all_along():
            nonlocal searched
            while True:
                run = await searcher.search(QUESTION, filters=[where("signed", "EQUALS", True)])
                assert (any("laws of Japan" in result.text for result in run.results), run.degradations) == (
                    True,
                    [],
                )
                searched += 1

        searching = asyncio.create_task(search_all_along())
        async with site.serve(embedder=other_embedder, **OTHER) as killed:
            async for progress in (stream := killed.stream("ReindexCorpus", **asked)):
                if progress.stage == stage:
                    await stream.aclose()
        await searcher.ingest({"late": "A dirigible lease."})
        await searcher.EraseDocument(**ERASE)
        assert places_holding(site) == set()

        corpus = (await searcher.ReindexCorpus(**asked))[-1].corpus
        searching.cancel()
        with suppress(asyncio.CancelledError):
            await searching
        assert searched
        assert (corpus.embedder, corpus.analyzer, corpus.chunk_tokens) == (other_embedder.name, "german", 120)
        assert indexes(site) == (1, 1)
        assert all(check.ok for check in (await searcher.GetHealth()).checks)
        assert [each.stage for each in await searcher.ReindexCorpus(**asked)] == [Progress.STAGE_UNSPECIFIED]

        [now] = (await searcher.ListVersions(corpus="firm", document_id="scan2.pdf")).versions
        assert (now.version, now.create_time, now.first_chunk) == (
            before[0].version,
            before[0].create_time,
            before[0].chunks,
        )
        chunks = (await searcher.GetDocument(corpus="firm", document_id="scan2.pdf")).chunks
        assert len(chunks) == now.chunks > before[0].chunks
        assert all(c.passage.text == CONTRACTS["scan2.pdf"][c.passage.start : c.passage.end] for c in chunks)
        assert (await searcher.tool("read_document", opened, doc_id=str(now.version))).result.shown[
            0
        ].id == chunks[0].id
        assert len((await searcher.tool("grep_corpus", pattern="laws of Japan")).result.shown) == 1
        found = (await searcher.tool("search_corpus", query="dirigible")).result
        assert (found.lexical_ranks[0], found.dense_ranks[0]) == (1, 1)

        assert await searcher.GetContext(run=old.name, turn=2) == context
        assert verify_bundle(await searcher.bundle(old.name), site.keys.verifier_keys).prompts
        with pytest.raises(errors.ErasureBlocked):
            await searcher.EraseDocument(corpus="firm", document_id="scan2.pdf", reason="Asked.")
        assert (await searcher.ingest({"canteen": FIRM["canteen"]})).outcomes[0].cause
        await searcher.EraseDocument(corpus="firm", document_id="scan0.pdf", reason="Asked.")
        assert places_holding(site, "Ireland") == set()
        assert await searcher.warnings() == []
        assert (await searcher.Rebuild()).chunks_embedded == 0
        assert await searcher.warnings() == []


async def test_an_edit_of_a_passage_from_before_or_after_is_found(site):
    async with site.serve(chunk_tokens=512) as replica:
        await replica.ingest(CONTRACTS)
        await replica.ReindexCorpus(corpus="firm", chunk_tokens=100)
        site.tamper("DELETE FROM passages WHERE (version, chunk) IN ((1, 0), (2, 8))")
        problems = [problem.message for problem in await replica.problems()]
    assert [("version 1 has a passage" in each, "version 2 has a passage" in each) for each in problems] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("release", ["0.1.0"])
async def test_a_corpus_of_the_first_release_serves_as_it_is_and_beside_a_new_embedder(
    restored,  # noqa: F811
    other_embedder,
):
    migrate(restored.url)
    async with restored.serve() as replica:
        await replica.ingest(CONTRACTS)
    async with restored.serve(embedder=other_embedder, **OTHER) as replica:
        assert (await replica.GetCorpus(corpus="firm")).corpus.chunk_tokens == 512
        assert set(documents_of(await replica.search(QUESTION))) == {"scan2.pdf"}
        assert (await replica.ReindexCorpus(corpus="firm", chunk_tokens=200))[-1].corpus.chunk_tokens == 200
        assert "laws of Japan" in (await replica.search(QUESTION)).results[0].text
        assert documents_of(await replica.search("demurrage"))[0] == "terms"
        assert await replica.warnings() == []


async def test_settings_that_no_corpus_can_have_are_refused(replica):
    for fields in ({"analyzer": "klingon"}, {"chunk_tokens": 10}, {"chunk_tokens": 5000}):
        with pytest.raises(errors.InvalidArgument):
            await replica.ReindexCorpus(corpus="firm", **fields)
    with pytest.raises(errors.FailedPrecondition, match="corpus reindex"):
        await replica.CreateCorpus(name="firm", chunk_tokens=512)


async def test_every_analyzer_can_be_gone_over_to(replica):
    for analyzer in ANALYZERS:
        await replica.ReindexCorpus(corpus="firm", analyzer=analyzer)
        assert (await replica.tool("search_corpus", query="Zyxwvut")).result.lexical_ranks[0] == 1, analyzer


async def test_an_index_of_an_earlier_layout_serves_and_takes_documents_until_a_reindex(site, monkeypatch):
    notes = {f"note-{n}": f"The crane was hired for £{n * 1070:,}.00." for n in range(1, 16)}
    with monkeypatch.context() as earlier:
        fields = layout.text_fields("english")
        earlier.setattr(layout, "_MARK", "v2.")
        earlier.setattr(
            layout, "text_fields", lambda _: {name: fields[name] for name in ("text", "name", "codes")}
        )
        earlier.setattr(clauses, "tables_in", lambda *_: ())
        async with site.serve() as replica:
            await replica.ingest(REPORTS)
    async with site.serve() as replica:
        await replica.ingest(notes)
        question = "Lindqvar's gross profit in 2019"
        assert (
            "-v2." in site.index_of("firm")
            and "Gross profit" in (await replica.search(question)).results[0].text
        )
        await replica.ReindexCorpus(corpus="firm")
        assert (await replica.search(question)).results[0].text.startswith("STATEMENTS OF INCOME")
        assert documents_of(await replica.search("crane for 7490"))[0] == "note-7"
        assert await replica.problems() == []
