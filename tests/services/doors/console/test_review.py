"""A verdict stands until it is undone, and what cannot be judged is said."""

import pytest

from tests.support.completions import answer, calls, prune, search
from tests.support.site import FIRM, Script
from tests.support.web import HTTP, browsing

SCRIPT = Script(calls(search("vessel lease cap")), calls(prune("4_0")), calls(search("cap")), answer())


@pytest.fixture
async def replica(site):
    async with site.serve(script=SCRIPT, **HTTP) as replica:
        await replica.ingest(FIRM)
        replica.run = await replica.search(policy="script")
        yield replica


async def opened(reader, queue):
    page = await reader.get(queue)
    return await reader.submit(page, "/sample") if "sample" in queue else page


@pytest.mark.parametrize("queue", ["/review", "/review/sample"])
async def test_going_back_shows_the_standing_verdict_which_only_an_undo_changes(replica, queue):
    async with browsing(await replica.user("reviewer", "review")) as reader:
        page = await opened(reader, queue)
        await reader.submit(page, "/judge", verdict="yes")
        back = await reader.get(page.url.path_qs)
        assert "Judged: the prune was wrong. By key:reviewer" in back.text
        assert not back.tree.xpath("//*[@data-key='y' or @data-key='n']")
        refused = await reader.submit(page, "/judge", 409, verdict="no")
        assert "that verdict stands" in refused.text and "the prune was wrong. By" in refused.text

        undone = await reader.submit(back, "/judge", verdict="undo")
        assert (await replica.ListSuspects(corpus="firm")).waiting == 1
        assert not (await replica.GetPruneAccuracy(corpus="firm")).sample_size
        await reader.submit(undone, "/judge", verdict="no")
        assert "Judged: the prune was right" in (await reader.get(page.url.path_qs)).text
    assert (await replica.GetPruneAccuracy(corpus="firm")).accuracy == ("sample" in queue)
    assert await replica.problems() == []


@pytest.mark.parametrize("queue", ["/review", "/review/sample"])
async def test_a_prune_that_was_closed_or_erased_is_said_to_be(replica, queue):
    async with browsing(await replica.user("reviewer", "review")) as reader:
        address = (await opened(reader, queue)).url.path_qs
        await replica.ingest({"cap": {"text": FIRM["cap"], "readers": ["board"]}})
        assert "1 prune is left out" in (await opened(reader, queue)).text
        page = await reader.get(address)
        assert "closed to you" in page.text and "TL-204" not in page.text
        await replica.EraseRun(run=replica.run.name, reason="Asked.")
        assert "1 prune was withdrawn" in (await opened(reader, queue)).text
        page = await reader.get(address)
        assert "withdrawn from review" in page.text and "does not verify" not in page.text
