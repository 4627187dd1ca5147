"""One `leafscar serve` holding 1,000 runs at once, with a model that takes 2 s a turn.

    python -m benchmarks.durable.capacity [--runs 1000]

Everything is real but the model. Each run searches 2 KB passages until its context is over the soft limit.
"""

import asyncio
import re
import time
from urllib.parse import urlsplit

import psutil

from benchmarks.durable import workload
from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.operations.local.service import Service
from tests.support.completions import answer, calls, search
from tests.support.model_server import ModelServer
from tests.support.site import ADMIN_TOKEN

SCRIPT = [
    calls(search(query))
    for query in ("class attribute", "exception handler", "string format", "loop", "list")
]
SCRIPT.append(lambda prompt: answer(*re.findall(r"DOCUMENT ID: (\d+_\d+)", prompt)[:5]))


async def measure(replica, count):
    async with AsyncClient(replica.address, token=ADMIN_TOKEN) as client:
        await client.ingest(
            "pool", [{"id": str(n), "text": text} for n, text in enumerate(workload.PASSAGES[:200])]
        )
    metrics = {"metrics_listen": urlsplit(replica.metrics_url).netloc}
    async with stage.as_an_app(replica.address, "pool", metrics) as client:
        process, began, largest = psutil.Process(replica.pid), time.perf_counter(), 0

        def note(event):
            nonlocal largest
            largest = max(largest, event.prompt_issued.prompt_tokens)

        idle = peak = process.memory_info().rss
        searches = asyncio.gather(
            *(client.search("pool", f"question {n}", on_event=note) for n in range(count))
        )
        while not searches.done():
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.1)
    runs = searches.result()
    assert all(run.results and run.turns == len(SCRIPT) for run in runs)
    first_end = min(run.end_time.ToNanoseconds() for run in runs)
    together = sum(run.create_time.ToNanoseconds() < first_end for run in runs)
    print(f"{together} runs at once, {len(SCRIPT)} turns each, prompts of up to {largest:,} tokens")
    print(f"Resident memory: {idle / 1e6:.0f} MB before, {peak / 1e6:.0f} MB at most")
    print(f"All done in {time.perf_counter() - began:.0f} s")


async def main():
    parser = stage.parser(__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    with stage.servers(options.keep) as servers:
        async with ModelServer(SCRIPT, delay=2) as model:
            settings = servers.settings | {"model_url": model.url}
            # One user cannot take all of a caller's share.
            settings |= {"max_runs": options.runs, "max_runs_per_caller": 2 * options.runs}
            variables = {f"LEAFSCAR_{name.upper()}": str(value) for name, value in settings.items()}
            replica = Service(servers.folder / "replica", variables)
            try:
                replica.start()
                await measure(replica, options.runs)
            finally:
                replica.stop()


asyncio.run(main())
