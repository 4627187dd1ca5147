import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.servers import install
from tests.support.cli import environment
from tests.support.model_server import ModelServer
from tests.support.site import FIRM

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
