"""The demo's history leaves no page empty."""

import asyncio

from leafscar.cli import sample
from leafscar.cli.sample import history
from leafscar.client import Client
from leafscar.readers import read_paths
from tests.support.web import HTTP, browsing


async def test_a_newcomer_finds_something_on_every_list_and_can_still_erase(site):
    def furnish():
        with Client(replica.address, token=replica.token) as client:
            client.ingest("demo", read_paths([sample.FOLDER]))
            assert not history.is_there(client, "demo")
            history.make(client, "demo")
            assert history.is_there(client, "demo")

    async with site.serve(**HTTP) as replica, browsing(replica) as reader:
        await asyncio.to_thread(furnish)
        for path in (
            "/",
            "/documents",
            "/review",
            "/requests/holds",
            "/requests/erasures",
            "/requests/stale",
        ):
            assert not (await reader.get(path)).tree.find_class("empty"), path
        assert "had an unsupported answer" in (await reader.get("/overview")).text
        changes = await reader.get((await reader.get("/requests/stale")).link("What changed"))
        assert changes.tree.xpath("//ins/text()") == ["47"]
        assert all(run.labels["sample"] == "fiction" for run in await replica.listed())
        await replica.EraseDocument(corpus="demo", document_id=sample.EVIDENCE[-1], reason="Trying it")
