"""What managed services put in the way: a pooler, and signed requests."""

import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from yarl import URL

from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.ledger.postgres import Database, value
from leafscar.operations.health.doctor import diagnose
from tests.support.pooler import PGBOUNCER, pooler
from tests.support.site import FIRM, documents_of, eventually

needs_pgbouncer = pytest.mark.skipif(not PGBOUNCER, reason="needs pgbouncer")
_PATROLS = """SELECT pid FROM pg_locks JOIN pg_database ON pg_database.oid = database
              WHERE datname = %s AND locktype = 'advisory'
              AND objid::bigint = hashtextextended('background verification', 0) & 4294967295"""


async def failures(site, **settings):
    checks = await diagnose(site.settings(**settings))
    return [check.remedy for check in checks if not check.ok and "fsync" not in check.detail]


async def does_a_days_work(site, **settings):
    async with site.serve(**settings) as replica, site.serve(**settings) as other:
        await replica.ingest(FIRM)
        runs = await asyncio.gather(
            *(each.search("vessel lease cap", policy="builtin") for each in [replica, other] * 12)
        )
        assert all("cap" in documents_of(run) for run in runs)
        await other.EraseDocument(corpus="firm", document_id="chair", reason="Asked for")
        await replica.Rebuild()
        assert "chair" not in documents_of(await other.search("audit committee"))
        assert await replica.problems() == []
        assert await failures(site, **settings) == []


@needs_pgbouncer
@pytest.mark.parametrize("mode", ["session", "transaction"])
async def test_two_replicas_work_behind_a_pooler(site, mode):
    serving, erasing = (site.postgres.login_url(site.name, f"leafscar_{role}") for role in ("serve", "erase"))
    with pooler(serving, mode) as url, pooler(erasing, mode) as erasure_url:
        wrong = ["Unset LEAFSCAR_DATABASE_KEEPS_SESSIONS."] * (mode == "transaction")
        assert await failures(site, database_url=url, database_keeps_sessions=True) == wrong
        await does_a_days_work(
            site, database_url=url, erasure_database_url=erasure_url, database_connections=6
        )


@needs_pgbouncer
async def test_behind_a_pooler_the_settings_hold_and_a_lax_commit_is_refused(site):
    site.sql(f"ALTER DATABASE {site.name} SET synchronous_commit = off")
    with pooler(site.postgres.login_url(site.name, "leafscar_serve")) as url:
        async with Database(url, 2).session() as connection:
            assert await value(connection, "SHOW idle_in_transaction_session_timeout") == "0"
            async with connection.with_settings():
                assert await value(connection, "SHOW hnsw.iterative_scan") == "relaxed_order"
        with pytest.raises(FailedPrecondition, match="synchronous_commit"):
            async with site.serve(database_url=url):
                pass


@asynccontextmanager
async def under_iam(url, credentials):
    """In front of the real server, it works each request's signature out again from what arrived."""

    async def forward(request):
        body = await request.read()
        given = re.search(
            r"/eu-west-1/es/aws4_request, SignedHeaders=(\S+), Signature=(\w+)",
            request.headers.get("Authorization", ""),
        )
        if not given:
            return web.json_response({}, status=403)
        headers = {name: request.headers[name] for name in given[1].split(";")}
        again = AWSRequest(
            request.method,
            f"http://{request.host}{request.raw_path.partition('?')[0]}",
            headers,
            body,
            params=dict(request.query),
        )
        again.context["timestamp"], signer = headers["x-amz-date"], SigV4Auth(credentials, "es", "eu-west-1")
        if signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again) != given[2]:
            return web.json_response({}, status=403)
        sent = {"data": body, "headers": {"Content-Type": request.content_type}}
        async with session.request(
            request.method, URL(url + request.raw_path, encoded=True), **sent
        ) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    async with aiohttp.ClientSession() as session, RawTestServer(forward) as server:
        yield f"http://127.0.0.1:{server.port}"


async def test_requests_to_amazon_opensearch_are_signed(site, monkeypatch):
    for name in (
        "AWS_ACCESS_KEY_ID",
        "AWS_PROFILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(site.key_file.with_name("none")))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    async with under_iam(site.opensearch_url, Credentials("id", "secret", "session")) as url:
        settings = {"opensearch_url": url, "opensearch_aws_region": "eu-west-1"}
        with pytest.raises(InvalidArgument, match="no AWS credentials"):
            async with site.serve(**settings):
                pass
        assert "LEAFSCAR_OPENSEARCH_AWS_REGION" in (await failures(site, opensearch_url=url))[0]
        for name, given in {
            "ACCESS_KEY_ID": "id",
            "SECRET_ACCESS_KEY": "secret",
            "SESSION_TOKEN": "session",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", given)
        await does_a_days_work(site, **settings)


@needs_pgbouncer
async def test_behind_a_pooler_one_replica_verifies_in_the_background_and_then_the_other(site):
    def leaders():
        return site.sql(_PATROLS, site.name)

    def passes():
        return site.sql("SELECT count(*) FROM audit.events WHERE fact = 'ledgerVerified'")[0][0]

    with pooler(site.postgres.login_url(site.name, "leafscar_serve")) as url:
        async with AsyncExitStack() as first:
            await first.enter_async_context(site.serve(database_url=url, verify_seconds=0.5))
            await eventually(passes)
            [leader] = leaders()
            async with site.serve(database_url=url, verify_seconds=0.5):
                await eventually(lambda: passes() >= 3)
                assert leaders() == [leader]
                await first.aclose()
                before = passes()
                await eventually(lambda: passes() > before + 1)
