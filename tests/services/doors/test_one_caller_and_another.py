"""Nothing is read for an unknown caller, and no caller takes what another needs. `benchmarks.neighbours` times it."""

import asyncio
import json
import struct
from contextlib import asynccontextmanager, suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from leafscar import errors, listening
from leafscar.doors import bodies
from leafscar.ledger import Ledger
from leafscar.limits import LARGEST_REQUEST, most_bytes
from leafscar.operations.turns import Party, party
from leafscar.v1.corpus_pb2 import IngestRequest
from leafscar.v1.search_pb2 import GetRunRequest, SearchRequest
from tests.support.completions import answer
from tests.support.site import ADMIN_TOKEN, FIRM, Pause, Script, eventually
from tests.support.web import HTTP, OverHttp

SEARCH, INGEST = "/leafscar.v1.SearchService/RunSearch", "/leafscar.v1.CorpusService/Ingest"
SIGNED_IN = [("authorization", f"Bearer {ADMIN_TOKEN}")]


@asynccontextmanager
async def socket_to(replica):
    reader, writer = await asyncio.open_connection(
        *replica.service.http_url.removeprefix("http://").split(":")
    )
    try:
        async with asyncio.timeout(60):
            yield reader, writer
    finally:
        writer.close()


def head(path, length, token="", kind="application/json"):
    headers = f"host: x\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\nauthorization: Bearer {token}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode()


@pytest.mark.parametrize(
    ("path", "token", "reply"),
    [
        (SEARCH, "", b"401"),
        (SEARCH, "lsk_guessed_key", b"401"),
        ("/mcp", "", b"401"),
        ("/requests/check", "", b"303"),
        (SEARCH, ADMIN_TOKEN, b"400"),
    ],
)
async def test_over_http_the_headers_are_enough_to_refuse(replica, path, token, reply):
    async with socket_to(replica) as (reader, writer):
        writer.write(head(path, 30_000_000, token))
        assert (await reader.readline()).split()[1] == reply


async def test_over_grpc_an_unknown_caller_is_refused_before_sending_a_request(replica):
    for path in (SEARCH, INGEST):
        assert await replica.channel.stream_stream(path)(timeout=60).code() == grpc.StatusCode.UNAUTHENTICATED


async def test_each_rpc_has_a_size_that_fits_its_job(replica):
    sizes = [most_bytes(kind.DESCRIPTOR) for kind in (GetRunRequest, SearchRequest, IngestRequest)]
    assert sizes[0] < 100_000 < sizes[1] < 400_000 < sizes[2] == LARGEST_REQUEST
    for door in (replica, OverHttp.of(replica)):
        with pytest.raises(errors.InvalidArgument, match="The limit for this RPC"):
            await door.RunSearch(corpus="firm", query="x" * 2_000_000)
        assert (
            await door.RunSearch(corpus="firm", query="lease 😀" * 2000, policy="single-pass")
        ).run.results


async def test_a_large_request_is_read_whole_and_one_of_countless_empty_values_is_refused(replica):
    documents = {f"d{n}": {"text": f"Note {n}.", "metadata": {"notes": "x" * 30_000}} for n in range(20)}
    for door in (replica, OverHttp.of(replica)):
        assert len((await door.ingest(documents, dry_run=True)).outcomes) == 20
    refused = replica.channel.unary_unary(INGEST)(b"\x12\x00" * 1_100_000, metadata=SIGNED_IN)
    assert await refused.code() == grpc.StatusCode.INVALID_ARGUMENT and "values" in await refused.details()
    body = json.dumps({"corpus": "firm", "documents": [{"text": "x" * 10_000}], "sink": True}).encode()
    async with socket_to(replica) as (reader, writer):
        kind = "application/connect+json"
        writer.write(head(INGEST, len(body) + 5, ADMIN_TOKEN, kind) + struct.pack(">BI", 0, len(body)) + body)
        assert b"has no field named" in await reader.readuntil(b"sink")


