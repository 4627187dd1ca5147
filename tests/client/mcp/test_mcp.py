import sys

import mcp

from tests.support.cli import environment, leafscar
from tests.support.two_corpora import ingest_both


async def test_a_real_client_searches_over_stdio_and_each_result_names_its_run(replica):
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "leafscar.cli", "mcp"], env=environment(replica)
    )
    async with mcp.Client(command) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {
            "deep_search",
            "quick_search",
            "read_around",
            "record_answer",
            "list_corpora",
        }
        for tool, policy in (("deep_search", "builtin"), ("quick_search", "single-pass")):
            found = (await client.call_tool(tool, {"query": "What caps a vessel lease?"})).structured_content
            assert "€12 million" in found["passages"][0]["text"]
            assert (await replica.GetRun(run=found["run"])).run.policy == found["policy"] == policy
            assert (found["weak"], found["notice"]) == (False, None)
        far = (
            await client.call_tool(tool, {"query": "How long is parental leave in Norway?"})
        ).structured_content
        assert far["weak"]
        assert "may not hold the answer" in far["notice"]
        assert 0 <= far["passages"][0]["score"] < found["passages"][0]["score"] <= 1
        strict = {"query": "What caps a vessel lease?", "corpus": "", "filters": None, "top_k": None}
        assert len((await client.call_tool(tool, strict)).structured_content["passages"]) == 5
        refused = await client.call_tool("quick_search", {"query": "cap", "corpus": "other"})
        misspelt = await client.call_tool("quick_search", {"query": "cap", "filter": {"year": 2020}})
    assert misspelt.is_error
    assert "no argument 'filter'. It takes: query, corpus, filters" in misspelt.content[0].text
    assert refused.is_error
    assert "no corpus" in refused.content[0].text


async def test_an_empty_name_does_not_offer_every_corpus():
    assert "name is empty" in (await leafscar(None, "mcp", "--corpus", "", status=1)).err


async def test_an_agent_follows_up_reads_around_a_passage_and_records_its_answer(replica):
    await ingest_both(replica)
    arguments = ["-m", "leafscar.cli", "mcp", "--corpus", "contracts,policies"]
    async with mcp.Client(
        mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment(replica))
    ) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(tool, arguments)
            return reply.content[0].text if reply.is_error else reply.structured_content

        both = {"corpus": ["contracts", "policies"]}
        first = await call(
            "quick_search", query="Brackwater's liability cap", **both, labels={"matter": "17"}
        )
        second = await call("deep_search", query="Which law governs it?", **both, follows=first["run"])
        law = second["passages"][0]
        assert (law["corpus"], law["document_id"], "Ireland" in law["text"]) == (
            "contracts",
            "brackwater",
            True,
        )
        around = await call(
            "read_around", run=second["run"], chunk_id=first["passages"][0]["chunk_id"], each_side=1
        )
        assert 1 < len(around["passages"]) <= 3 and not around["weak"]
        cited = [{"chunk_id": law["chunk_id"], "quote": "the law of Ireland"}]
        checked = await call(
            "record_answer", run=around["run"], text="Ireland, for 9 years.", citations=cited, model="m"
        )
        assert (checked["citations"], checked["unsupported_figures"]) == (["quote found"], ["9 years"])
        assert "Correct it" in checked["notice"]

        elsewhere = (await replica.search()).name
        assert "cannot be read" in await call("read_around", run=around["run"], chunk_id="4_0")
        for tool, arguments in {
            "read_around": {"run": elsewhere, "chunk_id": "4_0"},
            "quick_search": {"query": "cap", **both, "follows": elsewhere},
        }.items():
            assert "these corpora: contracts, policies" in await call(tool, **arguments)
    turns = (await replica.DescribeConversation(run=first["run"])).runs
    assert [(run.labels["matter"], [each.model for each in run.answers]) for run in turns[:3]] == [
        ("17", []),
        ("17", []),
        ("17", ["m"]),
    ]
