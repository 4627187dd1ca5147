"""A corpus's chunk size and analyzer, from the client and the command line."""

import asyncio

import pytest

from leafscar.client import AsyncClient, Client
from leafscar.corpus.reindex import Reindexer
from leafscar.errors import DeadlineExceeded, InvalidArgument, Unavailable
from leafscar.v1.corpus_pb2 import ReindexCorpusResponse as Progress
from tests.support.cli import leafscar
from tests.support.site import ADMIN_TOKEN

TERMS = "\n\n".join(
    f"{n}. " + f"The tenant of unit {n} pays its rent on the first day. " * 6 for n in range(1, 11)
)


async def test_a_reindex_reports_its_stages_and_goes_on_after_an_outage(replica, monkeypatch):
    whole, attempts, stages = Reindexer.reindex, [], []

    async def interrupted(*arguments):
        attempts.append(arguments)
        async for progress in whole(*arguments):
            yield progress
            if len(attempts) == 1:
                raise Unavailable("The embedder is away.")

    monkeypatch.setattr(Reindexer, "reindex", interrupted)
    async with AsyncClient(replica.address, token=ADMIN_TOKEN) as client:
        await client.ingest("terms", {"id": "a", "text": TERMS}, chunk_tokens=100)
        corpus = await client.reindex(
            "terms", analyzer="standard", chunk_tokens=300, on_progress=lambda now: stages.append(now.stage)
        )
    assert (corpus.analyzer, corpus.chunk_tokens, len(attempts)) == ("standard", 300, 2)
    assert list(dict.fromkeys(stages)) == [Progress.STAGE_CHUNKING, Progress.STAGE_INDEXING]


async def test_an_ingest_that_disagrees_with_its_corpus_names_the_reindex(replica):
    def use():
        with Client(replica.address, token=ADMIN_TOKEN) as client:
            for setting, flag in (
                ({"chunk_tokens": 77}, "chunk-tokens 77"),
                ({"analyzer": "cjk"}, "analyzer cjk"),
            ):
                with pytest.raises(InvalidArgument, match=f"`leafscar corpus reindex firm --{flag}`"):
                    client.ingest("firm", {"id": "a", "text": "Rain."}, **setting)
            for size in (-1, 1, 5000, 2**40):
                with pytest.raises(InvalidArgument):
                    client.reindex("firm", chunk_tokens=size)
            with pytest.raises(DeadlineExceeded):
                client.reindex("firm", timeout=0)
            assert client.reindex("firm", chunk_tokens=77).chunk_tokens == 77
            assert client.ingest("firm", {"id": "a", "text": "Rain."}, chunk_tokens=77).added == 1

    await asyncio.to_thread(use)


async def test_the_commands_set_show_and_change_the_chunk_size(replica, tmp_path):
    (tmp_path / "terms.txt").write_text(TERMS)
    await leafscar(replica, "ingest", "terms", tmp_path / "terms.txt", "--chunk-tokens", 100)
    assert "Chunk size  100 tokens" in (await leafscar(replica, "corpus", "get", "terms")).out
    done = await leafscar(replica, "corpus", "reindex", "terms", "--chunk-tokens", 300, "--json")
    assert (done.lines[0]["chunkTokens"], done.err) == (300, "Chunking 1 document.\n")
