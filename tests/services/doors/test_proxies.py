"""A call outlasts the idle timeout of a real nginx."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
from sse_starlette import EventSourceResponse

from leafscar import errors
from leafscar.client import AsyncClient, Client, channels
from leafscar.doors import heartbeat
from leafscar.doors.http import padding, server
from leafscar.v1.search_pb2 import SearchRequest
from tests.support.completions import answer, calls, search
from tests.support.nginx import NGINX, Nginx
from tests.support.site import ADMIN_TOKEN, FIRM, Pause, Replica, Script, documents_of, eventually
from tests.support.web import HTTP, OverHttp, browsing

pytestmark = pytest.mark.skipif(not NGINX, reason="It needs nginx.")

IDLE_SECONDS = 4
SEARCH = {"corpus": "firm", "query": "the cap", "policy": "script"}
ASK = (heartbeat.HEADER, "1")


@pytest.fixture
def pause():
    return Pause(answer("4_0"))


@pytest.fixture
def behind_nginx(site, pause, tmp_path, monkeypatch):
    """Gives a replica whose model falls silent in its second turn. `.nginx` and `.direct` are on its `service`."""
    monkeypatch.setattr(padding, "_STATUS_SECONDS", 0)

    @asynccontextmanager
    async def serve(idle_seconds=IDLE_SECONDS):
        async with site.serve(script=Script(calls(search("vessel lease")), pause), **HTTP) as direct:
            await direct.ingest(FIRM)
            upstreams = direct.address, direct.service.http_url
            with Nginx(tmp_path / "nginx", upstreams, idle_seconds) as nginx:
                address, url = nginx.front.values()
                async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                    yield Replica(
                        SimpleNamespace(address=address, http_url=url, nginx=nginx, direct=direct), channel
                    )

    return serve


def asking(replica):
    return Replica(replica.service, replica.channel, metadata=[ASK])


def post(url, body, **headers):
    headers |= {"authorization": f"Bearer {ADMIN_TOKEN}", "accept": "application/json, text/event-stream"}
    return aiohttp.request("POST", url, json=body, headers=headers)


def blocking_stream(address):
    with Client(address, token=ADMIN_TOKEN) as client:
        return list(client.search_service.Search(SearchRequest(**SEARCH)))


async def async_stream(address):
    async with AsyncClient(address, token=ADMIN_TOKEN) as client:
        return [update async for update in client.search_service.Search(SearchRequest(**SEARCH))]


async def over_mcp(url):
    call = {"name": "deep_search", "arguments": {"query": "the cap"}}
    async with post(
        f"{url}/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    ) as reply:
        return json.loads(re.findall(r"data: (.*)", await reply.text())[-1])["result"]


async def test_a_silent_search_outlasts_the_idle_timeout_at_every_door(behind_nginx, pause, monkeypatch):
    monkeypatch.setattr(heartbeat, "SECONDS", 0.25)
    monkeypatch.setattr(EventSourceResponse, "DEFAULT_PING_INTERVAL", 1)
    monkeypatch.setattr("leafscar.search.policies.base.Policies.default", "script")
    async with behind_nginx() as replica, browsing(replica.service.direct) as signed_in:
        unnoticed = [
            replica.Search(**SEARCH),  # As a client of release 0.2.0, which asks for no heartbeats.
            async_stream(replica.address),
            asyncio.to_thread(blocking_stream, replica.address),
        ]
        asked = [asking(replica).Search(**SEARCH), OverHttp.of(asking(replica)).Search(**SEARCH)]
        unary = [replica.RunSearch(**SEARCH), OverHttp.of(replica).RunSearch(**SEARCH)]
        groups = [asyncio.gather(*group) for group in (unnoticed, asked, unary)]
        mcp = asyncio.create_task(over_mcp(replica.service.http_url))
        runs = [await pause.run() for _ in range(8)]
        async with (
            aiohttp.ClientSession(cookie_jar=signed_in.session.cookie_jar) as browser,
            browser.get(f"{replica.service.http_url}/search/{runs[0].removeprefix('runs/')}") as page,
        ):
            await asyncio.sleep(IDLE_SECONDS + 1)
            pause.release.set()
            assert (page.status, (await page.text()).rstrip().endswith("</html>")) == (200, True)
        unnoticed, asked, unary = await asyncio.gather(*groups)
        assert [each["document_id"] for each in (await mcp)["structuredContent"]["passages"]] == ["cap"]
        assert replica.service.nginx.timeouts == 0
    assert all(update.WhichOneof("update") for stream in unnoticed for update in stream)
    assert all(any(not update.WhichOneof("update") for update in stream) for stream in asked)
    for last in (*(stream[-1] for stream in unnoticed + asked), *unary):
        assert documents_of(last.run) == ["cap"]


async def test_a_late_failure_in_json_cannot_be_taken_for_a_result(behind_nginx, pause, monkeypatch):
    monkeypatch.setattr(heartbeat, "SECONDS", 0.1)
    path = "/leafscar.v1.SearchService/RunSearch"
    async with behind_nginx(60) as replica:
        proxied, direct = replica.service.http_url + path, replica.service.direct.service.http_url + path
        search = SEARCH | {"requestId": "once"}
        async with post(proxied, search) as through_nginx, post(direct, search) as straight:
            await replica.CancelRun(run=await pause.run())
            assert re.fullmatch(r" +Error 499: .*was cancelled.*", await through_nginx.text())
            with pytest.raises(aiohttp.ClientPayloadError):
                await straight.read()
        async with post(proxied, search, **{heartbeat.HEADER: "0"}) as again:
            assert (again.status, (await again.json())["code"]) == (499, "canceled")


@pytest.fixture
def no_heartbeats(monkeypatch):
    """As with a proxy that limits a call's whole duration."""
    monkeypatch.setattr(channels, "_HEARTBEATS", (heartbeat.HEADER, "0"))
    monkeypatch.setattr(heartbeat, "SECONDS", 3600)


async def test_the_client_sends_a_search_again_as_often_as_it_is_reset(no_heartbeats, behind_nginx, pause):
    events = []
    async with (
        behind_nginx(1) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN, patience=1.5) as client,
    ):
        searching = asyncio.create_task(client.search(**SEARCH, on_event=events.append))
        name = await pause.run()
        await eventually(lambda: replica.service.nginx.timeouts >= 3 or searching.done())
        pause.release.set()
        run = await searching
        assert [each.name for each in await replica.service.direct.listed()] == [name]
    assert (run.name, documents_of(run)) == (name, ["cap"])
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


async def test_a_client_that_gives_up_names_the_run(behind_nginx, pause):
    async with (
        behind_nginx(60) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN, patience=0) as client,
    ):
        heard = asyncio.Event()
        searching = asyncio.create_task(client.search(**SEARCH, on_event=lambda _: heard.set()))
        await heard.wait()
        replica.service.nginx.stop()
        with pytest.raises(errors.Unavailable, match="watch it") as caught:
            await searching
        assert caught.value.run == await pause.run()


async def test_an_idle_connection_is_kept_for_longer_than_a_load_balancer_keeps_it(replica, monkeypatch):
    loop, delays = asyncio.get_running_loop(), []

    def note(protocol, complete=server.Protocol.on_response_complete):
        complete(protocol)
        delays.append(protocol.timeout_keep_alive_task.when() - loop.time())

    monkeypatch.setattr(server.Protocol, "on_response_complete", note)
    async with (
        aiohttp.ClientSession() as session,
        session.get(f"{replica.service.http_url}/healthz") as reply,
    ):
        assert (reply.status, await reply.text()) == (200, "ready\n")
    assert delays[0] > 600
