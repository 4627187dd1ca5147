"""Whether anything costs more in a ledger of a million events than in one of 100,000.

    python -m benchmarks.durable.growth [--events 100000 1000000] [--no-verify]

Real runs of the durable-execution workload fill each ledger. Then the two are measured in turns, so that
both meet the same load on the machine. Then each is searched for a name, exported and verified, by a new
replica whose memory is watched.
"""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial

import grpc
import psutil
import psycopg
import uvloop

from benchmarks.durable import scripted
from benchmarks.durable.on_leafscar import scripted_replica
from benchmarks.durable.verification import resident
from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.migrations import migrate
from leafscar.operations.local.postgres import Postgres
from leafscar.v1 import audit_pb2 as audit
from leafscar.v1.retention_pb2 import FindTextRequest
from tests.support.site import Replica
from tests.support.web import HTTP, browsing

RARE_RUNS, SAMPLES, USERS = 20, 40, 8


def count(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT log_size()").fetchone()[0]


async def fill(url, replica, client, one_run, events):
    """The rare user's runs are spread through the ledger. Their answers cite the rare document, which then goes."""

    async def ask(number, user, *, answered):
        run = await one_run(number, user, labels={"matter": str(number % 100)}, purpose="Advice")
        if answered:
            results = (await client.on_behalf_of(user).get_run(run)).results
            await client.on_behalf_of(user).record_answer(
                run, "So it is.", [each.chunk_id for each in results]
            )

    numbers = itertools.count()
    for step in range(1, RARE_RUNS + 1):
        while count(url) < events * step / RARE_RUNS:
            some = itertools.islice(numbers, 16)
            await asyncio.gather(*(ask(n, f"user{n % USERS}", answered=n % 7 == 0) for n in some))
        await ask(-step, scripted.RARE, answered=True)
    await replica.parts[Checkpointer].checkpoint()


async def tasks(replica, client, one_run):
    """By name, what is timed."""

    def exposure(document):
        return client.audit.ListExposures(
            audit.ListExposuresRequest(corpus=scripted.CORPUS, document_id=document)
        )

    old = itertools.cycle([each.run for each in (await exposure(scripted.RARE)).exposures])

    async def run_and_seal():
        await one_run(1)
        await replica.parts[Checkpointer].checkpoint()

    def runs_of(user):
        selector = {"users": [user], "since": datetime(2000, 1, 1, tzinfo=UTC)}
        return client.audit.ListRuns(
            audit.ListRunsRequest(corpus=scripted.CORPUS, selector=selector, with_documents=True)
        )

    def stale():
        return client.audit.ListStaleAnswers(audit.ListStaleAnswersRequest(corpus=scripted.CORPUS))

    await client.delete_documents(scripted.CORPUS, [scripted.RARE])
    assert len((await stale()).answers) == len((await runs_of(scripted.RARE)).runs) == RARE_RUNS
    return {
        f"The {RARE_RUNS} runs of one user, and what they were shown": lambda: runs_of(scripted.RARE),
        "Those of a user with an eighth of all runs, first page": lambda: runs_of("user0"),
        f"The {RARE_RUNS} stale answers": stale,
        "Why a document is missing": lambda: client.audit.ExplainMissing(
            audit.ExplainMissingRequest(run=next(old), document_id="7")
        ),
        "A run, sealed and signed": run_and_seal,
        f"Exposure of a document that {RARE_RUNS} runs saw": lambda: exposure(scripted.RARE),
        "Exposure of one that 7% of runs saw, first page": lambda: exposure("7"),
        "Replay of a run's last turn": lambda: client.audit.GetContext(
            audit.GetContextRequest(run=next(old), turn=9)
        ),
    }


def pages(reader):
    """The console's lists, from the request to the last byte."""
    corpus, rare = f"corpus={scripted.CORPUS}", scripted.RARE
    paths = {
        "Runs": "/",
        "Runs of one user": f"/?user={rare}",
        "Runs with a label": "/?label=matter=7",
        "Runs with a word": "/?words=7",
        "Runs in a state that none has": "/?state=failed",
        "Runs until a day before the first": "/?until=2001-01-01",
        "Documents": f"/documents?{corpus}",
        "Who saw a document": f"/documents/seen?{corpus}&document=7",
        "Review": f"/review?{corpus}",
        "Holds": f"/requests/holds?{corpus}",
        "Stale answers": f"/requests/stale?{corpus}",
        "Overview": "/overview",
    }

    async def get(path):
        async with reader.session.get(path, raise_for_status=True) as reply:
            await reply.read()

    return {f"Console: {name}": partial(get, path) for name, path in paths.items()}


async def compare(ledgers):
    seconds = defaultdict(lambda: [[] for _ in ledgers])
    for _ in range(SAMPLES):
        for at, ledger in enumerate(ledgers):
            for name, task in ledger.items():
                began = time.perf_counter()
                await task()
                seconds[name][at].append(time.perf_counter() - began)
    for name, samples in seconds.items():
        medians = [statistics.median(each) * 1000 for each in samples]
        stage.row(f"{name}, ms", *medians, f"{medians[-1] / medians[0]:.2f}")


def no_model():
    return {"embedder": scripted.Embedder()}


async def find(client):
    updates = [each async for each in client.retention.FindText(FindTextRequest(text="Nobody Byname"))]
    assert updates[-1].progress.done > 0 or updates[-1].HasField("item")


async def export(runs, client):
    listing = audit.ListRunsRequest(corpus=scripted.CORPUS, page_size=runs)
    selector = {"runs": [run.name for run in (await client.audit.ListRuns(listing)).runs]}
    async for part in client.audit.ExportPackage(audit.ExportPackageRequest(selector=selector)):
        done = part.done
    assert done == runs


async def verify(client):
    assert [each async for each in client.audit.VerifyLedger(audit.VerifyLedgerRequest())][-1].summary.ok


async def watched(servers, settings, work):
    """The seconds that it takes, and the replica's most memory in MB."""
    async with stage.replica(servers, no_model, verify_seconds=0, **settings) as api:
        process, began, peak = psutil.Process(api.service.pid), time.perf_counter(), 0
        async with AsyncClient(api.address, token=api.token) as client:
            working = asyncio.create_task(work(client))
            while not working.done():
                peak = max(peak, resident(process))
                await asyncio.sleep(0.2)
        working.result()
        return time.perf_counter() - began, peak


async def compare_long(servers, what, *trials):
    measured = [await watched(servers, *trial) for trial in trials]
    for name, (small, large) in zip(("s", "peak MB"), zip(*measured, strict=True), strict=True):
        stage.row(f"{what}, {name}", small, large, f"{large / small:.2f}")


async def main():
    parser = stage.parser(__doc__)
    parser.add_argument("--events", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--no-verify", action="store_true", help="leave out the longest step")
    parser.add_argument("--lists-only", action="store_true", help="leave out all the long steps")
    options = parser.parse_args()
    with stage.servers(options.keep) as servers:
        sites, ledgers = [], []
        async with AsyncExitStack() as stack:
            for events in options.events:
                migrate(url := Postgres(servers.folder / "postgres").create_database(f"ledger_{events}"))
                sites.append(
                    {"database_url": url, "checkpoint_dir": servers.folder / f"checkpoints-{events}"}
                )
                replica, client, one_run = await stack.enter_async_context(
                    scripted_replica(servers.settings | sites[-1] | HTTP)
                )
                if count(url) < events:
                    await fill(url, replica, client, one_run, events)
                channel = await stack.enter_async_context(grpc.aio.insecure_channel(replica.address))
                reader = await stack.enter_async_context(browsing(Replica(replica, channel)))
                ledgers.append(await tasks(replica, client, one_run) | pages(reader))
            stage.row("Events", *(f"{count(site['database_url']):,}" for site in sites), "Ratio")
            await compare(ledgers)
        if options.lists_only:
            return
        await compare_long(servers, "`audit find`", *((site, find) for site in sites))
        packages = ((sites[-1], partial(export, runs)) for runs in (100, 1000))
        await compare_long(servers, "Packages of 100 and 1,000 runs", *packages)
        if not options.no_verify:
            await compare_long(servers, "`audit verify`", *((site, verify) for site in sites))


if __name__ == "__main__":
    uvloop.run(main())
