"""Audited `single-pass` through gRPC, beside Haystack's hybrid pipeline and the bare steps; and ingest.

    pip install haystack-ai==3.4.1 opensearch-haystack==9.0.0 pgvector-haystack==8.1.2
    python -m benchmarks.retrieval.latency BEIR_FOLDER

All three use one OpenSearch, one Postgres and one embedder's code, and take turns on each query. The bare
steps are an embedding and two plain queries for ids, one after another, with no text fetched.
"""

import asyncio
import os
import secrets
import time
from contextlib import AsyncExitStack, contextmanager
from itertools import cycle
from pathlib import Path

import psycopg
import uvloop
from opensearchpy import OpenSearch
from pgvector import HalfVector
from pgvector.psycopg import register_vector

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.evaluation.beir import load_queries
from leafscar.readers import read_paths
from leafscar.search.models.embedders import OnnxEmbedder
from tests.support.site import ADMIN_TOKEN

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # Read when Haystack is imported.

PEER = "haystack"  # Its index and its table. The bare steps use them too.


def haystack_pipeline(servers, embedder, documents, vectors):
    import haystack
    from haystack.components.joiners import DocumentJoiner
    from haystack.utils import Secret
    from haystack_integrations.components.retrievers.opensearch import OpenSearchBM25Retriever
    from haystack_integrations.components.retrievers.pgvector import PgvectorEmbeddingRetriever
    from haystack_integrations.document_stores.opensearch import OpenSearchDocumentStore
    from haystack_integrations.document_stores.pgvector import PgvectorDocumentStore

    @haystack.component
    class Embed:
        @haystack.component.output_types(embedding=list[float])
        def run(self, text: str):
            return asyncio.run(self.run_async(text))

        @haystack.component.output_types(embedding=list[float])
        async def run_async(self, text: str):
            return {"embedding": (await embedder.embed_query(text)).tolist()}

    mappings = {"properties": {"content": {"type": "text", "analyzer": "english"}}}
    words = OpenSearchDocumentStore(hosts=servers.opensearch_url, index=PEER, mappings=mappings, settings={})
    meanings = PgvectorDocumentStore(
        connection_string=Secret.from_token(servers.url),
        table_name=PEER,
        embedding_dimension=384,
        vector_type="halfvec",
        vector_function="inner_product",
        search_strategy="hnsw",
        hnsw_ef_search=100,
    )
    if meanings.count_documents() < len(documents):
        texts = [haystack.Document(id=d.id, content=f"{d.title}\n{d.text}") for d in documents]
        words.write_documents(texts)
        embedded = zip(texts, vectors, strict=True)
        meanings.write_documents(
            [haystack.Document(t.id, t.content, embedding=v[0].tolist()) for t, v in embedded]
        )
    pipeline = haystack.Pipeline()
    pipeline.add_component("embed", Embed())
    pipeline.add_component("bm25", OpenSearchBM25Retriever(document_store=words, top_k=25))
    pipeline.add_component("dense", PgvectorEmbeddingRetriever(document_store=meanings, top_k=25))
    pipeline.add_component("fuse", DocumentJoiner(join_mode="reciprocal_rank_fusion", top_k=10))
    for source, target in (("embed.embedding", "dense.query_embedding"), ("bm25", "fuse"), ("dense", "fuse")):
        pipeline.connect(source, target)
    return pipeline


@contextmanager
def bare_steps(servers, embedder):
    with (
        OpenSearch(servers.opensearch_url) as opensearch,
        psycopg.connect(servers.url, autocommit=True) as postgres,
    ):
        register_vector(postgres)
        postgres.execute(f"ANALYZE {PEER}; SET hnsw.ef_search = 100")

        async def search(text):
            vector = HalfVector(await embedder.embed_query(text))
            body = {"query": {"match": {"content": text}}, "size": 25, "_source": False}
            hits = opensearch.search(index=PEER, body=body)["hits"]["hits"]
            query = f"SELECT id FROM {PEER} ORDER BY embedding <#> %b LIMIT 25"
            return hits + postgres.execute(query, [vector]).fetchall()

        yield search


