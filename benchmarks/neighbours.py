"""How long one caller's search takes while another caller does its worst.

    python -m benchmarks.neighbours [NAME...]

A quiet caller repeats a `builtin` search of the sample bank, among 10,000 generated documents. Each row gives its worst
search during one disturbance, over its median when all is calm. The other caller is a process of its own, on the same
cores. Queries and the bank's documents are embedded by the real embedder. So is the row "ingest, embedding". Generated
documents get random vectors, so that the other ingests reach their commit and their indexing.
"""

import asyncio
import multiprocessing
import random
import statistics
import struct
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import grpc
import numpy as np
import psutil

from benchmarks.retrieval import stage
from leafscar.cli import sample
from leafscar.corpus.vectors import unit
from leafscar.errors import LeafscarError
from leafscar.limits import declared
from leafscar.readers import read_paths
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.v1.common_pb2 import Filter
from leafscar.v1.corpus_pb2 import Document
from leafscar.v1.search_pb2 import SearchRequest
from tests.support.site import Replica

FILLERS = 10_000
MOST_SECONDS, MOST_MEMORY = 600, 3 << 30
SEARCH, INGEST = "/leafscar.v1.SearchService/RunSearch", "/leafscar.v1.CorpusService/Ingest"
WORDS = [
    f"zq{a}{b}{c}"
    for a in "bdfgklmnprstvz"
    for b in ("an", "el", "io", "ur")
    for c in ("da", "ken", "s", "or")
]
DISTURBANCES = {}


class MixedEmbedder(OnnxEmbedder):
    async def embed_passages(self, texts):
        if not any("zq" in text for text in texts):
            return await super().embed_passages(texts)
        return list(unit(np.random.default_rng().normal(size=(len(texts), 1, 384)).astype(np.float32)))


def parts():
    return {"embedder": MixedEmbedder()}


