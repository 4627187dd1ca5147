import asyncio
import datetime
import inspect
import socket

import pytest

from leafscar.client import AsyncClient, Client, pages
from leafscar.client.operations import Operations
from leafscar.errors import IdReused, InvalidArgument, NotFound, RunCancelled, Unauthenticated, Unavailable
from leafscar.readers import Unreadable
from leafscar.v1.common_pb2 import RUN_STATE_CANCELLED
from leafscar.v1.corpus_pb2 import ListDocumentsRequest
from tests.support.completions import answer, calls, prune, search
from tests.support.site import ADMIN_TOKEN, FIRM, Pause, Script, documents_of

NOTES = [
    {"id": "old", "text": "The vessel lease ends in March.", "metadata": {"year": 2019, "day": "2019-03-01"}},
    {"id": "new", "text": "The vessel lease ends in June.", "metadata": {"year": 2024, "day": "2024-06-01"}},
]


@pytest.fixture
async def client(replica):
    async with AsyncClient(replica.address, token=ADMIN_TOKEN) as connected:
        yield connected


def test_both_clients_have_every_operation_with_one_signature():
    for name, method in vars(Operations).items():
        if not name.startswith("_"):
            assert inspect.signature(getattr(Client, name)) == inspect.signature(method)


async def test_the_blocking_client_needs_no_event_loop(replica):
    def use():
        with Client(replica.address, token=ADMIN_TOKEN) as client:
            done, events = [], []
            many = [{"id": str(n), "text": "A filler."} for n in range(600)]
            assert client.ingest("notes", NOTES + many, on_progress=done.append).added == max(done) == 602
            run = client.search(
                "notes", "lease ends in June", policy="single-pass", top_k=1, on_event=events.append
            )
            assert documents_of(run) == ["new"]
            assert client.get_run(run.name).results == run.results
            assert [event.seq for event in events] == list(range(1, len(events) + 1))
            listing = list(pages(client.corpus_service.ListDocuments, ListDocumentsRequest(corpus="notes")))
            assert [len(page.documents) for page in listing] == [100] * 6 + [2]
            with pytest.raises(NotFound, match="no corpus"):
                client.corpus_service.ListDocuments(ListDocumentsRequest(corpus="other"))
            driven = client.open_run("firm", "the cap")
            first = driven.grep("TL-204", call_id="one")
            assert driven.grep("TL-204", call_id="one").repeated
            assert documents_of(driven.close([first.result.shown[0].id])) == ["cap"]

    await asyncio.to_thread(use)


async def test_filters_are_a_plain_dict(client):
    await client.ingest("notes", NOTES)

    async def found(filters):
        return sorted(
            documents_of(await client.search("notes", "lease", policy="single-pass", filters=filters))
        )

    assert await found({"year": 2019}) == ["old"]
    assert await found({"year": [2019, 2024]}) == ["new", "old"]
    assert await found({"day": {">": datetime.date(2019, 3, 1), "<=": "2025-01-01"}}) == ["new"]
    for bad in ({"year": {"~": 1}}, {"year": {}}, {"year": None}):
        with pytest.raises(InvalidArgument):
            await found(bad)


async def test_ingest_keeps_the_good_and_names_the_rest(client):
    report = await client.ingest("notes", [*NOTES, NOTES[0], {"id": "empty"}, {"text": "No id."}])
    assert report.added == 2
    assert [refusal.source for refusal in report.refused] == ["old", "empty", "Document 5"]


async def test_sync_deletes_only_what_is_known_to_be_gone(client):
    await client.ingest("notes", NOTES)
    assert (
        await client.ingest("notes", [NOTES[0], Unreadable("new", "Locked.", "new")], sync=True)
    ).deleted == 0
    unsure = await client.ingest("notes", [NOTES[0], Unreadable("a.jsonl:2", "Not JSON.")], sync=True)
    assert "Nothing was deleted" in unsure.refused[-1].cause
    report = await client.ingest("notes", NOTES[:1], sync=True)
    assert (report.unchanged, report.deleted) == (1, 1)
    assert [document.id for document in await client.documents("notes")] == ["old"]


async def test_an_ingest_with_a_request_id_repeats_its_outcome(client):
    assert await client.ingest("notes", NOTES, request_id="a") == await client.ingest(
        "notes", NOTES, request_id="a"
    )
    with pytest.raises(IdReused):
        await client.ingest("notes", NOTES[:1], request_id="a")


async def test_a_search_rides_out_a_restart_and_passes_each_event_once(site):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    pause, events = Pause(answer("4_0")), []
    script = Script(calls(search("vessel lease")), pause)
    async with AsyncClient(address, token=ADMIN_TOKEN) as client:
        async with site.serve(script=script, listen=address) as first:
            await first.ingest(FIRM)
            searching = asyncio.create_task(
                client.search("firm", "the cap", policy="script", on_event=events.append)
            )
            name = await pause.run()
        pause.release.set()
        async with site.serve(script=script, listen=address) as second:
            assert (await searching).name == name
            assert [event.hash for event in events] == [event.hash for event in await second.events(name)]


async def test_cancel_and_fork(site):
    pause = Pause(answer("4_0"))
    script = Script(calls(search("vessel lease")), calls(prune("4_0")), pause)
    async with (
        site.serve(script=script) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN) as client,
    ):
        await replica.ingest(FIRM)
        searching = asyncio.create_task(client.search("firm", "the cap", policy="script"))
        name = await pause.run()
        assert await client.cancel(name) == RUN_STATE_CANCELLED
        with pytest.raises(RunCancelled) as caught:
            await searching
        assert caught.value.run == name
        pause.release.set()
        fork = await client.fork(name, ["4_0"])
        assert (fork.parent, [result.pruned for result in fork.results]) == (name, [False])


async def test_a_wrong_token_and_a_wrong_address_are_told_apart(replica, nowhere):
    async with AsyncClient(replica.address, token="wrong") as client:
        with pytest.raises(Unauthenticated):
            await client.corpora()
    async with AsyncClient(nowhere.removeprefix("http://"), patience=0) as client:
        with pytest.raises(Unavailable, match="Cannot reach a service at 127"):
            await client.corpora()
    with pytest.raises(InvalidArgument, match="HOST:PORT"):
        Client(nowhere)


async def test_a_sync_of_nothing_deletes_nothing(client):
    report = await client.ingest("firm", [], sync=True)
    assert (report.deleted, "no document was given" in report.refused[0].cause) == (0, True)
    assert len(await client.documents("firm")) == len(FIRM)
