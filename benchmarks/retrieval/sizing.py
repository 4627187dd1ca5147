"""What one search costs each server, in CPU and in bytes, from which docs/deployment.md works its sizes out.

    python -m benchmarks.retrieval.sizing BEIR_FOLDER

Four searches are in flight. The CPU is all that each server used meanwhile, so it includes sealing and signing.
The model is scripted to search as much as Context-1 is reported to, and to think for about 2 KB a turn.
"""

import asyncio
import re
import time
from pathlib import Path

import psutil
import psycopg
import uvloop

from benchmarks.durable import workload
from benchmarks.retrieval import stage
from leafscar.evaluation.beir import load_queries
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.postgres import Postgres
from tests.support.completions import answer, calls, search
from tests.support.model_server import ModelServer

SEARCHES = {"single-pass": 2000, "builtin": 300, "context-1": 100}


def turn(number, searches):
    def completion(prompt):
        words = re.search(r"<query>\s*(.*?)\s*</query>", prompt)[1].split()
        thought = workload.thought(len(prompt), number)
        if not searches:
            return answer(*re.findall(r"DOCUMENT ID: (\d+_\d+)", prompt)[:10], thought=thought)
        return calls(
            *(search(" ".join(words[number + n :] + words[:n])) for n in range(searches)), thought=thought
        )

    return completion


def cpu_seconds(pid):
    """With its children, dead or alive."""
    family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
    return sum(sum(each.cpu_times()[:4]) for each in family)


def stored(url):
    query = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0', log_size()"
    with psycopg.connect(url) as connection:
        return [float(each) for each in connection.execute(query).fetchone()]


async def at_rest(api, servers):
    """The bytes in Postgres and in the archive, once every run has moved. Postgres would reuse the freed pages."""
    await api.archive()
    with psycopg.connect(servers.url, autocommit=True) as connection:
        connection.execute("VACUUM FULL")
    files = (each for each in Path(servers.settings["archive_url"]).rglob("*") if each.is_file())
    return stored(servers.url)[0], sum(each.stat().st_size for each in files)


async def main(options):
    queries = load_queries(options.folder)
    with stage.servers(options.keep) as servers:
        pids = [Postgres(servers.folder / "postgres").pid, OpenSearch(servers.folder / "opensearch").pid]
        servers.settings |= {
            "erasure_database_url": servers.postgres.login_url(stage.DATABASE, "leafscar_erase"),
            "archive_url": str(servers.folder / "archive"),
        }
        async with (
            ModelServer([turn(n, searches) for n, searches in enumerate((3, 3, 2, 2, 0))]) as model,
            stage.replica(servers, model_url=model.url, **(metrics := stage.with_metrics())) as api,
        ):
            corpus = await stage.load(api, options.folder)
            async with stage.as_an_app(api.address, corpus, metrics) as app:

                async def play(policy, count):
                    numbers = iter(range(count))

                    async def caller():
                        for number in numbers:
                            await app.search(corpus, queries[number % len(queries)].text, policy=policy)

                    await asyncio.gather(*(caller() for _ in range(4)))
                    await api.ProveConsistency()  # Returns once all is sealed and signed.
                    return [*map(cpu_seconds, (api.service.pid, *pids)), *stored(servers.url)]

                stage.row(
                    "Policy",
                    "Replica, ms",
                    "Postgres, ms",
                    "OpenSearch, ms",
                    "Stored, KB",
                    "WAL, KB",
                    "Events",
                )
                for policy, count in SEARCHES.items():
                    before, after = await play(policy, count // 4), await play(policy, count)
                    units = 1000, 1000, 1000, 1 / 1000, 1 / 1000, 1
                    stage.row(
                        policy,
                        *((b - a) * unit / count for a, b, unit in zip(before, after, units, strict=True)),
                    )

                stage.row("Once archived", "Left in Postgres, KB", "In the archive, KB")
                after = await at_rest(api, servers)
                for policy, count in SEARCHES.items():
                    await play(policy, count)
                    before, after = after, await at_rest(api, servers)
                    stage.row(policy, *((b - a) / 1000 / count for a, b in zip(before, after, strict=True)))

                with psycopg.connect(servers.url) as connection:  # Until it ends, nothing is sealed.
                    connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('sealer', 0))")
                    for query in queries * 10:
                        await app.search(corpus, query.text, policy="single-pass")
                    [waiting] = connection.execute("SELECT count(*) FROM outbox").fetchone()
                began = time.perf_counter()
                await api.ProveConsistency()
                stage.row("Events sealed a second", round(waiting / (time.perf_counter() - began)))


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    uvloop.run(main(parser.parse_args()))
