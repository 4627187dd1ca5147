"""Real handshakes: callers to the service, and the service to Postgres and OpenSearch."""

import asyncio
import os
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import psycopg
import pytest
from aiohttp import web

from leafscar.client import AsyncClient
from leafscar.errors import InvalidArgument, Unauthenticated, Unavailable
from leafscar.migrations import migrate
from leafscar.operations.health.doctor import diagnose
from leafscar.operations.local import account
from leafscar.operations.local.postgres import Postgres
from leafscar.v1.access_pb2 import WhoAmIRequest
from tests.servers.processes import free_port
from tests.support.cli import leafscar, variables_of
from tests.support.identity import Authority, Issuer
from tests.support.site import ADMIN_TOKEN, FIRM, documents_of

ROLES = Path(__file__).parents[2] / "deploy" / "postgres" / "roles.sql"


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def theirs(tmp_path):
    return Authority(tmp_path / "theirs", "Another authority")


def serving(pair):
    return {"tls_cert_file": pair.certificate, "tls_key_file": pair.key}


async def who(replica, pair=None, **credentials):
    if pair:
        credentials |= {"cert_file": pair.certificate, "key_file": pair.key}
    async with AsyncClient(replica.address, **credentials) as client:
        caller = await client.access.WhoAmI(WhoAmIRequest())
    return caller.principal, list(caller.groups)


async def test_tls_carries_a_token_to_a_trusted_service_only(site, ours, theirs):
    with Issuer() as issuer:
        oidc = {"oidc_issuer": issuer.url, "oidc_audience": issuer.audience}
        async with site.serve(**serving(ours.server()), **oidc) as replica:
            token = issuer.token("analyst", ["legal"])
            assert await who(replica, token=token, ca_file=ours.certificate) == ("oidc:analyst", ["legal"])
            with pytest.raises(Unauthenticated):
                await who(replica, ca_file=ours.certificate)
            for wrong in ({"ca_file": theirs.certificate}, {"tls": True}, {"tls": False}):
                with pytest.raises(Unavailable):
                    await who(replica, token=token, **wrong)


async def test_a_certificate_for_another_host_is_refused(site, ours):
    async with site.serve(**serving(ours.server("elsewhere.example"))) as replica:
        with pytest.raises(Unavailable, match=r"(?i)verif"):
            await who(replica, token=ADMIN_TOKEN, ca_file=ours.certificate)


async def test_mutual_tls_names_the_caller_and_admits_no_other(site, ours, theirs):
    async with site.serve(**serving(ours.server()), tls_client_ca_file=ours.certificate) as replica:
        trust = {"ca_file": ours.certificate}
        assert await who(replica, ours.client("billing", ["finance"]), **trust) == (
            "cert:billing",
            ["finance"],
        )
        for pair in (None, theirs.client("billing"), ours.client("lapsed", days=-1)):
            with pytest.raises(Unavailable):
                await who(replica, pair, token=ADMIN_TOKEN, **trust)
        with pytest.raises(InvalidArgument, match="both"):
            await who(replica, cert_file=ours.certificate, **trust)


async def test_serve_refuses_an_open_address_without_tls(site):
    variables = variables_of(site.settings()) | {"LEAFSCAR_LISTEN": "0.0.0.0:50051"}
    assert "needs TLS" in (await leafscar(None, "serve", status=1, **variables)).err


@pytest.fixture
def guarded_postgres(tmp_path, ours):
    """A cluster set up by deploy/postgres/roles.sql, which takes only TLS and passwords. Gives URLs by role."""
    state, port = account.state_folder(tmp_path / "state"), free_port()
    certificate, key = (Path(shutil.copy(file, state)) for file in ours.server())
    (rules := state / "rules").write_text("local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n")
    key.chmod(0o600)
    account.hand_over(certificate, key, rules)
    settings = {"listen_addresses": "127.0.0.1", "port": port, "hba_file": rules, "ssl": "on"}
    server = Postgres(tmp_path, settings | {"ssl_cert_file": certificate, "ssl_key_file": key})
    server.start()
    try:
        passwords = {
            f"{role.upper()}_PASSWORD": f"{role}-password" for role in ("owner", "service", "eraser")
        }
        subprocess.run(
            [server.binary("psql"), "-q", server.url, "-f", ROLES], env=os.environ | passwords, check=True
        )
        place = f"127.0.0.1:{port}/leafscar?sslmode=verify-full&sslrootcert={ours.certificate}"
        yield lambda role: f"postgresql://leafscar_{role}:{role}-password@{place}"
    finally:
        server.destroy()


@asynccontextmanager
async def guarded_opensearch(url, pair):
    """TLS and a password in front of the real server, whose local build has no security plugin."""

    async def forward(request):
        if request.headers.get("Authorization") != "Basic dXNlcjpwQHNz":  # user:p@ss
            return web.json_response({}, status=401)
        sent = {"data": await request.read(), "headers": {"Content-Type": request.content_type}}
        async with session.request(request.method, url + request.path_qs, **sent) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*pair)
    runner = web.ServerRunner(web.Server(forward, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    async with aiohttp.ClientSession() as session:
        try:
            yield f"https://user:p%40ss@127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()


async def test_the_service_runs_on_its_three_roles_over_tls(site, ours, theirs, guarded_postgres):
    await asyncio.to_thread(migrate, guarded_postgres("owner"))
    with (
        psycopg.connect(guarded_postgres("service")) as serve,
        pytest.raises(psycopg.errors.InsufficientPrivilege),
    ):
        serve.execute("DELETE FROM passages")
    async with guarded_opensearch(site.opensearch_url, ours.server()) as opensearch_url:
        settings = {
            "database_url": guarded_postgres("service"),
            "erasure_database_url": guarded_postgres("eraser"),
        }
        settings |= {"opensearch_url": opensearch_url, "opensearch_ca_file": ours.certificate}
        async with site.serve(**settings) as replica:
            await replica.ingest(FIRM)
            assert "cap" in documents_of(await replica.search())
            await replica.EraseDocument(corpus="firm", document_id="cap", reason="A test.")
            await replica.Rebuild()
            assert "cap" not in documents_of(await replica.search())
            assert await replica.problems() == []

        distrust = {"opensearch_ca_file": theirs.certificate}
        distrust["database_url"] = settings["database_url"].replace(
            str(ours.certificate), str(theirs.certificate)
        )
        failed = {
            check.name: check.detail
            for check in await diagnose(site.settings(**settings | distrust))
            if not check.ok
        }
    assert failed.keys() == {"postgres", "opensearch"}
    assert all("certificate" in detail and "-password" not in detail for detail in failed.values()), failed
