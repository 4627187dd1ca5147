"""Leafscar's run loop and ledger beside DBOS, LangGraph and bare psycopg, on one Postgres with fsync on.

    python -m benchmarks.durable [--runs 200] [--rounds 3] [--concurrency 16]

Each contender runs in its own process on a new database, and they take turns. The peers are installed
in an environment of their own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys

from benchmarks.retrieval import stage
from leafscar.operations.local.postgres import Postgres
from tests.servers.install import once, run

PEERS = ("dbos==3.9.0", "langgraph==1.3.6", "langgraph-checkpoint-postgres==3.2.0", "psycopg[binary,pool]")
CONTENDERS = ("leafscar", "dbos", "leafscar_grpc", "leafscar_grpc_2", "langgraph", "psycopg")


@once
def durable_peers(folder):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", "-q", *PEERS)


def play(contender, url, options):
    python = sys.executable if contender.startswith("leafscar") else durable_peers() / "bin" / "python"
    command = [python, "-m", f"benchmarks.durable.on_{contender}", url, options.runs, options.concurrency]
    done = subprocess.run([str(part) for part in command], stdout=subprocess.PIPE, text=True, check=True)
    print(contender, result := done.stdout.splitlines()[-1], file=sys.stderr)
    return json.loads(result)


def report(rounds):
    print(f"{'':16} {'runs/s':>8} {'CPU ms':>8} {'KB':>8}   (medians; CPU is Python's, for one run)")
    for contender in rounds[0]:
        columns = zip(*(each[contender].values() for each in rounds), strict=True)
        print(f"{contender:16}", *(f"{statistics.median(column):8.1f}" for column in columns))
    peers = rounds[0].keys() & {"dbos", "langgraph"}
    for ours in (name for name in rounds[0] if name.startswith("leafscar") and peers):
        for measure, best in (("runs/s", max), ("KB", min)):
            ratios = [each[ours][measure] / best(each[peer][measure] for peer in peers) for each in rounds]
            print(
                f"{ours}: {measure} against the better peer, by round:", *(f"{ratio:.2f}" for ratio in ratios)
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    options = parser.parse_args()
    with stage.servers() as servers:
        os.environ["LEAFSCAR_OPENSEARCH_URL"] = servers.opensearch_url
        create_database = Postgres(servers.folder / "postgres").create_database
        rounds = [
            {name: play(name, create_database(f"{name}{number}"), options) for name in options.only}
            for number in range(options.rounds)
        ]
    report(rounds)


main()
