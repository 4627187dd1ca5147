import asyncio
import inspect
import math
import socket
import time
from functools import partial

import pytest

from leafscar.client import AsyncClient, AsyncOpenRun, Client, OpenRun, pages
from leafscar.client.operations import Operations
from leafscar.errors import DeadlineExceeded, InvalidArgument
from leafscar.v1.audit_pb2 import ListRunsRequest
from leafscar.v1.corpus_pb2 import ListDocumentsRequest
from tests.support.completions import answer, calls, search
from tests.support.site import ADMIN_TOKEN, FIRM, Pause, Script, documents_of

CALLS = [(kind, name) for kind in (Operations, AsyncOpenRun) for name in vars(kind) if name[0] != "_"]
ARGUMENTS = {"documents": [{"id": "a", "text": "Rain."}], "arguments": {}}


@pytest.fixture
def mute():
    """The address of a port that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def filled(method):
    """With a value for each argument that it needs."""
    parameters = inspect.signature(method).parameters.values()
    needed = [each.name for each in parameters if each.default is each.empty]
    return partial(method, *(ARGUMENTS.get(name, "a") for name in needed))


@pytest.mark.parametrize(("kind", "name"), CALLS, ids=lambda each: getattr(each, "__name__", each))
async def test_every_call_of_both_clients_ends_with_its_timeout(mute, kind, name):
    def open_run(operations):
        return AsyncOpenRun(operations._runtime, operations.search_service, "runs/a")

    with Client(mute) as blocking:
        async with AsyncClient(mute) as client:
            if kind is AsyncOpenRun:
                blocking, client = OpenRun(open_run(blocking._inner)), open_run(client)
            for call in (
                partial(asyncio.to_thread, filled(getattr(blocking, name))),
                filled(getattr(client, name)),
            ):
                with pytest.raises(DeadlineExceeded, match="within its timeout"):
                    await asyncio.wait_for(call(timeout=0.05), 10)


def test_the_stubs_and_their_pages_take_one_too(mute):
    with Client(mute) as client:
        with pytest.raises(DeadlineExceeded, match="within its timeout"):
            client.audit.ListRuns(ListRunsRequest(), timeout=0.05)
        with pytest.raises(DeadlineExceeded, match="within its timeout"):
            next(pages(client.audit.ListRuns, ListRunsRequest(), timeout=0.05))


async def test_all_the_pages_share_one_timeout(replica):
    def walk():
        with Client(replica.address, token=ADMIN_TOKEN) as client:
            request = ListDocumentsRequest(corpus="firm", page_size=1)
            for _ in pages(client.corpus_service.ListDocuments, request, timeout=1):
                time.sleep(0.3)

    with pytest.raises(DeadlineExceeded):
        await asyncio.to_thread(walk)


async def test_it_covers_the_retries_and_names_why_they_failed(site, nowhere):
    async with (
        site.serve(opensearch_url=nowhere) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN, patience=600) as client,
    ):
        ingest = client.ingest("notes", ARGUMENTS["documents"], timeout=3)
        with pytest.raises(DeadlineExceeded, match=r"within its timeout.*OpenSearch"):
            await asyncio.wait_for(ingest, 20)


async def test_a_run_outlives_the_timeout_which_names_it(site):
    pause = Pause(answer("4_0"))
    async with (
        site.serve(script=Script(calls(search("vessel lease")), pause)) as replica,
        AsyncClient(replica.address, token=ADMIN_TOKEN) as client,
    ):
        await replica.ingest(FIRM)
        with pytest.raises(DeadlineExceeded, match="goes on") as caught:
            await client.search("firm", "the cap", policy="script", timeout=2)
        assert caught.value.run == await pause.run()
        pause.release.set()
        assert documents_of(await client.watch(caught.value.run, timeout=math.inf)) == ["cap"]


def test_no_time_at_all_is_not_taken_for_no_limit(mute):
    with Client(mute) as client:
        with pytest.raises(DeadlineExceeded):
            client.corpora(timeout=0)
        with pytest.raises(InvalidArgument, match="number of seconds"):
            client.corpora(timeout=math.nan)
