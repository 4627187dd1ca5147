"""`single-pass` on this code beside other installs of Leafscar, taking turns on each query.

    python -m benchmarks.retrieval.releases FOLDER... --beside OTHER_VENV/bin/python

A folder has corpus.jsonl, and queries.jsonl or questions.jsonl. All share one Postgres and one OpenSearch, and
each has a database, a replica and an ingest of its own.
"""

import json
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import uvloop

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.operations.local.postgres import Postgres
from leafscar.readers import read_paths
from tests.servers.processes import free_port
from tests.support.cli import environment
from tests.support.site import ADMIN_TOKEN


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


async def compare(clients, folder, rounds):
    [file] = folder.glob("que*.jsonl")
    questions = [
        line.get("text") or line["question"] for line in map(json.loads, file.read_text().splitlines())
    ]
    for client in clients.values():
        await client.ingest(folder.name, read_paths([folder / "corpus.jsonl"]))
    medians = {name: [] for name in clients}
    for _ in range(rounds + 1):  # The first only warms them up.
        seconds = {name: [] for name in clients}
        for at, question in enumerate(questions):
            for name in list(clients)[:: 1 if at % 2 else -1]:
                start = time.perf_counter()
                await clients[name].search(folder.name, question, policy="single-pass")
                seconds[name].append(time.perf_counter() - start)
        for name in clients:
            medians[name].append(stage.median_ms(seconds[name]))
    for name, theirs in medians.items():
        ratios = sorted(
            ours / each for ours, each in zip(medians[sys.executable][1:], theirs[1:], strict=True)
        )
        middle, spread = ratios[len(ratios) // 2], f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        stage.row(
            folder.name,
            name,
            f"{sorted(theirs[1:])[rounds // 2]:.1f} ms",
            f"this takes {middle:.2f} ({spread})",
        )


async def main(options):
    with stage.servers(options.keep) as servers:
        async with AsyncExitStack() as stack:
            clients = {
                python: await stack.enter_async_context(serving(servers, python, number))
                for number, python in enumerate([sys.executable, *options.beside])
            }
            for folder in options.folders:
                await compare(clients, folder, options.rounds)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--beside", action="append", required=True, metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=5)
    uvloop.run(main(parser.parse_args()))
