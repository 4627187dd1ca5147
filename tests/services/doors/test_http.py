"""The API as JSON over HTTP is the same API."""

import asyncio
import ssl
from contextlib import closing
from http.client import HTTPConnection

import aiohttp
import pytest

from leafscar import errors
from tests.services.governance.test_access import ROLES, refusals
from tests.support.completions import calls, search
from tests.support.identity import Authority
from tests.support.site import FIRM, METHODS, Pause, Script, documents_of
from tests.support.web import HTTP, OverHttp

RUN_SEARCH = "/leafscar.v1.SearchService/RunSearch"


@pytest.mark.parametrize("role", ROLES)
async def test_each_rpc_gives_the_same_permissions_over_http_as_over_grpc(replica, role):
    walker = await replica.user("walker", "delegate", corpus="*")
    for corpus in ("firm", "*"):
        for caller in (walker, walker.acting_for("ada")):
            refused = []
            for door in (caller, OverHttp.of(caller)):
                await replica.ingest(FIRM)  # An admin's walk deletes the corpus.
                await replica.user("walker", role, corpus=corpus)
                run = (await replica.search()).name
                refused.append(await refusals(door, run))
            assert refused[0] == refused[1] and len(refused[0]) < len(METHODS)


async def test_no_rpc_takes_a_caller_with_no_credentials_and_a_cookie_is_none(replica):
    stranger = OverHttp.of(replica.with_token(""), cookies={"leafscar-session": replica.token})
    assert await refusals(stranger, "runs/none") == dict.fromkeys(METHODS, errors.Unauthenticated)


async def test_plain_json_searches_and_anything_unknown_in_it_is_refused(replica):
    asked = {
        "corpus": "firm",
        "query": "vessel lease cap",
        "policy": "single-pass",
        "topK": 1,
        "requestId": "r",
    }
    headers = {"authorization": f"Bearer {replica.token}", "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    async with aiohttp.ClientSession(replica.service.http_url, headers=headers) as session:

        async def post(body, path=RUN_SEARCH):
            async with session.post(path, json=body) as reply:
                return reply.status, await reply.json()

        status, found = await post(asked)
        assert (status, [each["documentId"] for each in found["run"]["results"]]) == (200, ["cap"])
        for wrong, cause in (
            ({"filter": []}, 'no field named "filter"'),
            ({"filters": [{"field": "a", "operator": "EQUAL"}]}, "EQUAL"),
            ({"query": "x" * 20_000}, "The limit is 16,000"),
        ):
            status, error = await post(asked | wrong)
            assert (status, error["code"]) == (400, "invalid_argument") and cause in error["message"]
        assert (await post(asked, RUN_SEARCH + "es"))[0] == 404
    again = await replica.search("vessel lease cap", top_k=1, request_id="r")
    assert (again.name, len(await replica.listed())) == (found["run"]["name"], 1)
    assert (await replica.events(again.name))[0].trace_id == "a" * 32


async def test_a_stream_arrives_as_it_is_made_and_an_error_names_its_run(site):
    pause = Pause(calls(search("lease")))
    async with site.serve(script=Script(pause), **HTTP) as replica:
        await replica.ingest(FIRM)
        asked, http = (
            {"corpus": "firm", "query": "q", "policy": "script", "request_id": "r"},
            OverHttp.of(replica),
        )
        first = await anext(updates := http.stream("Search", **asked))
        waiting = asyncio.create_task(http.RunSearch(**asked))
        await http.CancelRun(run=first.event.stream)
        with pytest.raises(errors.RunCancelled) as cancelled:
            await waiting
        assert cancelled.value.run == first.event.stream
        await updates.aclose()


async def test_tls_is_as_for_grpc_and_a_certificate_says_who_is_calling(site, tmp_path):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs", "Another authority")
    pair = ours.server()
    tls = {
        "tls_cert_file": pair.certificate,
        "tls_key_file": pair.key,
        "tls_client_ca_file": ours.certificate,
    }

    def holding(client):
        context = ssl.create_default_context(cafile=ours.certificate)
        if client:
            context.load_cert_chain(client.certificate, client.key)
        return context

    async with site.serve(**HTTP, **tls) as replica:
        nobody = replica.with_token("")
        caller = await OverHttp.of(nobody, ssl=holding(ours.client("ada", ["legal"]))).WhoAmI()
        assert (caller.principal, list(caller.groups)) == ("cert:ada", ["legal"])
        for client in (None, theirs.client("ada")):
            with pytest.raises(aiohttp.ClientError):
                await OverHttp.of(replica, ssl=holding(client)).WhoAmI()
    with pytest.raises(ValueError, match="HTTP_LISTEN is not a loopback address"):
        site.settings(http_listen="0.0.0.0:8080")


async def test_a_user_is_named_in_headers_and_a_port_that_is_taken_is_said(site, replica):
    await replica.ingest({"secret": {"text": "Petrel.", "readers": ["board"]}})
    run = (
        await OverHttp.of(replica.acting_for("Inès", "board")).RunSearch(corpus="firm", query="Petrel")
    ).run
    assert (run.user, documents_of(run)[0]) == ("Inès", "secret")
    with pytest.raises(errors.FailedPrecondition, match="LEAFSCAR_HTTP_LISTEN"):
        async with site.serve(http_listen=replica.service.http_url.removeprefix("http://")):
            pass


async def test_a_name_that_is_not_percent_encoded_is_never_recorded_as_another(replica):
    def search_for(name):
        with closing(HTTPConnection(replica.service.http_url.removeprefix("http://"))) as connection:
            headers = {"authorization": f"Bearer {replica.token}", "content-type": "application/json"}
            connection.request(
                "POST", RUN_SEARCH, '{"corpus": "firm", "query": "lease"}', headers | {"leafscar-user": name}
            )
            return connection.getresponse().status

    for encoding, status in {"utf-8": 200, "latin-1": 400}.items():  # As curl sends it, and as `fetch` does.
        assert await asyncio.to_thread(search_for, "Inès".encode(encoding)) == status
    assert [run.user for run in await replica.listed()] == ["Inès"]


async def test_the_usual_mistakes_with_curl_are_told_their_remedy(replica):
    async with aiohttp.ClientSession(replica.service.http_url) as session:
        for request, status, remedy in (
            (session.get(RUN_SEARCH), 405, "POST"),
            (session.post(RUN_SEARCH, data={"corpus": "firm"}), 415, "content-type"),
            (session.post(RUN_SEARCH.replace("RunS", "S"), json={}), 415, "RunSearch"),
        ):
            async with request as reply:
                assert reply.status == status and remedy in (await reply.json())["message"]
