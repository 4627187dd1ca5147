"""Real Postgres and OpenSearch, started once. Each test that asks for a `site` gets a database of its own."""

import os
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from leafscar.ledger import writer
from leafscar.migrations import migrate
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.postgres import Postgres
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.search.runs import leases
from tests.support.site import FIRM, TEMPLATE, Site


@pytest.fixture(scope="session")
def opensearch(tmp_path_factory):
    server = OpenSearch(tmp_path_factory.mktemp("opensearch"))
    server.start()
    yield server
    server.destroy()


@pytest.fixture(scope="session")
def opensearch_url(request):
    """TEST_OPENSEARCH_URL saves the wait for a start. It must name a server that holds nothing of value."""
    return os.environ.get("TEST_OPENSEARCH_URL") or request.getfixturevalue("opensearch").url


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"), settings={"fsync": "off"})
    server.start()
    migrate(server.create_database(TEMPLATE))
    yield server
    server.destroy()


@pytest.fixture(scope="session")
def embedder():
    return OnnxEmbedder()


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


@pytest.fixture
def long_ago(monkeypatch):
    """What is written in this block is 100 days old."""
    clock = SimpleNamespace(time=lambda: time.time() - 100 * 86_400, monotonic=time.monotonic)
    clock.time_ns = lambda: int(clock.time() * 1e9)

    @contextmanager
    def block():
        with monkeypatch.context() as patched:
            for module in (writer, leases):
                patched.setattr(module, "time", clock)
            yield

    return block
