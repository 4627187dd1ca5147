"""A real MCP client, with each user's own token."""

import asyncio
import re

import aiohttp
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from leafscar.v1.common_pb2 import RUN_STATE_CANCELLED
from tests.support.completions import calls, search
from tests.support.identity import ENTRA_PATH, Issuer
from tests.support.site import FIRM, Pause, Script, eventually
from tests.support.web import HTTP


def client_of(caller, path="/mcp"):
    http = httpx2.AsyncClient(
        headers={"authorization": f"Bearer {caller.token}"}, trust_env=False, timeout=60
    )
    return mcp.Client(streamable_http_client(f"{caller.service.http_url}{path}", http_client=http))


async def test_the_address_may_end_in_a_slash(replica):
    async with client_of(replica, "/mcp/") as client:
        assert (await client.call_tool("list_corpora", {})).structured_content == {"result": ["firm"]}


async def test_two_users_search_at_once_and_each_gets_their_own_documents(replica):
    for name in ("petrel", "gannet"):
        await replica.ingest(
            {
                name: {
                    "text": f"The merger is codenamed {name}.",
                    "readers": [name],
                    "metadata": {"deal": name},
                }
            }
        )
    steps = []

    async def note(progress, total, message):
        steps.append(progress)

    async def search_as(group):
        async with client_of(await replica.user(group, "search", groups=[group])) as client:
            reply = await client.call_tool(
                "deep_search", {"query": "The merger's codename"}, progress_callback=note
            )
        return reply.structured_content

    for group, found in zip(
        ("petrel", "gannet"), await asyncio.gather(search_as("petrel"), search_as("gannet")), strict=True
    ):
        assert {"petrel", "gannet"} & {passage["document_id"] for passage in found["passages"]} == {group}
        run = (await replica.DescribeRun(run=found["run"])).run
        best = found["passages"][0]
        assert (run.caller, best["chunk_id"], best["metadata"]) == (
            f"key:{group}",
            run.results[0].chunk_id,
            {"deal": group},
        )
    assert steps.count(1) == 2 and 2 in steps


async def test_cancelling_the_call_cancels_the_run(site):
    pause = Pause(calls(search("lease")))
    async with site.serve(policies={"builtin": Script(pause)}, **HTTP) as replica:
        await replica.ingest(FIRM)
        async with client_of(replica) as client:
            calling = asyncio.create_task(client.call_tool("deep_search", {"query": "lease"}))
            run = await pause.run()
            calling.cancel()
            with pytest.raises(asyncio.CancelledError):
                await calling

            async def is_cancelled():
                return (await replica.GetRun(run=run)).run.state == RUN_STATE_CANCELLED

            await eventually(is_cancelled)


async def test_a_client_is_told_where_to_sign_in_and_another_site_is_refused(site):
    with Issuer() as issuer:
        async with (
            site.serve(oidc_issuer=issuer.url, oidc_audience=issuer.audience, **HTTP) as replica,
            aiohttp.ClientSession() as session,
        ):
            url = f"{replica.service.http_url}/mcp"
            refused = await session.post(
                url, json={}, headers={"authorization": f"Bearer {issuer.wrong_audience()}"}
            )
            assert refused.status == 401
            about = await (await session.get(refused.headers["www-authenticate"].split('"')[1])).json()
            assert (about["resource"], about["authorization_servers"]) == (url, [issuer.url])
            headers = {"authorization": f"Bearer {issuer.token()}", "origin": "https://elsewhere.example"}
            assert (await session.post(url, json={}, headers=headers)).status == 403


@pytest.mark.parametrize(
    ("path", "settings", "scopes"),
    [
        ("", {"oidc_scopes": "groups"}, "openid groups"),
        ("", {"oidc_mcp_scopes": "leafscar.search  offline_access"}, "leafscar.search offline_access"),
        (ENTRA_PATH, {}, "openid profile {}/.default"),
    ],
)
async def test_a_client_is_told_the_scopes_and_a_token_for_the_advertised_resource_works(
    site, path, settings, scopes
):
    with Issuer(path) as issuer:
        async with (
            site.serve(oidc_issuer=issuer.url, oidc_audience="leafscar", **settings, **HTTP) as replica,
            aiohttp.ClientSession() as session,
        ):
            refused = await session.post(f"{replica.service.http_url}/mcp", json={})
            challenge = dict(re.findall(r'(\w+)="([^"]*)"', refused.headers["www-authenticate"]))
            about = await (await session.get(challenge["resource_metadata"])).json()
            assert (
                challenge["scope"] == " ".join(about["scopes_supported"]) == scopes.format(about["resource"])
            )
            token = issuer.token(aud=about["resource"], oid="an-id", azp="an-mcp-client")
            async with client_of(replica.with_token(token)) as client:
                assert "deep_search" in [tool.name for tool in (await client.list_tools()).tools]
