"""Searches, dense recall, grep and the replica's memory, at 10,000 chunks and at 1,000,000.

    python -m benchmarks.retrieval.scale BEIR_FOLDER [--chunks 1000000]

The documents are synthetic: see `library.py`. The queries are the folder's, really embedded. With `--keep`, a second
run loads nothing again.
"""

import asyncio
import re
import statistics
import time
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.retrieval import library, stage
from benchmarks.retrieval.library import CLAUSES, TEAMS, Library
from leafscar.client import AsyncClient
from leafscar.corpus import catalog
from leafscar.corpus.filters import condition_for
from leafscar.corpus.scope import Scope, Snapshot
from leafscar.evaluation.beir import load_queries
from leafscar.ledger.postgres import Database
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.readers import read_paths
from leafscar.search.models.embedders import OnnxEmbedder
from leafscar.search.retrieval.dense import Dense
from leafscar.search.retrieval.hybrid import DEPTH
from leafscar.v1.common_pb2 import Filter

SMALL, EXCLUDED, TEAM = 10_000, 300, 7
OF_THE_TEAM = Filter(field="team", operator="OPERATOR_EQUALS", values=[{"number_value": TEAM}])
READERS = {"everything": "staff", "a hundredth": f"team-{TEAM}"}
PATTERNS = {
    "a party's name": re.search(r"between (\w+)", library.title(3))[1],
    "a common phrase": "United States",
    "no literal, and no match": r"\d{3}-\d\d-\d{7}",
}


class SyntheticPassages(OnnxEmbedder):
    def __init__(self, path):
        super().__init__()
        self._library = Library(path)

    async def embed_passages(self, texts):
        if library.clause_of(texts[0]) is None:  # The service's own, by which it scales its scores.
            return await super().embed_passages(texts)
        return self._library.embed(texts)


def parts(path):
    return {"embedder": SyntheticPassages(path)}


async def sources(folder, scratch):
    """The file of real passages and vectors that a `Library` is made from."""
    if not (path := scratch / f"{folder.name}.npz").exists():
        texts = [document.text for document in islice(read_paths([folder / "corpus.jsonl"]), 2000)]
        Library.save(path, texts, [windows[0] for windows in await OnnxEmbedder().embed_passages(texts)])
    return path


def peak_megabytes(api):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{api.service.pid}/status").read_text())[1]) // 1000