async def test_a_callers_large_requests_have_a_budget_which_leaves_others_theirs(site, replica, monkeypatch):
    monkeypatch.setattr(bodies, "_BYTES_OF_A_CALLER", 150_000)
    large, other = (
        {"big": {"text": "Big.", "metadata": {"a": "x" * 60_000}}, "more": "y " * 20_000},
        await replica.user("other", "ingest"),
    )
    [(corpus,)] = site.sql("SELECT id FROM corpora")
    async with replica.service.parts[Ledger].database.transaction(corpus):  # No ingest can commit.
        both = [asyncio.create_task(replica.ingest(large)) for _ in range(2)]
        [refused], [waiting] = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        assert isinstance(refused.exception(), errors.ResourceExhausted)
        assert (await other.ingest(large, dry_run=True)).outcomes and (await replica.search()).results
    assert (await waiting).outcomes and (await replica.ingest(large)).outcomes


async def test_stalled_connections_are_closed_and_an_idle_or_a_waiting_one_is_not(site, monkeypatch):
    monkeypatch.setattr(listening, "STALL_SECONDS", 0.5)
    pause = Pause(answer())
    async with site.serve(script=Script(pause), **HTTP) as replica, socket_to(replica) as (idle, asking):
        asking.write(probe := b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n")
        await idle.readuntil(b"ready\n")
        await replica.ingest(FIRM)
        waiting = asyncio.create_task(
            OverHttp.of(replica).RunSearch(corpus="firm", query="x", policy="script")
        )
        await pause.run()
        for sent in (
            b"",
            b"POST /lea",
            head(SEARCH, 900, ADMIN_TOKEN) + b"{",
            head(SEARCH, 900) + b"{",
            probe + b"GET /",
        ):
            async with socket_to(replica) as (reader, writer):
                writer.write(sent)
                with suppress(ConnectionResetError):
                    await reader.read()
        pause.release.set()
        asking.write(probe)
        assert await idle.readuntil(b"ready\n") and (await waiting).run.name


async def test_a_grpc_call_that_sends_nothing_ends_and_keeps_no_probe_waiting(replica, monkeypatch):
    silent = [replica.channel.stream_unary("/grpc.health.v1.Health/Check")(timeout=60) for _ in range(12)]
    assert await silent[0].code() == grpc.StatusCode.UNAVAILABLE
    await health_pb2_grpc.HealthStub(replica.channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
    monkeypatch.setattr(bodies, "READ_SECONDS", 0.1)
    assert "did not arrive" in await replica.channel.stream_unary(SEARCH)(metadata=SIGNED_IN).details()


async def test_a_caller_who_ties_up_connections_leaves_some_for_others(replica):
    database, release = replica.service.parts[Ledger].database, asyncio.Event()

    async def tie_up(user):
        party.set(Party("busy", user))
        async with database.connection():
            await release.wait()

    tying = asyncio.gather(*(tie_up(f"user {n}") for n in range(40)))
    assert (await replica.search()).results
    release.set()
    await tying


async def test_slots_and_an_apps_runs_are_kept_for_those_who_have_none_and_the_queue_takes_turns(site):
    pause = Pause(answer())
    async with site.serve(script=Script(pause), max_runs=8, max_runs_per_caller=16) as replica:
        await replica.ingest(FIRM)
        app, other = await replica.user("app", "search", "delegate"), await replica.user("other", "search")

        async def begin(caller):
            updates = caller.stream("Search", corpus="firm", query="x", policy="script")
            first = await anext(updates)
            await updates.aclose()
            return first.event.stream

        burst = [await begin(app.acting_for("busy")) for _ in range(14)]
        with pytest.raises(errors.ResourceExhausted, match="kept for your other users"):
            await begin(app.acting_for("busy"))
        assert {await pause.run() for _ in range(7)} == set(burst[:7])
        assert (await app.acting_for("quiet").search()).results and (await other.search()).results

        in_the_last_slot, queued = await begin(other), await begin(app.acting_for("quiet"))
        assert await pause.run() == in_the_last_slot
        await replica.CancelRun(run=burst[0])
        assert await pause.run() == queued  # Ahead of seven that had waited longer.
        pause.release.set()
        await eventually(lambda: not site.sql("SELECT FROM leases"))


async def test_a_pattern_that_is_costly_to_compile_is_refused_with_a_remedy(replica):
    assert "Use smaller counts" in (await replica.tool("grep_corpus", pattern=r"\w{1000}")).text
    assert "TL-204" in (await replica.tool("grep_corpus", pattern=r"\bPolicy[\w\s]{0,60}-204\b")).text
