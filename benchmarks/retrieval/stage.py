"""What the retrieval benchmarks share: real servers with fsync on, and a replica in a process of its own."""

import argparse
import asyncio
import multiprocessing
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import grpc
import psycopg
import uvloop

from leafscar.client import AsyncClient
from leafscar.evaluation.measures import Attempt
from leafscar.ledger import Keyring
from leafscar.migrations import migrate
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.postgres import Postgres
from leafscar.operations.server import tune_interpreter
from leafscar.operations.settings import Settings
from leafscar.operations.telemetry import logs
from leafscar.operations.wiring import service
from leafscar.readers import read_paths
from tests.servers.processes import fetch, free_port
from tests.support.site import ADMIN_TOKEN, Replica

DATABASE = "benchmark"


def parser(description):
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    arguments.add_argument(
        "--keep", type=Path, help="keep the data in this folder, and leave its servers running"
    )
    return arguments


@contextmanager
def stoppable():
    """Makes SIGTERM and SIGHUP unwind the benchmark as Ctrl-C does, so that it stops what it has started."""

    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    handlers = dict.fromkeys((signal.SIGTERM, signal.SIGHUP), interrupt)
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As a shell leaves it for a background job.
        handlers[signal.SIGINT] = signal.default_int_handler
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _reaped(folder):
    """Has another process remove the folder's servers once this one has ended, even by `kill -9`."""
    command = [sys.executable, "-m", "benchmarks.reaper", str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


@contextmanager
def servers(keep=None, kind=Postgres):
    with stoppable(), tempfile.TemporaryDirectory() as scratch, _reaped(scratch):
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        postgres, opensearch = kind(folder / "postgres"), OpenSearch(folder / "opensearch")
        try:
            opensearch.launch()
            postgres.start()
            migrate(postgres.create_database(DATABASE))
            if not (folder / "keys.json").exists():
                Keyring.create(folder / "keys.json")
            opensearch.wait()
            settings = {
                "database_url": postgres.login_url(DATABASE, "leafscar_serve"),
                "opensearch_url": opensearch.url,
                "key_file": folder / "keys.json",
                "checkpoint_dir": folder / "checkpoints",
                "listen": "127.0.0.1:0",
                "admin_token": ADMIN_TOKEN,
            }
            yield SimpleNamespace(
                folder=folder,
                postgres=postgres,
                settings=settings,
                url=postgres.url_for(DATABASE),
                opensearch_url=opensearch.url,
            )
        finally:
            if not keep:
                opensearch.destroy()
                postgres.destroy()


@asynccontextmanager
async def replica(stage, parts=dict, **settings):
    """`parts` is called in the replica's process, and gives `service` its embedder or policies."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(stage.settings | settings, parts, theirs))
    process.start()
    theirs.close()
    try:
        running = SimpleNamespace(**await asyncio.to_thread(ours.recv), pid=process.pid)
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        async with grpc.aio.insecure_channel(running.address, options) as channel:
            yield Replica(running, channel)
    finally:
        ours.close()
        await asyncio.to_thread(process.join)


def with_metrics():
    """Settings for a replica whose metrics `as_an_app` is to read."""
    return {"metrics_listen": f"127.0.0.1:{free_port()}"}


@asynccontextmanager
async def as_an_app(address, corpus, settings):
    """A client as real callers have one: an API key, on behalf of a user, while the metrics are read."""
    async with scraped(settings), for_a_user(address, await key_of_an_app(address, corpus)) as client:
        yield client


async def key_of_an_app(address, corpus, groups=("staff",)):
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        admin = Replica(SimpleNamespace(address=address), channel)
        app = await admin.user(name := f"app-{secrets.token_hex(4)}", "search", corpus=corpus)
        grant = {"principal": f"key:{name}", "role": "ROLE_DELEGATE", "groups": list(groups)}
        await admin.GrantRole(corpus=corpus, grant=grant)
        return app.token


@asynccontextmanager
async def for_a_user(address, token):
    async with AsyncClient(address, token=token) as client:
        yield client.on_behalf_of("someone", groups=["staff"])


@asynccontextmanager
async def scraped(settings):
    async def scrape():
        while True:
            await asyncio.to_thread(fetch, f"http://{settings['metrics_listen']}/metrics")
            await asyncio.sleep(5)

    async with asyncio.TaskGroup() as tasks:
        scraping = tasks.create_task(scrape())
        yield
        scraping.cancel()


async def until_listening(address):
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        await asyncio.wait_for(channel.channel_ready(), 300)


def _serve(settings, parts, pipe):
    async def until_closed():
        async with service(Settings(**settings), **parts()) as running:
            pipe.send({"address": running.address, "http_url": running.http_url})
            await asyncio.to_thread(pipe.poll, None)

    logs.configure("warning")
    tune_interpreter()
    uvloop.run(until_closed())


async def ingest(api, corpus, documents, batch=250):
    """Two batches in flight, as the client has them."""
    await api.CreateCorpus(name=corpus)
    documents = iter(documents)

    async def send():
        while some := list(islice(documents, batch)):
            await api.Ingest(corpus=corpus, documents=some)

    await asyncio.gather(send(), send())


async def until_graphs_are_built(servers):
    """Until then, a dense search reads every vector, and shares the cores with the build."""
    lacking = (
        "SELECT FROM corpora WHERE NOT deleted AND needs_graph(coalesce(vectors, split_part(id, '/', 2)))"
    )
    with psycopg.connect(servers.url, autocommit=True) as connection:
        while connection.execute(lacking).rowcount:
            await asyncio.sleep(0.5)


async def load(api, folder, *, titles=True):
    """Ingests a BEIR folder, and returns the corpus's name."""
    corpus = folder.name + ("" if titles else "-untitled")
    documents = list(read_paths([folder / "corpus.jsonl"]))
    for document in () if titles else documents:
        document.ClearField("title")
    await ingest(api, corpus, documents)
    return corpus


async def attempt(api, corpus, query, policy, **fields):
    """What a search did, its events, and its seconds."""
    start = time.perf_counter()
    *updates, last = await api.Search(corpus=corpus, query=query.text, policy=policy, **fields)
    seconds = time.perf_counter() - start
    events = [update.event for update in updates]
    return Attempt.of(query, events, last.run), events, seconds


def median_ms(seconds):
    return 1000 * statistics.median(seconds)


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )
