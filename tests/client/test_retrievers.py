"""The retrievers pass the user and the labels in, and the run's name out."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda

from leafscar import langchain, llama_index
from leafscar.client import Client
from leafscar.errors import InvalidArgument
from tests.support.two_corpora import ingest_both

ABOUT = {"user": "ines", "groups": ["board"], "labels": {"matter": "17"}}


@pytest.fixture
async def client(replica):
    await replica.ingest(
        {"secret": {"text": "Petrel is the merger.", "readers": ["board"], "metadata": {"year": 2024}}}
    )
    with Client(replica.address, token=replica.token) as client:
        yield client


async def check(replica, text, metadata):
    run = (await replica.DescribeRun(run=metadata["run"])).run
    assert (text, metadata["document_id"], metadata["year"]) == ("Petrel is the merger.", "secret", 2024)
    assert (run.user, run.labels["matter"], run.results[0].chunk_id) == ("ines", "17", metadata["chunk_id"])


async def test_langchain(replica, client):
    retriever = langchain.LeafscarRetriever(client=client, corpus="firm", options={"top_k": 1})
    [first] = await asyncio.to_thread(retriever.invoke, "Petrel", **ABOUT)
    chained = await (retriever.bind(**ABOUT) | RunnableLambda(lambda found: found[0])).ainvoke("Petrel")
    for document in (first, chained):
        await check(replica, document.page_content, document.metadata)
    assert (await retriever.ainvoke("Petrel"))[0].metadata["document_id"] != "secret"
    with pytest.raises(InvalidArgument, match="no option 'usr'"):
        await retriever.ainvoke("Petrel", usr="ines")
    with pytest.raises(ValueError, match="user"):
        langchain.LeafscarRetriever(client=client, corpus="firm", user="ines")


async def test_llama_index(replica, client):
    retriever = llama_index.LeafscarRetriever(client, "firm", top_k=1, **ABOUT)
    for [found] in (
        await asyncio.to_thread(retriever.retrieve, "Petrel"),
        await retriever.aretrieve("Petrel"),
    ):
        await check(replica, found.text, found.metadata)
        assert found.score > 0.4 and found.metadata["run"] not in found.node.get_content("llm")
        assert "page" not in found.node.get_content("llm")


async def test_another_user_does_not_get_the_groups_of_the_retrievers_own(client):
    retriever = langchain.LeafscarRetriever(client=client, corpus="firm", options={"top_k": 1, **ABOUT})
    for user, may_read in {"ines": True, "tomas": False}.items():
        [found] = await retriever.ainvoke("Petrel", user=user)
        assert (found.metadata["document_id"] == "secret") == may_read


async def test_both_take_several_corpora_and_follow_a_run(replica, client):
    await ingest_both(replica)
    corpora = ["policies", "contracts"]
    retriever = langchain.LeafscarRetriever(client=client, corpus=corpora, options={"top_k": 1})
    [first] = await retriever.ainvoke("What is Verrow's liability cap?")
    [second] = await retriever.ainvoke("Which law governs it?", follows=first.metadata["run"])
    [third] = await llama_index.LeafscarRetriever(
        client, corpora, top_k=1, follows=second.metadata["run"]
    ).aretrieve("What about Quillon?")
    assert (second.metadata["corpus"], "Ontario" in second.page_content, "Singapore" in third.text) == (
        "contracts",
        True,
        True,
    )
