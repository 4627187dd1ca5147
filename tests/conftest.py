"""Real Postgres and OpenSearch, once for each worker. Each `site` has a database of its own."""

import asyncio
import logging
import os
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import structlog
import uvloop

from leafscar.ledger import writer
from leafscar.migrations import migrate
from leafscar.operations.local.postgres import Postgres
from leafscar.operations.server import tune_interpreter
from leafscar.search.runs import leases
from tests.support import throwaway
from tests.support.embedder import RememberingEmbedder
from tests.support.postgres_relay import postgres_relay
from tests.support.relays import opensearch_relay
from tests.support.site import FIRM, TEMPLATE, Site


def pytest_configure():
    """The loop is that of `leafscar serve`. Logs go to pytest, as a command may have borrowed standard output."""
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    plain = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        [structlog.contextvars.merge_contextvars, plain], logger_factory=structlog.stdlib.LoggerFactory()
    )
    logging.getLogger("leafscar").setLevel(logging.INFO)


def pytest_collection_finish():
    tune_interpreter()


@pytest.fixture(scope="session")
def opensearch_url(worker_id):
    """TEST_OPENSEARCH_URL saves the wait for a start. It must name a server that holds nothing of value.

    Workers cannot share one: the stored releases fix their indexes' names, and some tests spoil its health.
    """
    if worker_id == "master" and (url := os.environ.get("TEST_OPENSEARCH_URL")):
        yield url
    else:
        with throwaway.running(throwaway.QuickOpenSearch) as server:
            yield server.url


@pytest.fixture(scope="session")
def postgres():
    with throwaway.running(Postgres, settings=throwaway.POSTGRES_SETTINGS) as server:
        migrate(server.create_database(TEMPLATE))
        yield server


@pytest.fixture(scope="session")
def embedder():
    return RememberingEmbedder()


@pytest.fixture
def nowhere():
    """The URL of a port that we hold, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def site(postgres, opensearch_url, embedder, tmp_path):
    with Site(postgres, opensearch_url, embedder, tmp_path) as site:
        yield site


@pytest.fixture
async def replica(site):
    """One replica, with the corpus `firm` in it."""
    async with site.serve() as replica:
        await replica.ingest(FIRM)
        yield replica


@pytest.fixture(scope="module")
def shared_site(postgres, opensearch_url, embedder, tmp_path_factory):
    with Site(postgres, opensearch_url, embedder, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
async def shared_replica(shared_site):
    """As `replica`, but one for all of a module's tests that change no document, right or setting."""
    async with shared_site.serve() as replica:
        await replica.ingest(FIRM)
        yield replica


@pytest.fixture
async def to_postgres(site):
    """A relay, for a replica that is served with `database_url=to_postgres.url`."""
    async with postgres_relay(site.usual["database_url"]) as relay:
        yield relay


@pytest.fixture
async def to_opensearch(site):
    """A relay, through which go all replicas that the site serves from now on. Ask for it before `replica`."""
    async with opensearch_relay(site.opensearch_url) as relay:
        site.usual["opensearch_url"] = relay.url
        yield relay


@pytest.fixture
def long_ago(monkeypatch):
    """What is written in this block is 100 days old, or is written from the time `at` on."""

    @contextmanager
    def block(at=None):
        seconds = time.time() - at.timestamp() if at else 100 * 86_400
        clock = SimpleNamespace(time=lambda: time.time() - seconds, monotonic=time.monotonic)
        clock.time_ns = lambda: int(clock.time() * 1e9)
        with monkeypatch.context() as patched:
            for module in (writer, leases):
                patched.setattr(module, "time", clock)
            yield

    return block
