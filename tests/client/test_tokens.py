"""A client outlives its OIDC token."""

import asyncio
from types import SimpleNamespace

import pytest

from leafscar import langchain, llama_index
from leafscar.cli import watcher
from leafscar.client import AsyncClient, Client
from leafscar.errors import InvalidArgument, Unauthenticated, Unavailable
from leafscar.v1.access_pb2 import WhoAmIRequest
from tests.support.cli import leafscar
from tests.support.identity import Issuer
from tests.support.site import FIRM


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="module")
async def replica(shared_site, issuer):
    async with shared_site.serve(oidc_issuer=issuer.url, oidc_audience=issuer.audience) as replica:
        await replica.ingest(FIRM)
        for role, corpus in (("ROLE_SEARCH", "firm"), ("ROLE_AUDIT", "*")):
            await replica.GrantRole(corpus=corpus, grant={"principal": "oidc:caller", "role": role})
        yield replica


async def test_the_retrievers_use_the_token_of_the_moment(replica, issuer):
    now = SimpleNamespace(token=issuer.expired())
    with Client(replica.address, token=lambda: now.token) as client:
        retrievers = (
            langchain.LeafscarRetriever(client=client, corpus="firm").ainvoke,
            llama_index.LeafscarRetriever(client, "firm").aretrieve,
        )
        for retrieve in retrievers:
            now.token = issuer.expired()
            with pytest.raises(Unauthenticated, match="expired"):
                await retrieve("vessel lease")
            now.token = issuer.token()
            assert await retrieve("vessel lease")


async def test_the_async_client_takes_either_kind_of_function(replica, issuer):
    async def token():
        return issuer.token()

    for source in (token, issuer.token):
        async with AsyncClient(replica.address, token=source) as client:
            assert (await client.search("firm", "vessel lease")).results
            assert (await client.access.WhoAmI(WhoAmIRequest())).principal == "oidc:caller"


@pytest.mark.parametrize("given", [None, "", b"bytes", "two\nlines"])
def test_a_function_that_gives_no_token_sends_nothing(nowhere, given):
    with (
        Client(nowhere.removeprefix("http://"), token=lambda: given) as client,
        pytest.raises(InvalidArgument),
    ):
        client.corpora()


async def test_a_token_file(replica, issuer, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFSCAR_TOKEN", replica.token)
    file = tmp_path / "token"
    with pytest.raises(InvalidArgument, match="Cannot read the token file"):
        Client(replica.address, token_file=file)
    file.write_text(f"{issuer.token()}\r\n", "utf-8-sig")
    async with AsyncClient(replica.address, token_file=file) as client:
        assert (await client.access.WhoAmI(WhoAmIRequest())).principal == "oidc:caller"
        file.write_text("")
        with pytest.raises(Unavailable, match="is empty"):
            await client.access.WhoAmI(WhoAmIRequest())
        asyncio.get_running_loop().call_later(0.1, file.write_text, issuer.token())
        assert await client.corpora()
    monkeypatch.setenv("LEAFSCAR_TOKEN_FILE", str(file))
    with pytest.raises(InvalidArgument, match="Both"):
        Client(replica.address)


async def test_the_watcher_goes_on_with_a_renewed_token(replica, issuer, tmp_path, monkeypatch):
    (file := tmp_path / "token").write_text(issuer.token())
    renewals = [issuer.expired(), issuer.token()]

    def between_looks(_):
        if not renewals:
            raise SystemExit
        file.write_text(renewals.pop(0))

    monkeypatch.setattr(watcher, "time", SimpleNamespace(sleep=between_looks, monotonic=lambda: 0))
    [key] = (await replica.GetVerifierKeys()).verifier_keys
    command = "audit", "watch", tmp_path / "state", "--key", key, "--every", "1m", "--json"
    done = await leafscar(replica, "--token-file", file, *command)
    assert ([line["ok"] for line in done.lines], "expired" in done.err) == ([True, True], True)
