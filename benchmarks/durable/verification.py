"""`audit verify` on this code beside release 0.1.0, on the same ledger, in turns.

    python -m benchmarks.durable.verification CHECKOUT [--events 100000 1000000] [--rounds 3]

CHECKOUT is one of 0.1.0 in which `make install` has run. That release fills each ledger with runs of the
durable-execution workload, and this one verifies a migrated copy.
"""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import psycopg
import uvloop

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.operations.local.postgres import Postgres
from leafscar.v1.audit_pb2 import VerifyLedgerRequest
from tests.servers.processes import free_port
from tests.support.cli import environment
from tests.support.site import ADMIN_TOKEN

_FILL = """
import asyncio, itertools, json, sys
from benchmarks.durable.on_leafscar import scripted_replica
from leafscar.migrations import migrate

async def fill(settings, events):
    migrate(settings["database_url"])
    async with scripted_replica(settings) as (replica, _, one_run):
        numbers = itertools.count()
        while (await replica.ledger.database.rows("SELECT coalesce(max(position), 0) FROM log"))[0][0] < events:
            await asyncio.gather(*map(one_run, itertools.islice(numbers, 16)))

asyncio.run(fill(json.loads(sys.argv[1]), int(sys.argv[2])))
"""


@asynccontextmanager
async def serving(servers, python, number):
    address = f"127.0.0.1:{free_port()}"
    settings = servers.settings | {
        "database_url": Postgres(servers.folder / "postgres").create_database(f"release{number}"),
        "checkpoint_dir": servers.folder / f"checkpoints{number}",
        "listen": address,
        "log_level": "warning",
    }
    variables = {f"LEAFSCAR_{name.upper()}": value for name, value in settings.items()}
    command, env = [python, "-P", "-m", "leafscar.cli"], environment(ORT_DISABLE_TELEMETRY=1, **variables)
    if python != sys.executable:
        env.pop("PYTHONPATH", None)
    subprocess.run([*command, "migrate"], env=env, check=True)
    with subprocess.Popen([*command, "serve"], env=env) as replica:
        try:
            await stage.until_listening(address)
            async with AsyncClient(address, token=ADMIN_TOKEN) as client:
                yield client
        finally:
            replica.terminate()


def fill(servers, checkout, events):
    """Makes the databases and folders that `serving` takes as `old` and `new`, unless they were kept."""
    postgres, old, new = Postgres(servers.folder / "postgres"), f"old{events}", f"new{events}"
    folders = [servers.folder / f"checkpoints{name}" for name in (old, new)]
    if not folders[1].exists():
        url = postgres.create_database(f"release{old}")
        settings = json.dumps(
            servers.settings | {"database_url": url, "checkpoint_dir": folders[0]}, default=str
        )
        command = [checkout / ".venv/bin/python", "-E", "-c", _FILL, settings, str(events)]
        subprocess.run(command, cwd=checkout, check=True)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE release{new} TEMPLATE release{old} STRATEGY file_copy")
        shutil.copytree(*folders)
    return old, new


def resident(process):
    """With its children, in MB."""
    total = 0
    for each in (process, *process.children()):
        try:
            total += each.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total / 1e6


def cpu_seconds(*processes):
    """Theirs, with that of their children that have ended; and that of the whole machine."""
    machine = psutil.cpu_times()
    return sum(sum(each.cpu_times()[:4]) for each in processes), machine.user + machine.nice + machine.system


async def verify(servers, client, name):
    """Prints a row, and returns the seconds that it took."""
    [replica] = [
        each
        for each in psutil.Process().children()
        if each.environ().get("LEAFSCAR_CHECKPOINT_DIR", "").endswith(name)
    ]
    postgres = psutil.Process(Postgres(servers.folder / "postgres").pid)

    async def summary():
        return [each async for each in client.audit.VerifyLedger(VerifyLedgerRequest())][-1].summary

    before, began, peak = cpu_seconds(replica, postgres), time.perf_counter(), 0
    working = asyncio.create_task(summary())
    while not (await asyncio.wait([working], timeout=0.5))[0]:
        peak = max(peak, resident(replica))
    seconds = time.perf_counter() - began
    assert working.result().ok
    await asyncio.sleep(0.2)  # For its backends to end, and so be counted.
    ours, machine = (now - then for now, then in zip(cpu_seconds(replica, postgres), before, strict=True))
    stage.row(name, seconds, ours, max(machine - ours, 0) / seconds, peak)
    return seconds


async def main(options):
    with stage.servers(options.keep) as servers:
        ledgers = {events: fill(servers, options.checkout, events) for events in options.events}
        servers.settings["verify_seconds"] = 0  # Release 0.1.0 would else be timed beside this one's passes.
        stage.row("Ledger", "Seconds", "CPU seconds, with Postgres", "Cores that other work took", "Peak MB")
        for events, (old, new) in ledgers.items():
            async with (
                serving(servers, str(options.checkout / ".venv/bin/python"), old) as theirs,
                serving(servers, sys.executable, new) as ours,
            ):
                ratios = [
                    await verify(servers, theirs, old) / await verify(servers, ours, new)
                    for _ in range(options.rounds)
                ]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"At {events:,} events, this is {statistics.median(ratios):.2f} times as fast ({spread}).")


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    uvloop.run(main(parser.parse_args()))
