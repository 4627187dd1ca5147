"""Writes this folder's fixtures with the present code: `python -m tests.release.make FOLDER`.

A release that changes what is stored adds a folder of its own. The folders of earlier releases, and the
API baseline, are never made again: they are what later code must still open. The keys are throwaways.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from leafscar import errors
from leafscar.local.opensearch import OpenSearch
from leafscar.local.postgres import Postgres
from leafscar.migrations import migrate
from leafscar.models.embedders import OnnxEmbedder
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.model_server import ModelServer, tool_calls
from tests.support.site import FIRM, TEMPLATE, Site

HARMONY = [
    calls(search("vessel lease cap"), grep("(")),
    "<|channel|>analysis<|message|>Lost for a turn.<|return|>",
    calls(read("7")),
    calls(prune("4_0", "3_0", "99_0")),
    calls(grep("absent")),
    answer("2_0", "7"),
]
CHAT = [
    tool_calls(search("vessel lease")),
    {"content": "Hm."},
    tool_calls(prune("3_0")),
    {"content": "<None/>"},
]
TERMS = {"title": "Terms", "text": "Demurrage is due daily.\nIt accrues at noon.", "metadata": {"year": 2020}}


def digest(context):
    return sha256(json.dumps([list(context.prompt_token_ids), context.prompt_text]).encode()).hexdigest()


async def every_kind_of_history(site):
    async with (
        ModelServer(HARMONY, faults=[503]) as model,
        ModelServer(CHAT) as chat,
        site.serve(model_url=model.url, chat_url=chat.url, chat_model=chat.model) as replica,
    ):
        await replica.ingest(
            FIRM | {"terms": TERMS | {"sections": [{"start": 24, "page": 2}]}}, request_id="first"
        )
        await replica.search()
        await replica.EraseDocument(corpus="firm", document_id="chair", reason="A request.")
        site.keys.rotate()
        searcher = await replica.user("searcher", "search", groups=["legal"])
        tight = {"soft": 1100, "reject": 1250}
        await searcher.search(policy="context-1", budget=tight)
        parent = await searcher.search(policy="context-1", request_id="second")
        fork = (await searcher.ForkRun(run=parent.name, restore=["4_0"]))[-1].run
        await searcher.search(policy="chat")
        await searcher.search(policy="builtin", rollouts=2, rescue=True)
        await replica.EraseRun(run=(await searcher.search()).name, reason="A request.")
        opened = (await searcher.OpenRun(corpus="firm", query="The fleet?")).run.name
        await searcher.tool("grep_corpus", opened, pattern="fleet")
        await searcher.CancelRun(run=opened)

        await replica.ingest({"cap": "Policy TL-204 caps a vessel lease at €15 million."})
        await replica.DeleteDocuments(corpus="firm", document_ids=["parking"])
        await replica.SetRetention(corpus="firm", days=1, reason="Policy.")
        await replica.PlaceHold(corpus="firm", document_id="fleet", reason="A court order.")
        with suppress(errors.ErasureBlocked):
            await replica.EraseDocument(corpus="firm", document_id="fleet", reason="A request.")
        with suppress(errors.PermissionDenied):
            await searcher.VerifyLedger()
        drawn = await replica.SamplePrunes(corpus="firm", count=1)
        await replica.RecordJudgment(
            run=drawn.prunes[0].run, chunk_id=drawn.prunes[0].chunk.id, sample=drawn.sample
        )

        prompts = {
            run.name: [digest(await replica.GetContext(run=run.name, turn=n + 1)) for n in range(run.turns)]
            for run in (await replica.ListRuns()).runs
        }
        assert await replica.problems() == []
        expected = {"prompts": prompts, "token": searcher.token, "requested": parent.name}
        return expected, await replica.bundle(fork.name)


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        postgres, opensearch = Postgres(Path(scratch, "postgres")), OpenSearch(Path(scratch, "opensearch"))
        try:
            postgres.start()
            opensearch.start()
            migrate(postgres.create_database(TEMPLATE))
            site = Site(postgres, opensearch.url, OnnxEmbedder(), folder)
            expected, bundle = asyncio.run(every_kind_of_history(site))
            dump = ["--format=custom", "--no-owner", "--dbname", site.url, "--file", folder / "database.dump"]
            subprocess.run([Postgres.binary("pg_dump"), *dump], check=True)
        finally:
            postgres.destroy()
            opensearch.destroy()
    (folder / "bundle.jsonl").write_bytes(b"\n".join(bundle) + b"\n")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
