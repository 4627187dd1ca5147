"""Writes this folder's fixtures with the present code: `python -m tests.release.make FOLDER`.

Each release adds a folder of its own. The folders of earlier releases are never made again: they are what
later code must still open and serve. The keys are throwaways.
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
from leafscar.migrations import migrate
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.postgres import Postgres
from leafscar.search.models.embedders import OnnxEmbedder
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.model_server import ModelServer, tool_calls
from tests.support.site import FIRM, TEMPLATE, Site, eventually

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
MATTER = {"matter": "17"}
LEASE = {"field": "$id", "operator": "OPERATOR_EQUALS", "values": [{"string_value": "lease"}]}
MATTERS = {
    "lease": "The rent is 900 a month.",
    "rules": " ".join(f"Rule {number} is that gate {number} is locked at night." for number in range(20)),
    "note": "Okonedo is on leave.",
}
BERTH = "Berth agreement with Ondrey. The berth fee is 40 a day. The term ends in 2031."
DEALS = {
    "berth.pdf": {
        "text": BERTH,
        "sections": [
            {"start": BERTH.index(start), "page": page}
            for page, start in enumerate(("The berth", "The term"), 2)
        ],
        "readers": ["deal team", "user:admin"],
        "denied": ["user:omar"],
        "source": {
            "sha256": sha256(BERTH.encode()).hexdigest(),
            "size": len(BERTH),
            "url": "https://example.com/berth.pdf",
        },
    }
}


def digest(context):
    return sha256(json.dumps([list(context.prompt_token_ids), context.prompt_text]).encode()).hexdigest()


async def compliance_requests(replica):
    """In a second corpus. Returns the run that has an answer, and an erasure's id."""
    await replica.ingest(MATTERS, corpus="matters")
    app = await replica.user("portal", "search", corpus="matters")
    await replica.GrantRole(
        corpus="matters", grant={"principal": "key:portal", "role": "ROLE_DELEGATE", "groups": ["legal"]}
    )
    ines = app.acting_for("ines", "legal")
    run = await ines.search("rent", corpus="matters", labels=MATTER, purpose="Advice", filters=[LEASE])
    citations = [{"chunk_id": run.results[0].chunk_id, "quote": "rent is 900"}, {"chunk_id": "99_0"}]
    await ines.RecordAnswer(run=run.name, text="It is 900.", citations=citations)
    await replica.PlaceHold(corpus="matters", runs={"labels": MATTER}, reason="A court order.")
    await replica.ReindexCorpus(corpus="matters", chunk_tokens=50)
    await replica.ingest({"lease": "The rent is 950 a month."}, corpus="matters")
    await app.acting_for("leaver").search("leave", corpus="matters")
    await replica.EraseFound(corpus="matters", user="leaver", reason="A request.")
    [erasure] = await replica.parts(
        "erasure", "EraseFound", corpus="matters", text="Okonedo", reason="A request."
    )
    return run.name, erasure.id


async def a_conversation(replica):
    """Over a third corpus and the second. Returns its last run, and a backtest of it."""
    await replica.ingest(DEALS, corpus="deals")
    await replica.SetGlossary(corpus="deals", text="wharfage = berth fee")
    maren, both = replica.acting_for("maren", "deal team"), {"corpus": "deals", "other_corpora": ["matters"]}
    first = await maren.search("What is Ondrey's wharfage?", **both)
    second = await maren.search("When does it end?", follows=first.name, **both)
    citations = [{"chunk_id": second.results[0].chunk_id}]
    await maren.RecordAnswer(run=second.name, text="In 2099.", citations=citations, model="a model")
    await maren.RecordFeedback(run=second.name, rating="RATING_DOWN", comment="Not that year.")
    await replica.ReviewAnswer(run=second.name, assessment="ASSESSMENT_WRONG")
    backtest = await replica.backtest(corpus="deals")
    await replica.ApproveBacktest(corpus="deals", backtest=backtest.id, reason="Nothing was lost.")
    return second.name, backtest.id


async def an_archive(site, replica):
    """Moves every run so far, erases one of them, and waits for the purge. One later run stays in Postgres."""
    erased = await replica.search("What did Vasquith ask?", corpus="deals")
    await replica.archive()
    await replica.EraseRun(run=erased.name, reason="A request.")
    await replica.search("berth fee", corpus="deals")
    await eventually(lambda: not site.sql("SELECT id FROM erasures EXCEPT SELECT erasure FROM purged"))


async def every_kind_of_history(site):
    async with (
        ModelServer(HARMONY, faults=[503]) as model,
        ModelServer(CHAT) as chat,
        site.serve(model_url=model.url, chat_url=chat.url, chat_model=chat.model, purge_seconds=0) as replica,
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

        answered, erasure = await compliance_requests(replica)
        followed, backtest = await a_conversation(replica)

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

        await an_archive(site, replica)

        prompts = {
            run.name: [digest(await replica.GetContext(run=run.name, turn=n + 1)) for n in range(run.turns)]
            for run in (await replica.ListRuns()).runs
        }
        assert await replica.problems() == []
        expected = {
            "prompts": prompts,
            "token": searcher.token,
            "requested": parent.name,
            "answered": answered,
            "followed": followed,
            "backtest": backtest,
        }
        certificate = await replica.ExportCertificate(corpus="matters", erasure_id=erasure)
        package = await replica.package(selector={"labels": MATTER}, only_returned=True)
        return {
            "expected.json": json.dumps(expected, indent=1).encode() + b"\n",
            "bundle.jsonl": b"\n".join(await replica.bundle(fork.name)) + b"\n",
            "certificate.jsonl": b"".join(part.data for part in certificate),
            "package.zip": package.getvalue(),
        }


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        postgres, opensearch = Postgres(Path(scratch, "postgres")), OpenSearch(Path(scratch, "opensearch"))
        try:
            postgres.start()
            opensearch.start()
            migrate(postgres.create_database(TEMPLATE))
            site = Site(postgres, opensearch.url, OnnxEmbedder(), folder)
            files = asyncio.run(every_kind_of_history(site))
            dump = ["--format=custom", "--no-owner", "--dbname", site.url, "--file", folder / "database.dump"]
            subprocess.run([Postgres.binary("pg_dump"), *dump], check=True)
        finally:
            postgres.destroy()
            opensearch.destroy()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    subprocess.run(
        [Path(sys.executable).with_name("buf"), "build", "proto", "-o", folder / "api.binpb"], check=True
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
