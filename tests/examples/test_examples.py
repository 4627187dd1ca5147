import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from leafscar.v1.common_pb2 import VERDICT_QUOTE_FOUND
from tests.servers import install
from tests.support.cli import environment
from tests.support.model_server import ModelServer
from tests.support.site import FIRM
from tests.support.web import HTTP

EXAMPLES = Path(__file__).parents[2] / "examples"


async def output(command, variables):
    return await asyncio.to_thread(subprocess.check_output, command, env=variables, text=True)


async def test_the_python_client_feeds_an_answering_model(replica):
    async with ModelServer(["It is [1: “€12 million”], or [9]."], model="writer") as model:
        command = [
            sys.executable,
            EXAMPLES / "answer.py",
            "writer",
            "firm",
            "What caps a vessel lease?",
            "ada",
        ]
        printed = await output(command, environment(replica, OPENAI_BASE_URL=f"{model.url}/v1", no_proxy="*"))
    assert FIRM["cap"] in model.received[0].json["messages"][1]["content"]
    assert "[1] cap, VERDICT_QUOTE_FOUND\n[9] no such passage, VERDICT_NOT_RETURNED" in printed
    run = (await replica.DescribeRun(run=printed.split()[-1])).run
    assert (run.user, run.answers[0].text) == ("ada", "It is [1: “€12 million”], or [9].")


async def test_grpcurl_needs_only_the_proto_files(replica):
    path = f"{install.tool('grpcurl').parent}{os.pathsep}{os.environ['PATH']}"
    printed = await output(["sh", EXAMPLES / "grpcurl.sh"], environment(replica, PATH=path))
    run = json.loads(re.split(r"\n(?={)", printed)[-1])["run"]
    assert (run["state"], [result["documentId"] for result in run["results"]]) == (
        "RUN_STATE_COMPLETED",
        ["lease"],
    )


async def test_curl_and_typescript_search_for_a_user_and_record_an_answer(site):
    async with site.serve(**HTTP) as replica:
        await replica.ingest(FIRM)
        variables = environment(replica, LEAFSCAR_URL=replica.service.http_url, no_proxy="*")
        found, recorded = map(
            json.loads, (await output(["sh", EXAMPLES / "curl.sh", "firm"], variables)).splitlines()
        )
        assert (found["run"]["user"], recorded["answer"]["run"]) == ("ines", found["run"]["name"])

        printed = await output(
            [install.tool("node"), EXAMPLES / "search.ts", "firm", "What caps a vessel lease?"], variables
        )
        run = (await replica.DescribeRun(run=printed.split()[-1])).run
        assert printed.startswith(f"cap says: {FIRM['cap']}")
        assert (run.user, run.answers[0].citations[0].verdict) == ("Inès", VERDICT_QUOTE_FOUND)
