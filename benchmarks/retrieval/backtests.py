"""Backtests of 200 searches of the `contracts` set, after the corpus has changed, and what they cost live searches.

    python -m benchmarks.retrieval.backtests FOLDER --candidate EMBEDDER

Three users with different groups search. A stand-in for an app cites the results that overlap the labelled evidence,
or else the first. Then a tenth of the contracts is added, a tenth rewritten, and a tenth deleted.
"""

import asyncio
import time
from itertools import cycle, islice
from pathlib import Path
from zlib import crc32

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.evaluation.questions import load_questions
from leafscar.evaluation.spans import summarize_spans
from leafscar.harness.actions import call_tools, give_answer
from leafscar.readers import read_paths
from leafscar.report import backtest as words
from leafscar.search.policies.builtin import Builtin
from leafscar.v1.common_pb2 import Citation
from leafscar.v1.corpus_pb2 import Document, ReindexCorpusResponse

SEARCHES, ROUNDS, SECONDS = 200, 4, 10
USERS = {"ines": ["legal"], "omar": ["sales"], "mei": ["legal", "sales"]}


def is_spoilt(query):
    return crc32(query.encode()) % 8 == 0


class Careless(Builtin):
    """For one question in eight, it prunes the passages that `builtin` would put first."""

    async def respond(self, question):
        run = question.run
        if is_spoilt(run.query) and run.pruned:
            return give_answer("Enough.", (Citation(id=chunk.id) for chunk in run.live))
        response = await super().respond(question)
        if is_spoilt(run.query) and (best := [each.id for each in response.content.answer[:15]]):
            return call_tools("These seem off the point.", [("prune_chunks", {"chunk_ids": best})])
        return response


def parts():
    return {"policies": {"careless": Careless()}}


async def record(client, corpus, documents, questions):
    for at, document in enumerate(documents):
        document.readers[:] = [[], ["legal"], ["sales"]][at % 3]
    await client.ingest(corpus, [each for at, each in enumerate(documents) if at % 10])
    for at, question in enumerate(islice(cycle(questions), SEARCHES)):
        user = client.on_behalf_of(*[*USERS.items()][(at + at // len(questions)) % 3])
        run = await user.search(corpus, question.text)
        overlapping = [
            each
            for each in run.results
            if any(
                each.document_id == d and each.start < end and start < each.end
                for d, start, end in question.evidence
            )
        ]
        await user.record_answer(
            run.name, "See these.", {e.chunk_id: "" for e in overlapping or run.results[:1]}
        )
    rewritten = [
        Document(id=e.id, text=e.text[: len(e.text) // 2], readers=e.readers) for e in documents[1::10]
    ]
    await client.ingest(corpus, [*documents[::10], *rewritten])
    await client.delete_documents(corpus, [each.id for each in documents[2::10]])


async def show(api, corpus, name, **asked):
    began = time.monotonic()
    done = await api.backtest(corpus, fail_under=0.95, **asked)
    kept = next(cells for _, cells in words.rows(done))
    stage.row(
        name,
        done.runs,
        words.verdict(done),
        *map(" ".join, kept[1:]),
        f"overlap {done.overlap:.1%}",
        f"{time.monotonic() - began:.0f} s",
    )
    return await api.GetBacktest(corpus=corpus, backtest=done.id, check=True)


async def recall(client, corpus, questions):
    runs = [await client.search(corpus, each.text) for each in questions]
    return (
        100
        * summarize_spans(zip((each.evidence for each in questions), runs, strict=True))["recall@8000"].mean
    )


async def live(client, corpus, questions):
    seconds, until = [], time.monotonic() + SECONDS
    for question in cycle(questions):
        if (began := time.monotonic()) > until:
            return stage.median_ms(seconds)
        await client.search(corpus, question.text)
        seconds.append(time.monotonic() - began)


async def beside_live_searches(api, client, corpus, questions):
    for _ in range(ROUNDS):
        alone = await live(client, corpus, questions)
        id_ = (await api.CreateBacktest(corpus=corpus)).backtest.id
        running = asyncio.create_task(api.RunBacktest(corpus=corpus, backtest=id_))
        beside = await live(client, corpus, questions)
        assert not running.done()
        running.cancel()
        tests = len((await api.ListRuns(selector={"backtest": id_}, page_size=1000)).runs)
        stage.row(
            "a live search, ms: alone, beside a backtest",
            alone,
            beside,
            f"{beside / alone:.2f}",
            f"{tests} tests",
        )


async def main(options):
    questions = load_questions(options.folder / "questions.jsonl")
    documents, changed = (list(read_paths([options.folder / "corpus.jsonl"])) for _ in range(2))
    with stage.servers(options.keep) as servers:
        async with (
            stage.replica(servers, parts, candidate={"embedder": options.candidate}) as api,
            AsyncClient(api.address, token=api.token) as client,
        ):
            await record(client, corpus := f"changed-{int(time.time())}", changed, questions)
            await show(api, corpus, "the same set-up")
            worst = (await show(api, corpus, "a careless model", policy="careless")).worst
            stage.row(
                "of its worst cases, those that it spoilt",
                sum(is_spoilt(e.recorded.query) for e in worst),
                len(worst),
            )
            await client.reindex(corpus, candidate=True)
            await show(api, corpus, "the candidate's embedder", candidate=True)
            await client.ingest(whole := f"whole-{int(time.time())}", documents)
            before = await recall(client, whole, questions)
            await client.reindex(whole, candidate=True)
            await beside_live_searches(api, client, whole, questions)
        async with (
            stage.replica(servers, embedder=options.candidate) as api,
            AsyncClient(api.address, token=api.token) as client,
        ):
            stages = [each.stage for each in await api.ReindexCorpus(corpus=whole)]
            stage.row("steps of embedding in the switch", stages.count(ReindexCorpusResponse.STAGE_EMBEDDING))
            stage.row("recall@8000, before and after", before, await recall(client, whole, questions))


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--candidate", required=True, help="another embedder's name or folder")
    asyncio.run(main(parser.parse_args()))