def prose(characters, seed=0):
    rng = random.Random(seed)
    sentences = (" ".join(rng.choices(WORDS, k=12)).capitalize() + ". " for _ in range(characters // 80 + 1))
    return "".join(f"{each}\n\n" if at % 5 == 4 else each for at, each in enumerate(sentences))[:characters]


def disturbance(name, target=5):
    def register(function):
        DISTURBANCES[name] = function, target
        return function

    return register


@disturbance("no token: 30 MB of JSON, four times")
async def _(other):
    body = b'{"filters": [' + b"{}," * 10_000_000 + b"{}]}"
    return [await other.post(SEARCH, body, token="") for _ in range(4)]


@disturbance("no token: 30 and 50 MB over gRPC, also to the health check")
async def _(other):
    paths = SEARCH, INGEST, "/grpc.health.v1.Health/Check"
    bodies = [b"\x12\x00" * (megabytes * 500_000) for megabytes in (30, 50)]
    return await asyncio.gather(*(other.raw(path, body, token="") for path in paths for body in bodies))


@disturbance("no token: 160 stalled sockets, ten in mid-body")
async def _(other):
    async def stall(address, sent):
        reader, writer = await asyncio.open_connection(*address.rsplit(":", 1))
        with suppress(OSError):
            writer.write(sent)
            await reader.read()
        writer.close()
        return "closed"

    head = f"POST {SEARCH} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: 99000000\r\n\r\n"
    http, mid_body = other.http_url.removeprefix("http://"), head.encode() + bytes(10_000_000)
    stalls = (
        [(http, mid_body)] * 10 + [(http, b"POST /")] * 50 + [(http, b"")] * 50 + [(other.address, b"")] * 50
    )
    return await asyncio.gather(*(stall(*each) for each in stalls))


@disturbance("20 MB of empty documents, as JSON")
async def _(other):
    body = b'{"documents": [' + b"{}," * 6_900_000 + b"{}]}"
    return [await other.post(INGEST, struct.pack(">BI", 0, len(body)) + body, "application/connect+json")]


@disturbance("20 MB of empty documents, over gRPC")
async def _(other):
    return [await other.raw(INGEST, b"\x12\x00" * 10_000_000)]


@disturbance("grep: `\\w{1000}`, and the costliest pattern that is accepted")
async def _(other):
    patterns = r"\w{1000}", r"\b[\w\s]{0,80}\b\pS"
    results = [(await other.api.tool("grep_corpus", corpus="bank", pattern=each)).result for each in patterns]
    return ["refused" if each.content.message else "OK" for each in results]


@disturbance("the longest query")
async def _(other):
    query = prose(declared(SearchRequest, "query").characters)
    return [await outcome(other.api.search(query, "builtin", "bank"))]


@disturbance("the largest filters, with 8 rollouts")
async def _(other):
    return [await filtered_search(other)]


@disturbance("find a person, in everything")
async def _(other):
    return [await outcome(other.api.FindText(text="Maren Okonedo"))]


@disturbance("list and export every run")
async def _(other):
    listed = await outcome(other.api.ListRuns(page_size=1000))
    return [listed, await outcome(other.api.ExportPackage(seconds=None, everything_read=True))]


@disturbance("ingest, embedding: 300 KB")
async def _(other):
    text = " ".join(each.text for each in read_paths([sample.FOLDER]))
    return [
        await outcome(other.ingest({f"{n}": {"text": text.replace(" the ", f" {n} ")} for n in range(30)}))
    ]


@disturbance("ingest: a Markdown table of 10 MB")
async def _(other):
    rows = "".join(f"| {WORDS[0]} {n} | {n * 37 % 9973:,} | {n * 91 % 7919}.50 |\n" for n in range(330_000))
    return [
        await outcome(
            other.ingest({"table": {"text": f"| Name | Units | Price |\n|---|---|---|\n{rows}"[:10_000_000]}})
        )
    ]


@disturbance("ingest: the longest document")
async def _(other):
    return [await outcome(other.ingest({"long": {"text": prose(declared(Document, "text").bytes)}}))]


@disturbance("ingest: 1,000 documents with 19 KB of metadata each")
async def _(other):
    metadata = {f"field {n}": WORDS[n % len(WORDS)] * 9 for n in range(215)}
    return [
        await outcome(
            other.ingest({f"m{n}": {"text": f"zq {n}.", "metadata": metadata} for n in range(1000)})
        )
    ]


@disturbance("ten searches with the largest filters and 8 rollouts", target=15)
async def _(other):
    return await asyncio.gather(*(filtered_search(other) for _ in range(10)))


@disturbance("a burst of 300, from another caller", target=15)
async def _(other):
    return await burst(other.api)


@disturbance("a burst of 300, from another user of the same app", target=15)
async def _(other):
    return await burst(other.api.with_token(other.app_token).acting_for("busy"))


def burst(api):
    searches = (api.search(f"{sample.QUESTION} {n}", "builtin", "bank", seconds=None) for n in range(300))
    return asyncio.gather(*map(outcome, searches))


def filtered_search(other):
    most, filters = declared(Filter, "values").items, []
    for n in range(declared(SearchRequest, "filters").values // most):
        values = [{"string_value": str(at)} for at in range(300 + n, 300 + n + most)]
        filters.append({"field": "number", "operator": "OPERATOR_IN", "values": values})
    return outcome(
        other.api.search(sample.QUESTION, "builtin", "bank", filters=filters, rollouts=8, seconds=None)
    )


async def outcome(call):
    try:
        await call
    except LeafscarError as error:
        return error.reason
    return "OK"


class Other(SimpleNamespace):
    async def post(self, path, body, kind="application/json", token=None):
        headers = {"content-type": kind, "authorization": f"Bearer {self.token if token is None else token}"}
        async with aiohttp.ClientSession() as session:
            try:
                async with session.post(self.http_url + path, data=body, headers=headers) as reply:
                    return (await reply.read()).partition(b'"code"')[2].split(b'"')[1].decode().upper()
            except aiohttp.ClientError:
                return "closed"

    async def raw(self, path, body, token=None):
        metadata = [("authorization", f"Bearer {self.token if token is None else token}")]
        return (await self.api.channel.unary_unary(path)(body, metadata=metadata).code()).name

    async def ingest(self, documents):
        done = await self.api.ingest(documents, corpus="other", seconds=None)
        assert not any(each.cause for each in done.outcomes), done.outcomes[0]


def disturb(name, where):
    async def run():
        async with grpc.aio.insecure_channel(where["address"], [("grpc.enable_http_proxy", 0)]) as channel:
            other = Other(**where, api=Replica(SimpleNamespace(**where), channel, where["token"]))
            return Counter(await asyncio.wait_for(DISTURBANCES[name][0](other), MOST_SECONDS))

    return asyncio.run(run())


def memory_of(pid):
    """With its worker processes."""
    total, replica = 0, psutil.Process(pid)
    for process in (replica, *replica.children()):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    if total > MOST_MEMORY:
        replica.kill()
    return total


async def beside(work, quiet, pid):
    """The quiet caller's times, and the replica's peak memory, until the work ends."""
    seconds, peak = [], 0

    async def search():
        while not work.done():
            start = time.perf_counter()
            await quiet.RunSearch(corpus="bank", query=sample.QUESTION, policy="builtin")
            seconds.append(time.perf_counter() - start)
            await asyncio.sleep(0.05)

    searching = asyncio.create_task(search())
    while not searching.done():
        peak = max(peak, memory_of(pid))
        await asyncio.wait([searching], timeout=0.1)
    await searching
    return seconds, peak


async def furnish(admin):
    await stage.ingest(admin, "bank", read_paths([sample.FOLDER]))
    fillers = (
        Document(id=f"g{n}", text=f"{prose(400, n)} é", metadata={"number": n % 600}) for n in range(FILLERS)
    )
    await stage.ingest(admin, "bank", fillers)


async def main(arguments):
    with (
        stage.servers(arguments.keep) as servers,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        async with stage.replica(servers, parts, http_listen="127.0.0.1:0") as admin:
            await furnish(admin)
            await stage.until_graphs_are_built(servers)
            app, pid = await admin.user("app", "search", "delegate", corpus="bank"), admin.service.pid
            other = await admin.user("other", "search", "ingest", "audit", "records", corpus="*")
            where = vars(admin.service) | {"token": other.token, "app_token": app.token}
            await asyncio.wrap_future(process.submit(prose, 1))
            quiet = app.acting_for("quiet")
            await beside(asyncio.create_task(asyncio.sleep(5)), quiet, pid)
            stage.row(
                "The other caller sends",
                "Outcome",
                "Seconds",
                "Calm, ms",
                "Worst, ms",
                "Ratio",
                "Target",
                "Peak MB",
            )
            for name, (_, target) in DISTURBANCES.items():
                if arguments.names and not any(part in name for part in arguments.names):
                    continue
                calm = statistics.median((await beside(asyncio.create_task(asyncio.sleep(3)), quiet, pid))[0])
                began, work = time.monotonic(), asyncio.wrap_future(process.submit(disturb, name, where))
                seconds, peak = await beside(work, quiet, pid)
                outcomes = ", ".join(f"{count} {each}" for each, count in work.result().items())
                figures = (
                    round(1000 * calm),
                    round(1000 * max(seconds)),
                    max(seconds) / calm,
                    target,
                    peak >> 20,
                )
                stage.row(name, outcomes, round(time.monotonic() - began), *figures)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("names", nargs="*", help="only the rows that contain one of these")
    asyncio.run(main(parser.parse_args()))
