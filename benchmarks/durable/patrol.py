"""What the background verification costs searches.

    python -m benchmarks.durable.patrol [--callers 1 8] [--passes 18]

Callers search the demo's documents without a pause. The seconds just after each pass, in which nothing is being
verified, are compared with the whole interval round them, so a machine whose speed drifts favours neither.
Passes come three times as often as by default, at the default rate.
"""

import asyncio
import itertools
import statistics
import time
from bisect import bisect
from importlib.resources import files
from pathlib import Path

import uvloop

from benchmarks.retrieval import stage
from leafscar.readers import read_paths

INTERVAL, QUIET = 10, 4


async def pass_ends(api, since):
    events = (await api.ListStream(stream="verifications", page_size=1000)).events
    assert not any(event.ledger_verified.failed_seq for event in events)
    return [end for event in events if (end := event.time.ToMicroseconds() / 1e6) > since]


async def measure(api, queries, callers, passes):
    began, answered = time.time(), []

    async def caller():
        while time.time() < began + (passes + 2) * INTERVAL:
            await api.search(next(queries), corpus="demo")
            answered.append(time.time())

    def rate(start, end):
        return (bisect(answered, end) - bisect(answered, start)) / (end - start)

    await asyncio.gather(*(caller() for _ in range(callers)))
    ends = await pass_ends(api, began + INTERVAL)
    intervals = [
        (rate(end, end + QUIET), rate(end, following)) for end, following in itertools.pairwise(ends)
    ]
    quiet, overall = map(statistics.mean, zip(*intervals, strict=True))
    error = statistics.stdev(whole / alone for alone, whole in intervals) / len(intervals) ** 0.5
    longest = max(following - end for end, following in itertools.pairwise(ends))
    stage.row(callers, quiet, overall, f"{1 - overall / quiet:.1%} ± {error:.1%}", longest)


async def main(options):
    documents = list(read_paths([Path(str(files("leafscar.cli.sample") / "documents"))]))
    queries = itertools.cycle(document.text[:80] for document in documents)
    with stage.servers(options.keep) as servers:
        async with stage.replica(servers, verify_seconds=INTERVAL, verify_whole_hours=0) as api:
            await stage.ingest(api, "demo", documents)
            stage.row(
                "Callers", "Searches a second, between passes", "Over all", "Cost", "Longest interval, s"
            )
            for callers in options.callers:
                await measure(api, queries, callers, options.passes)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--passes", type=int, default=18)
    uvloop.run(main(parser.parse_args()))
