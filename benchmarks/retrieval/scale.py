"""Search time, ingest memory and dense recall at 10,000 and at 100,000 chunks.

    python -m benchmarks.retrieval.scale BEIR_FOLDER

The chunks are synthetic. Each splices two of the folder's passages, and its vector is a noisy mix of
theirs, so words and vectors cluster as real ones do. The queries are the folder's, really embedded.
"""

import asyncio
import random
import statistics
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks.retrieval import stage
from leafscar.corpus import catalog
from leafscar.corpus.filters import condition_for
from leafscar.corpus.scope import Scope, Snapshot
from leafscar.evaluation.beir import load_queries
from leafscar.ledger.postgres import Database
from leafscar.readers import read_paths
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.search.retrieval.dense import Dense
from leafscar.search.retrieval.hybrid import DEPTH
from leafscar.v1.common_pb2 import Filter
from leafscar.v1.corpus_pb2 import Document

SIZES = (10_000, 100_000)
EXCLUDED = 300
ONE_PERCENT = Filter(field="bucket", operator="OPERATOR_EQUALS", values=[{"number_value": 7}])


def recipe(number, sources):
    rng = random.Random(number)
    return rng.randrange(sources), rng.randrange(sources), rng.uniform(0.5, 0.9)


def documents(passages, size):
    for number in range(size):
        first, second, share = recipe(number, len(passages))
        head, tail = passages[first].split()[:100], passages[second].split()[:100]
        words = head[: int(len(head) * share)] + tail[int(len(tail) * share) :]
        yield Document(id=str(number), text=f"{number} {' '.join(words)}", metadata={"bucket": number % 100})


def vector(number, sources):
    first, second, share = recipe(number, len(sources))
    noise = np.random.default_rng(number).normal(0, 0.3 / sources.shape[1] ** 0.5, sources.shape[1])
    mixed = share * sources[first] + (1 - share) * sources[second] + noise
    return (mixed / np.linalg.norm(mixed)).astype(np.float32)


class SyntheticPassages(OnnxEmbedder):
    def __init__(self, sources):
        super().__init__()
        self._sources = sources

    async def embed_passages(self, texts):
        if not texts[0][0].isdigit():  # The service's own, by which it scales its scores.
            return await super().embed_passages(texts)
        return [vector(int(text.partition(" ")[0]), self._sources)[np.newaxis] for text in texts]


def parts(sources):
    return {"embedder": SyntheticPassages(sources)}


async def fill(api, passages, size):
    """Ingests a tenth at a time, and prints the replica's memory after each."""
    corpus, stream, megabytes = f"synthetic-{size}", documents(passages, size), []
    if (await api.CreateCorpus(name=corpus)).corpus.chunks < size:
        start = time.perf_counter()
        for _ in range(10):
            await stage.ingest(api, corpus, islice(stream, size // 10))
            megabytes.append(psutil.Process(api.service.pid).memory_info().rss // 10**6)
        stage.row(corpus, f"{size / (time.perf_counter() - start):.0f} chunks/s", f"replica MB {megabytes}")
    return corpus


async def dense_recall(database, name, queries, sources):
    """Against numpy's exact scan, which shares no code with the service's."""
    async with database.connection() as connection:
        corpus = await catalog.live(connection, name)
    query = """SELECT version || '_0', convert_from(body, 'UTF8')::json ->> 'document'
               FROM versions JOIN passages USING (version) WHERE corpus = %s"""
    ids, numbers = zip(*await database.rows(query, (corpus.id,)), strict=True)
    ids, numbers = np.array(ids), np.array(numbers, int)
    matrix = np.stack([vector(number, sources) for number in numbers.tolist()])
    dense = Dense(database)
    cases = {"plain": (0, []), f"{EXCLUDED} excluded": (EXCLUDED, []), "1% filter": (0, [ONE_PERCENT])}
    for case, (skipped, filters) in cases.items():
        scope = Scope((Snapshot(corpus, corpus.version),), (), tuple(map(condition_for, filters)))
        recalls, seconds = [], []
        for wanted in queries:
            order = np.argsort(-(matrix @ wanted))
            exact = ids[order[numbers[order] % 100 == 7] if filters else order][: skipped + DEPTH].tolist()
            start = time.perf_counter()
            found = list((await dense.nearest(scope, wanted, skipped + DEPTH)).cosines)
            seconds.append(time.perf_counter() - start)
            shown = [id_ for id_ in found if id_ not in exact[:skipped]][:DEPTH]
            recalls.append(len(set(shown) & set(exact[skipped:])) / DEPTH)
        stage.row(
            name,
            case,
            f"dense recall@{DEPTH} {statistics.fmean(recalls):.3f}",
            stage.median_ms(seconds),
            "ms",
        )


async def main(options):
    embedder, queries = OnnxEmbedder(), load_queries(options.folder)
    passages = [document.text for document in islice(read_paths([options.folder / "corpus.jsonl"]), 2000)]
    with stage.servers(options.keep) as servers:
        if not (saved := servers.folder / f"{options.folder.name}.npy").exists():
            np.save(saved, [windows[0] for windows in await embedder.embed_passages(passages)])
        sources = np.load(saved)
        async with stage.replica(servers, partial(parts, sources)) as api:
            seconds = {await fill(api, passages, size): [] for size in SIZES}
            for query in queries * 3:
                for corpus, taken in seconds.items():
                    taken.append((await stage.attempt(api, corpus, query, "single-pass"))[2])
        small, large = (stage.median_ms(taken[len(queries) :]) for taken in seconds.values())
        stage.row("median search ms", small, large, f"ratio {large / small:.2f}")
        database = Database(servers.url, 2)
        await database.open()
        vectors = [await embedder.embed_query(query.text) for query in queries]
        for corpus in seconds:
            await dense_recall(database, corpus, vectors, sources)
        await database.close()


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    asyncio.run(main(parser.parse_args()))