async def timed(work):
    start = time.perf_counter()
    result = await work
    return result, time.perf_counter() - start


async def compare_ingest(client, embedder, documents, rounds=4):
    """Slices of the corpus go to the embedder alone and to the service in turn."""
    corpus, vectors, alone, served = f"ingest-{secrets.token_hex(3)}", [], 0, 0
    size = -(-len(documents) // rounds)
    for some in (documents[start : start + size] for start in range(0, len(documents), size)):
        embedded, seconds = await timed(embedder.embed_passages([f"{d.title}\n{d.text}" for d in some]))
        vectors, alone = vectors + embedded, alone + seconds
        served += (await timed(client.ingest(corpus, some)))[1]
    rates = len(documents) / alone, len(documents) / served
    stage.row("documents/s: embedder alone, ingest", *rates, f"ratio {alone / served:.2f}")
    await client.delete_corpus(corpus)
    return vectors


async def compare_searches(contenders, queries, rounds):
    seconds = {name: [] for name in contenders}
    for query in queries * (rounds + 1):
        for name, search in contenders.items():
            found, taken = await timed(search(query.text))
            assert len(found) >= 10, name
            seconds[name].append(taken)
            await asyncio.sleep(0.005)  # So that none is timed beside another's background work.
    medians = {name: stage.median_ms(taken[len(queries) :]) for name, taken in seconds.items()}

    def by_round(name):
        return [
            stage.median_ms(seconds[name][n * len(queries) :][: len(queries)]) for n in range(1, rounds + 1)
        ]

    for name, median in medians.items():
        ratios = [ours / theirs for ours, theirs in zip(by_round("Leafscar"), by_round(name), strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f} by round"
        stage.row(name, median, "ms", f"Leafscar takes {medians['Leafscar'] / median:.2f} of this", spread)


async def search_during_ingest(client, search, documents, queries):
    corpus, seconds = f"ingest-{secrets.token_hex(3)}", []
    ingest, texts = asyncio.ensure_future(client.ingest(corpus, documents)), cycle(q.text for q in queries)
    while not ingest.done():
        seconds.append((await timed(search(next(texts))))[1])
        await asyncio.sleep(0.1)
    await ingest
    await client.delete_corpus(corpus)
    worst = 1000 * sorted(seconds)[int(0.95 * len(seconds))]
    stage.row("search during an ingest: median, 95th percentile", stage.median_ms(seconds), worst, "ms")


async def main(options):
    embedder, queries = OnnxEmbedder(), load_queries(options.folder)
    documents = list(read_paths([options.folder / "corpus.jsonl"]))
    with stage.servers(options.keep) as servers:
        async with AsyncExitStack() as stack:
            api = await stack.enter_async_context(stage.replica(servers, **(metrics := stage.with_metrics())))
            client = await stack.enter_async_context(AsyncClient(api.address, token=ADMIN_TOKEN))
            corpus = await stage.load(api, options.folder)
            app = await stack.enter_async_context(stage.as_an_app(api.address, corpus, metrics))
            vectors = [] if options.searches_only else await compare_ingest(client, embedder, documents)
            pipeline = haystack_pipeline(servers, embedder, documents, vectors)

            async def leafscar(text):
                return (await app.search(corpus, text, policy="single-pass")).results

            async def haystack(text):
                return (await pipeline.run_async({"embed": {"text": text}, "bm25": {"query": text}}))["fuse"][
                    "documents"
                ]

            with bare_steps(servers, embedder) as bare:
                contenders = {"Leafscar": leafscar, "Haystack": haystack, "bare steps": bare}
                await compare_searches(contenders, queries, options.rounds)
            await pipeline.close_async()
            if not options.searches_only:
                await search_during_ingest(client, leafscar, documents[:1000], queries)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--searches-only", action="store_true", help="after a full run with the same --keep")
    uvloop.run(main(parser.parse_args()))