async def fill(servers, path, corpus, chunks):
    async with stage.replica(servers, partial(parts, path)) as api:
        if (await api.CreateCorpus(name=corpus, chunk_tokens=512)).corpus.chunks < chunks:
            searchable, whole = await library.load(
                servers, api, corpus, Library(path).documents(chunks // CLAUSES)
            )
            stage.row(
                corpus,
                f"searchable in {searchable:.0f} s, indexed in {whole:.0f} s",
                f"{peak_megabytes(api)} MB",
            )


async def timed(work):
    start = time.perf_counter()
    return await work, time.perf_counter() - start


async def compare_searches(api, corpora, queries):
    token, seconds, named = (
        await stage.key_of_an_app(api.address, "*", READERS.values()),
        defaultdict(list),
        defaultdict(int),
    )
    async with AsyncClient(api.address, token=token) as app:
        users = {share: app.on_behalf_of("someone", groups=[group]) for share, group in READERS.items()}
        search, large = partial(users["everything"].search, policy="single-pass"), corpora[-1]
        run, first = await timed(search(large, f"Who pays under the {library.title(0)}?"))
        stage.row(
            "a new replica's first search names the oldest document",
            run.results[0].document_id,
            1000 * first,
            "ms",
        )
        for number, query in enumerate(queries * 3):
            for corpus in corpora:
                for share, user in users.items():
                    seconds[f"a user who may read {share}", corpus].append(
                        (await timed(user.search(corpus, query.text, policy="single-pass")))[1]
                    )
                run, taken = await timed(search(corpus, f"Who pays under the {library.title(number)}?"))
                seconds["a query that names its document", corpus].append(taken)
                named[corpus] += run.results[0].document_id == f"scan{number}.pdf"
        for case in dict.fromkeys(case for case, _ in seconds):
            small, big = (stage.median_ms(seconds[case, corpus][len(queries) :]) for corpus in corpora)
            stage.row(f"median search ms, {case}", small, big, f"ratio {big / small:.2f}")
        stage.row(
            "the named document came first", *(f"{named[each]} of {3 * len(queries)}" for each in corpora)
        )
        for case, pattern in PATTERNS.items():
            stage.row(
                f"grep for {case}", *[await grep(users["everything"], each, pattern) for each in corpora]
            )


async def grep(user, corpus, pattern):
    run = await user.open_run(corpus, "Which clauses match?")
    replies = [await timed(run.grep(pattern)) for _ in range(3)]
    await run.close([])
    result = replies[-1][0].result
    short = ", cut short" if result.degradations else ""
    return f"{stage.median_ms([taken for _, taken in replies]):.0f} ms, {len(result.shown)} hits{short}"


async def dense_recall(database, name, queries, path):
    """Against numpy's exact scan, which shares no code with the service's."""
    async with database.connection() as connection:
        corpus = await catalog.live(connection, name)
    query = """SELECT version, convert_from(body, 'UTF8')::json ->> 'document'
               FROM versions JOIN passages USING (version) WHERE corpus = %s AND chunk = 0"""
    numbers = {
        version: int(re.search(r"\d+", id_)[0]) for version, id_ in await database.rows(query, (corpus.id,))
    }
    blocks, vectors = np.array_split(np.arange(len(numbers) * CLAUSES), 50), Library(path).vectors
    cosines = np.concatenate([queries @ vectors(block).T for block in blocks], axis=1)
    cases = {
        "plain": (0, "staff", ()),
        f"{EXCLUDED} excluded": (EXCLUDED, "staff", ()),
        "1% filter": (0, "staff", (condition_for(OF_THE_TEAM),)),
        "1% readable": (0, READERS["a hundredth"], ()),
    }
    dense = Dense(database)
    for case, (skipped, group, conditions) in cases.items():
        scope, recalls, seconds = Scope((Snapshot(corpus, corpus.version),), (group,), conditions), [], []
        for wanted, order in zip(queries, map(np.argsort, -cosines), strict=True):
            order = order[order // CLAUSES % TEAMS == TEAM] if "%" in case else order
            exact = order[: skipped + DEPTH].tolist()
            nearest, taken = await timed(dense.nearest(scope, wanted, skipped + DEPTH))
            found = [
                numbers[int(v)] * CLAUSES + int(n) for v, n in (id_.split("_") for id_ in nearest.cosines)
            ]
            shown = [each for each in found if each not in exact[:skipped]][:DEPTH]
            recalls.append(len(set(shown) & set(exact[skipped:])) / DEPTH)
            seconds.append(taken)
        stage.row(
            name,
            case,
            f"dense recall@{DEPTH} {statistics.fmean(recalls):.3f}",
            stage.median_ms(seconds),
            "ms",
        )


async def main(options):
    embedder, queries = OnnxEmbedder(), load_queries(options.folder)
    corpora = {f"synthetic-{chunks}": chunks for chunks in (SMALL, options.chunks)}
    OpenSearch.jit_level = options.jit_level
    with stage.servers(options.keep) as servers:
        path = await sources(options.folder, servers.folder)
        for corpus, chunks in corpora.items():
            await fill(servers, path, corpus, chunks)
        async with stage.replica(servers, partial(parts, path)) as api:
            await compare_searches(api, list(corpora), queries)
            stage.row("the searching replica's peak", f"{peak_megabytes(api)} MB")
        database = Database(servers.url, 2)
        await database.open()
        vectors = np.array([await embedder.embed_query(query.text) for query in queries])
        for corpus in corpora:
            await dense_recall(database, corpus, vectors, path)
        await database.close()


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chunks", type=int, default=1_000_000)
    parser.add_argument(
        "--jit-level", type=int, default=4, help="of OpenSearch's Java. The local stack has 1"
    )
    asyncio.run(main(parser.parse_args()))
