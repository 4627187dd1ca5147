"""One `single-pass` search as JSON over HTTP, beside the same search over gRPC, in turns.

    python -m benchmarks.retrieval.doors BEIR_FOLDER

Each client keeps its connection, and decodes the whole reply.
"""

import asyncio
import time
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.evaluation.beir import load_queries
from tests.support.web import HTTP


async def main(options):
    queries = load_queries(options.folder)
    with stage.servers(options.keep) as servers:
        async with (
            stage.replica(servers, **HTTP) as api,
            AsyncClient(api.address, token=api.token) as client,
            aiohttp.ClientSession(
                api.service.http_url, headers={"Authorization": f"Bearer {api.token}"}
            ) as http,
        ):
            corpus = await stage.load(api, options.folder)

            async def over_grpc(text):
                return (await client.search(corpus, text, policy="single-pass")).results

            async def over_http(text):
                request = {"corpus": corpus, "query": text, "policy": "single-pass"}
                async with http.post("/leafscar.v1.SearchService/RunSearch", json=request) as reply:
                    return (await reply.json())["run"]["results"]

            stage.row("Round", "gRPC, ms", "HTTP, ms", "Ratio")
            for number in range(options.rounds + 1):
                seconds = {over_grpc: [], over_http: []}
                for at, query in enumerate(queries):
                    for search in list(seconds)[:: 1 if at % 2 else -1]:
                        began = time.perf_counter()
                        assert await search(query.text)
                        seconds[search].append(time.perf_counter() - began)
                        await asyncio.sleep(0.005)
                grpc_ms, http_ms = map(stage.median_ms, seconds.values())
                if number:  # The first warms up.
                    stage.row(number, grpc_ms, http_ms, f"{http_ms / grpc_ms:.2f}")


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    uvloop.run(main(parser.parse_args()))
