"""Searches on three replicas while processes are killed, frozen and restarted, and then checks the ledger.

    python -m benchmarks.faults [--searches 1000] [--rounds 4] [--seed 1]

Each round has one fault of each kind. The seed fixes the requests, the faults and their order; the
operating system decides the rest. The exit status is 1 if anything is found, or a planted fault is not.
"""

import asyncio
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial

import psycopg

from benchmarks.faults import checker
from benchmarks.faults.callers import CORPUS, Callers
from benchmarks.retrieval import stage
from leafscar.cli import sample
from leafscar.client import AsyncClient
from leafscar.local.opensearch import OpenSearch
from leafscar.local.postgres import Postgres
from leafscar.local.service import Service
from leafscar.readers import read_paths
from leafscar.v1.audit_pb2 import VerifyLedgerRequest
from tests.support.completions import answer, calls, grep, prune, read, search
from tests.support.model_server import ModelServer
from tests.support.site import ADMIN_TOKEN

REPLICAS, CONCURRENCY, LEASE_SECONDS = 3, 12, 2
FAULTS = ("kill -9", "SIGSTOP", "SIGTERM", "Postgres restart", "Postgres kill -9", "OpenSearch restart")


def _ids(prompt):
    return re.findall(r"DOCUMENT ID: (\d+_\d+)", prompt)


SCRIPT = [
    calls(search("pension payments"), search("liability ceiling")),
    lambda prompt: calls(grep("Kestrel"), read(_ids(prompt)[0]), prune(*_ids(prompt)[-3:])),
    lambda prompt: answer(*_ids(prompt)[:3]),
]


def strike(fault, replica, postgres, opensearch):
    """Returns when what was struck is serving again."""
    server = {"Postgres": postgres, "OpenSearch": opensearch}.get(fault.split()[0], replica)
    if fault == "SIGSTOP":
        os.kill(pid := server.pid, signal.SIGSTOP)
        time.sleep(2 * LEASE_SECONDS)  # It wakes to find its runs taken over.
        os.kill(pid, signal.SIGCONT)
        return
    if fault.endswith("kill -9"):
        os.kill(server.pid, signal.SIGKILL)
    server.stop()
    server.start()


def requests(callers, dice, count):
    """Functions that each make one search. One in four is sent twice at once."""
    titles = [document.title for document in read_paths([sample.FOLDER])]
    for number in range(count):
        request_id, query, kind = f"request-{number}", dice.choice(titles), dice.random()
        policy = dice.choices(["context-1", "builtin", "single-pass"], [6, 1, 3])[0]

        async def make(request_id=request_id, query=query, kind=kind, policy=policy):
            if kind < 0.1:
                return await callers.drive(request_id, query)
            copies = 2 if kind > 0.75 else 1
            searches = (callers.search(request_id, query, policy, hang_up=kind < 0.2) for _ in range(copies))
            return await asyncio.gather(*searches)

        yield make


async def play(share, fault, after):
    """Makes these searches, and starts `fault` when `after` of them have begun."""
    due, queue = asyncio.Event(), enumerate(share)

    async def caller():
        for number, make in queue:
            if number == after:
                asyncio.get_running_loop().call_later(0.15, due.set)  # So that it is under way.
            await make()

    async def saboteur():
        await due.wait()
        await asyncio.to_thread(fault)

    await asyncio.gather(saboteur(), *(caller() for _ in range(CONCURRENCY)))


async def settle(url):
    """Waits for the runs whose callers hung up. One that outlasts this is stuck."""
    for _ in range(240):
        with psycopg.connect(url) as connection:
            if not connection.execute("SELECT FROM leases").rowcount:
                return
        await asyncio.sleep(0.25)


def report(told, url, verified):
    with psycopg.connect(url, autocommit=True) as connection:
        streams = checker.read(connection)
        found = list(checker.check(told, streams))
        caught = dict(checker.planted(connection, told))
    rows = [row for name, rows in streams.items() if name.startswith("runs/") for row in rows]
    failures = Counter(failed["failure"] for failed in checker.facts(rows, "runFailed"))
    takeovers = sum(resumed.get("takeover", False) for resumed in checker.facts(rows, "runResumed"))
    retried = sum(started["attempt"] > 1 for started in checker.facts(rows, "toolCallStarted"))
    print(
        f"{len(told.runs)} searches: {len(checker.facts(rows, 'runCompleted'))} completed, failed {dict(failures)}"
    )
    print(f"{len(rows)} events, {len(told.events)} of them acknowledged to a caller")
    print(f"{takeovers} takeovers, {retried} tool calls tried again, {told.retries} requests sent again")
    for kind in checker.KINDS:
        places = [where for each, where in found if each == kind]
        print(
            f"{kind}: {len(places)} (a planted one is {'caught' if caught[kind] else 'MISSED'})", *places[:5]
        )
    print("audit verify:", "ok" if verified else "FAILED")
    unexpected = failures.keys() - {
        "FAILURE_RETRIEVAL_UNAVAILABLE"
    }  # OpenSearch may outlast a run's retries.
    return verified and not found and not unexpected and all(caught.values())


async def run(options, servers):
    dice = random.Random(options.seed)
    postgres, opensearch = Postgres(servers.folder / "postgres"), OpenSearch(servers.folder / "opensearch")
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(ModelServer(SCRIPT, delay=0.2))
        settings = servers.settings | {"model_url": model.url, "lease_seconds": LEASE_SECONDS}
        variables = {
            f"LEAFSCAR_{name.upper()}": str(value) for name, value in settings.items() if name != "listen"
        }
        replicas = [Service(servers.folder / f"replica-{number}", variables) for number in range(REPLICAS)]
        for replica in replicas:
            stack.callback(replica.stop)
            replica.launch()
        for replica in replicas:
            replica.wait()
        clients = [
            await stack.enter_async_context(AsyncClient(each.address, token=ADMIN_TOKEN)) for each in replicas
        ]
        await clients[0].ingest(CORPUS, read_paths([sample.FOLDER]))

        callers = Callers(clients, random.Random(options.seed))
        searches = list(requests(callers, dice, options.searches))
        faults = [fault for _ in range(options.rounds) for fault in dice.sample(FAULTS, len(FAULTS))]
        for number, fault in enumerate(faults):
            print(f"Fault {number + 1} of {len(faults)}: {fault}", file=sys.stderr)
            share, blow = (
                searches[number :: len(faults)],
                partial(strike, fault, dice.choice(replicas), postgres, opensearch),
            )
            await play(share, blow, dice.randrange(len(share) // 3, len(share)))
        await settle(servers.url)
        findings = [finding async for finding in clients[0].audit.VerifyLedger(VerifyLedgerRequest())]
        return report(callers.told, servers.url, findings[-1].summary.ok)


def main():
    parser = stage.parser(__doc__)
    parser.add_argument("--searches", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with stage.servers(options.keep) as servers:
        sys.exit(not asyncio.run(run(options, servers)))


main()
