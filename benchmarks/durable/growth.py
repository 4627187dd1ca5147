"""Whether anything costs more in a ledger of a million events than in one of 100,000.

    python -m benchmarks.durable.growth [--events 100000 1000000]

Real runs of the durable-execution workload fill each ledger. Then the two are measured in turns, so that
both meet the same load on the machine. Each is verified by a new replica, whose memory is watched.
"""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack

import psutil
import psycopg
import uvloop

from benchmarks.durable import scripted
from benchmarks.durable.on_leafscar import scripted_replica
from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.local.postgres import Postgres
from leafscar.migrations import migrate
from leafscar.v1 import audit_pb2 as audit

RARE_RUNS, SAMPLES = 20, 40


def count(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT coalesce(max(position) + 1, 0) FROM log").fetchone()[0]


async def fill(url, replica, one_run, events):
    """The runs that are shown the rare document are spread through the ledger."""
    numbers = itertools.count()
    for step in range(1, RARE_RUNS + 1):
        while count(url) < events * step / RARE_RUNS:
            await asyncio.gather(*(one_run(next(numbers)) for _ in range(16)))
        await one_run(-step)
    await replica.notary.checkpoint()


async def tasks(replica, client, one_run):
    """By name, what is timed."""

    def exposure(document):
        return client.audit.ListExposures(
            audit.ListExposuresRequest(corpus=scripted.CORPUS, document_id=document)
        )

    old = itertools.cycle([each.run for each in (await exposure(scripted.RARE)).exposures])

    async def run_and_seal():
        await one_run(1)
        await replica.notary.checkpoint()

    return {
        "A run, sealed and signed": run_and_seal,
        f"Exposure of a document that {RARE_RUNS} runs saw": lambda: exposure(scripted.RARE),
        "Exposure of one that 7% of runs saw, first page": lambda: exposure("7"),
        "Replay of a run's last turn": lambda: client.audit.GetContext(
            audit.GetContextRequest(run=next(old), turn=9)
        ),
    }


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


async def verify(servers, settings):
    """The seconds that it takes, and the replica's most memory in MB."""
    async with stage.replica(servers, no_model, **settings) as api:
        process, began, peak = psutil.Process(api.service.pid), time.perf_counter(), 0
        async with AsyncClient(api.address, token=api.token) as client:

            async def findings():
                return [each async for each in client.audit.VerifyLedger(audit.VerifyLedgerRequest())]

            verifying = asyncio.create_task(findings())
            while not verifying.done():
                peak = max(peak, process.memory_info().rss)
                await asyncio.sleep(0.2)
        assert verifying.result()[-1].summary.ok
        return time.perf_counter() - began, peak / 1e6


async def main():
    parser = stage.parser(__doc__)
    parser.add_argument("--events", type=int, nargs=2, default=[100_000, 1_000_000])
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
                    scripted_replica(servers.settings | sites[-1])
                )
                if count(url) < events:
                    await fill(url, replica, one_run, events)
                ledgers.append(await tasks(replica, client, one_run))
            stage.row("Events", *(f"{count(site['database_url']):,}" for site in sites), "Ratio")
            await compare(ledgers)
        verified = [await verify(servers, site) for site in sites]
        for name, (small, large) in zip(("s", "peak MB"), zip(*verified, strict=True), strict=True):
            stage.row(f"`audit verify`, {name}", small, large, f"{large / small:.2f}")


if __name__ == "__main__":
    uvloop.run(main())
