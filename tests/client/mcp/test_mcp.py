import sys

import mcp

from tests.support.cli import environment, leafscar


async def test_a_real_client_searches_over_stdio_and_each_result_names_its_run(replica):
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "leafscar.cli", "mcp"], env=environment(replica)
    )
    async with mcp.Client(command) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {
            "deep_search",
            "quick_search",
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
