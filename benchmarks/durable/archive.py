"""What the archive changes in a ledger of a million events.

    python -m benchmarks.durable.archive [--events 1000000]

Real runs of the durable-execution workload fill a ledger. Nine tenths of a copy of it are archived, in a folder,
and then the two are measured in turns.
"""

import asyncio
import itertools
import shutil
import time
from contextlib import AsyncExitStack
from random import Random

import grpc
import psutil
import psycopg
import uvloop

from benchmarks.durable import growth
from benchmarks.durable.on_leafscar import scripted_replica
from benchmarks.durable.verification import resident
from benchmarks.retrieval import stage
from leafscar.migrations import migrate
from tests.support.site import Replica
from tests.support.web import HTTP, browsing

SHARE = 0.9
LIVE, ARCHIVED = "live", "archived"


def site(servers, name):
    url, folder = servers.postgres.url_for(name), servers.folder
    where = {"checkpoint_dir": folder / f"checkpoints-{name}", "archive_url": str(folder / f"archive-{name}")}
    return where | {"database_url": url, "erasure_database_url": url}


async def twins(servers, events):
    """Returns the runs that are to move, and the time before which they ended."""
    migrate(url := servers.postgres.create_database(LIVE))
    if growth.count(url) < events:
        quiet = servers.settings | site(servers, LIVE) | {"verify_seconds": 0}
        async with scripted_replica(quiet) as parts:
            await growth.fill(url, *parts, events)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        runs = connection.execute("SELECT name, ended FROM runs ORDER BY ended").fetchall()
    with psycopg.connect(servers.url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {ARCHIVED}")
        connection.execute(f"CREATE DATABASE {ARCHIVED} TEMPLATE {LIVE} STRATEGY file_copy")
    for kind in ("archive", "checkpoints"):
        shutil.rmtree(servers.folder / f"{kind}-{ARCHIVED}", ignore_errors=True)
    shutil.copytree(servers.folder / f"checkpoints-{LIVE}", servers.folder / f"checkpoints-{ARCHIVED}")
    moving = int(len(runs) * SHARE)
    return [name for name, _ in runs[:moving]], runs[moving][1]


async def move(servers, before):
    async with stage.replica(servers, growth.no_model, verify_seconds=0, **site(servers, ARCHIVED)) as api:
        process, memory, began = psutil.Process(api.service.pid), [], time.perf_counter()
        moving = asyncio.ensure_future(api.Archive(before=before))
        while not (await asyncio.wait([moving], timeout=0.2))[0]:
            memory.append(resident(process))
        done, seconds = moving.result()[-1], time.perf_counter() - began
    stage.row("Events archived", f"{done.events:,}", f"in {done.segments} segments")
    stage.row("Events archived a second", round(done.events / seconds))
    thirds = (memory[n * len(memory) // 3 : (n + 1) * len(memory) // 3] for n in range(3))
    stage.row("Peak MB, in each third of the move", *(round(max(each)) for each in thirds))
    with psycopg.connect(servers.postgres.url_for(ARCHIVED), autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")


def tasks(reader, one_run, old):
    runs = itertools.cycle(Random(0).sample(old, len(old)))

    async def page():
        async with reader.session.get(f"/{next(runs)}", raise_for_status=True) as reply:
            await reply.read()

    return {"An old run's page": page, "A new run": lambda: one_run(1)}


async def main():
    parser = stage.parser(__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    options = parser.parse_args()
    with stage.servers(options.keep) as servers:
        old, before = await twins(servers, options.events)
        await move(servers, before)
        sites, ledgers = [site(servers, name) for name in (LIVE, ARCHIVED)], []
        async with AsyncExitStack() as stack:
            for each in sites:
                replica, _, one_run = await stack.enter_async_context(
                    scripted_replica(servers.settings | each | HTTP | {"verify_seconds": 0})
                )
                channel = await stack.enter_async_context(grpc.aio.insecure_channel(replica.address))
                reader = await stack.enter_async_context(browsing(Replica(replica, channel)))
                ledgers.append(tasks(reader, one_run, old))
            stage.row("", "All in Postgres", "Nine tenths archived", "Ratio")
            await growth.compare(ledgers)
        await growth.compare_long(servers, "`audit find`", *((each, growth.find) for each in sites))


if __name__ == "__main__":
    uvloop.run(main())
