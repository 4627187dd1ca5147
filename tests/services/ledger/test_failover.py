"""A replica finds the primary by itself, and is ready only while it can write."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest

from leafscar import errors
from leafscar.ledger import scan
from leafscar.ledger.postgres import Database, DatabaseUnavailable, connections, database, servers, value
from leafscar.migrations import migrate
from tests.services.operations.test_health import serving
from tests.support import throwaway
from tests.support.cli import leafscar
from tests.support.pooler import PGBOUNCER, pooler
from tests.support.relays import relay
from tests.support.replication import Node, over_tcp
from tests.support.site import FIRM, TEMPLATE, Site, documents_of, eventually
from tests.support.web import HTTP

QUICK = {"fsync": "off", "shared_buffers": "32MB"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It uses Linux's socket options.")


@pytest.fixture(scope="module")
def primary():
    with throwaway.running(Node, settings=QUICK) as node:
        migrate(node.create_database(TEMPLATE))
        yield node


@pytest.fixture(scope="module")
def spare():
    with throwaway.running(Node, settings=QUICK) as node:
        yield node


@pytest.fixture
def site(primary, opensearch_url, embedder, tmp_path):
    with Site(primary, opensearch_url, embedder, tmp_path) as site:
        site.url_as("leafscar_serve"), site.url_as("leafscar_erase")
        yield site
        primary.start()
        primary.configure("synchronous_standby_names", "")
        primary.configure("default_transaction_read_only", "off")


@pytest.fixture
def standby(site, primary, spare):
    spare.follow(primary)
    yield spare
    spare.stop()


def at(site, *ports):
    urls = {name: over_tcp(site.usual[name], *ports) for name in ("database_url", "erasure_database_url")}
    return urls | HTTP


def take_over(standby):
    standby.promote()
    standby.configure("synchronous_standby_names", "")


async def until_ready(replica, ready=True):
    """Over HTTP and gRPC alike, and with no token."""

    async def says_so():
        async with aiohttp.request("GET", f"{replica.service.http_url}/healthz") as reply:
            said = reply.status, await reply.text(), await serving(replica)
        return said == ((200, "ready\n", True) if ready else (503, "not ready\n", False))

    await eventually(says_so)


async def check_it_writes(replica):
    async def ingested():
        try:
            return await replica.ingest({"quetzal": "A quetzal nests here."})
        except errors.Unavailable:
            return None

    await until_ready(replica)
    await eventually(ingested)
    assert documents_of(await replica.search("quetzal nests"))[0] == "quetzal"


@asynccontextmanager
async def opened(url):
    await (pool := Database(url, 2)).open()
    try:
        yield pool
    finally:
        await pool.close()


async def test_a_name_that_points_at_a_standby_for_a_while(site, primary, standby):
    async with relay(f"//127.0.0.1:{primary.port}") as name, site.serve(**at(site, name.port)) as replica:
        await replica.ingest(FIRM)
        name.point_at(f"//127.0.0.1:{standby.port}")
        name.cut(False)
        await until_ready(replica, False)
        with pytest.raises(errors.Unavailable, match="is a standby"):
            await replica.service.parts[Database].check_writable()
        name.point_at(f"//127.0.0.1:{primary.port}")
        await check_it_writes(replica)


async def test_a_url_with_several_hosts_follows_a_promotion(site, primary, standby):
    async with site.serve(**at(site, standby.port, primary.port)) as replica:
        await replica.ingest(FIRM)
        before = await replica.search()
        await asyncio.to_thread(primary.crash)
        await until_ready(replica, False)
        await asyncio.to_thread(take_over, standby)
        await check_it_writes(replica)
        assert (await replica.GetRun(run=before.name)).run.results == before.results
        assert await replica.problems() == []


async def test_migrate_finds_the_primary_too(site, primary, standby):
    primary.sql("CREATE ROLE owner LOGIN SUPERUSER")
    primary.create_database("new")
    url = primary.url_for("new", "owner")
    done = await leafscar(None, "migrate", status=1, LEAFSCAR_DATABASE_URL=over_tcp(url, standby.port))
    assert "is a standby" in done.err
    await leafscar(None, "migrate", LEAFSCAR_DATABASE_URL=over_tcp(url, standby.port, primary.port))


@pytest.mark.skipif(not PGBOUNCER, reason="It needs pgbouncer.")
async def test_a_pooler_that_first_met_its_server_as_a_standby(site, standby):
    with pooler(standby.url_for(site.name)) as url:
        async with opened(url) as pool:
            with pytest.raises(DatabaseUnavailable, match="is a standby"):
                await pool.check_writable()
            take_over(standby)
            await pool.check_writable()
            await pool.execute("DELETE FROM leases")


async def test_a_connection_that_turns_read_only_is_unavailable_and_leaves_the_pool(site):
    async with opened(site.url) as pool:
        with pytest.raises(DatabaseUnavailable, match="read-only transaction"):
            async with pool.connection() as connection:
                await connection.execute("SET default_transaction_read_only = on")
                await connection.execute("DELETE FROM leases")
        assert connection.closed
        for _ in range(4):
            await pool.execute("DELETE FROM leases")


async def test_a_primary_that_turns_read_only(site, primary):
    """As a managed one does when its disk is nearly full. No connection breaks."""
    async with site.serve(**at(site, primary.port)) as replica:
        primary.configure("default_transaction_read_only", "on")
        await until_ready(replica, False)
        assert await serving(replica, "liveness")
        primary.configure("default_transaction_read_only", "off")
        await check_it_writes(replica)


async def test_commits_that_wait_for_a_missing_standby(site, primary, monkeypatch):
    monkeypatch.setattr(database, "_STANDBY_SECONDS", 0.1)
    async with site.serve(**at(site, primary.port)) as replica:
        primary.configure("synchronous_standby_names", "*")

        async def write_until_stuck():
            for number in range(10_000):
                await replica.CreateApiKey(name=f"key-{number}")

        writing = asyncio.create_task(write_until_stuck())
        await until_ready(replica, False)
        primary.configure("synchronous_standby_names", "")
        writing.cancel()
        await check_it_writes(replica)


@on_linux
async def test_a_host_that_vanishes_in_mid_query_is_given_up_for_the_next(site, primary):
    sleeping = (
        "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query_start < now() - interval '0.5 s'"
    )
    async with (
        relay(f"//127.0.0.1:{primary.port}") as host,
        opened(over_tcp(site.usual["database_url"], host.port, primary.port) + "?connect_timeout=2") as pool,
        pool.session() as session,
    ):
        queries = asyncio.gather(
            pool.rows("SELECT pg_sleep(3600)"),
            session.execute("SELECT pg_sleep(3600)"),
            return_exceptions=True,
        )
        await eventually(lambda: len(primary.sql(sleeping)) == 2)
        host.vanish()
        pooled, _ = await asyncio.wait_for(queries, 120)
        assert (type(pooled), session.broken) == (DatabaseUnavailable, True)
        async with pool.connection() as connection:
            assert connection.info.port == primary.port


async def test_a_server_that_has_failed_is_tried_last(site, primary, nowhere):
    url = over_tcp(site.usual["database_url"], nowhere.rpartition(":")[2], primary.port)
    listed = await servers.servers_of(url)
    async with Database(url, 2).session():
        assert await servers.servers_of(url) == listed[::-1]


@on_linux
async def test_the_urls_own_parameters_win(site, primary, monkeypatch):
    async def in_force(parameters):
        url = over_tcp(site.usual["database_url"], primary.port) + parameters
        async with Database(url, 2).session() as connection:
            with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as tcp:
                options = (socket.TCP_KEEPIDLE, socket.TCP_USER_TIMEOUT)
                found = [tcp.getsockopt(socket.IPPROTO_TCP, option) for option in options]
            return [*found, connection.info.get_parameters()["connect_timeout"]]

    assert await in_force("") == [4, 10_000, "5"]
    assert await in_force("?keepalives_idle=70&tcp_user_timeout=0&connect_timeout=30") == [70, 0, "30"]
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "20")
    async with Database(site.url, 2).session() as connection:
        assert "connect_timeout" not in connection.server


async def test_a_rebuild_may_be_idle_for_longer_than_other_transactions(site, monkeypatch):
    async def starved(*arguments, replay=scan.replay):
        await asyncio.sleep(0.5)
        return await replay(*arguments)

    async with site.serve() as replica:
        await replica.ingest(FIRM)
        monkeypatch.setattr(scan, "replay", starved)
        monkeypatch.setattr(connections, "_FOR_SESSION", connections._FOR_SESSION.replace("'10s'", "'250ms'"))
        with pytest.raises(DatabaseUnavailable):
            async with replica.service.parts[Database].session() as connection, connection.transaction():
                await asyncio.sleep(0.5)
                await value(connection, "SELECT 1")
        assert (await replica.Rebuild()).corpora == 1
