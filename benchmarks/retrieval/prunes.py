"""Can wrong prunes be found without labels, and undone?

    python -m benchmarks.retrieval.prunes BEIR_FOLDER... [--ordinary FOLDER...]

The errors are injected, and are not Context-1's: `builtin` is wrapped so that it also prunes gold chunks,
drawn at random, until 6% of its prunes are wrong. The rivals flag as many prunes as the shipped signal.
An ordinary run is `builtin`'s own. A folder after --ordinary has corpus.jsonl and questions.jsonl.
"""

import asyncio
import json
import random
import statistics
from functools import partial
from pathlib import Path

from benchmarks.retrieval import stage
from leafscar.evaluation.beir import load_queries
from leafscar.evaluation.measures import recall
from leafscar.harness.actions import call_tools
from leafscar.harness.answers import with_rescued
from leafscar.harness.suspects import STRONG
from leafscar.search.policies.builtin import Builtin

ACCURACY = 0.94


class Careless(Builtin):
    def __init__(self, queries):
        self._gold = {query.text: query.gains for query in queries}
        self._random, self._pruned, self._wrong = random.Random(0), 0, 0

    async def respond(self, question):
        response, run = await super().respond(question), question.run
        calls = [(call.name, json.loads(call.arguments)) for call in response.content.calls]
        if not calls or not run.live:
            return response
        dropped = calls.pop(0)[1]["chunk_ids"] if calls[0][0] == "prune_chunks" else []
        gold = [chunk.id for chunk in run.live if chunk.passage.document in self._gold[run.query]]
        self._pruned += len(dropped)
        self._wrong += len(set(gold) & set(dropped))
        for id_ in self._random.sample(gold, len(gold)):
            if id_ not in dropped and self._wrong + 1 <= (1 - ACCURACY) * (self._pruned + 1):
                dropped.append(id_)
                self._pruned, self._wrong = self._pruned + 1, self._wrong + 1
        prunes = [("prune_chunks", {"chunk_ids": dropped})] if dropped else []
        return call_tools(response.content.reasoning, prunes + calls)


def parts(queries):
    return {"policies": {"careless": Careless(queries)}}


class Case:
    """One careless run."""

    def __init__(self, query, events, top_k):
        shown = [list(event.tool_call_finished.shown) for event in events]
        completed = events[-1].run_completed
        self.query = query
        self.document = {chunk.id: chunk.passage.document for chunks in shown for chunk in chunks}
        self.first_rank = {chunk.id: rank for chunks in shown for rank, chunk in enumerate(chunks)}
        self.pruned = [id_ for event in events for id_ in event.chunks_pruned.chunks]
        self.answer = [citation.id for citation in events[-2].model_responded.content.answer][:top_k]
        self.suspects = [suspect.chunk for suspect in completed.suspects]
        self.strong = [suspect.chunk for suspect in completed.suspects if suspect.score >= STRONG]
        returned = [ranked.chunk.id for ranked in completed.results]
        assert returned == with_rescued(self.answer, self.suspects, top_k)
        assert len(returned) == len(self.answer)

    def is_gold(self, id_):
        return self.document[id_] in self.query.gains

    def recall(self, ids):
        return recall(map(self.document.get, ids), self.query.gains)


def rival(cases, key):
    """The best prunes of all runs by `key`, as many as the shipped signal flags."""
    prunes = sorted(((case, id_) for case in cases for id_ in case.pruned), key=lambda pair: key(*pair))
    chosen = prunes[: sum(len(case.suspects) for case in cases)]
    return {case: [id_ for other, id_ in chosen if other is case] for case in cases}


def print_flagged(corpus, runs):
    strongest = [max((suspect.score for suspect in run.suspects), default=0) for run in runs]
    any_, strong = sum(map(bool, strongest)), sum(score >= STRONG for score in strongest)
    print(f"{corpus}: of {len(runs)} ordinary runs, {any_} have a suspect, and {strong} a strong one")


async def measure_ordinary(servers, folder):
    questions = [
        json.loads(line)["question"] for line in (folder / "questions.jsonl").read_text().splitlines()
    ]
    async with stage.replica(servers) as api:
        corpus = await stage.load(api, folder)
        print_flagged(corpus, [await api.search(question, "builtin", corpus) for question in questions])


async def measure(servers, folder, top_k):
    queries, rng = load_queries(folder), random.Random(0)
    async with stage.replica(servers, partial(parts, queries)) as api:
        corpus = await stage.load(api, folder)
        run = partial(stage.attempt, api, corpus, top_k=top_k)
        ordinary = [await run(query, "builtin") for query in queries]
        clean = [attempt for attempt, _, _ in ordinary]
        cases = [Case(query, (await run(query, "careless", rescue=True))[1], top_k) for query in queries]
    wrong = [case.is_gold(id_) for case in cases for id_ in case.pruned]
    before = statistics.fmean(recall(attempt.ranking, attempt.query.gains) for attempt in clean)
    after = statistics.fmean(case.recall(case.answer) for case in cases)
    print(f"{corpus}: {len(wrong)} prunes, accuracy {1 - statistics.fmean(wrong):.3f}")
    print_flagged(corpus, [events[-1].run_completed for _, events, _ in ordinary])
    print(f"recall in {top_k} chunks falls from {100 * before:.1f} to {100 * after:.1f}")
    stage.row("Signal", "% of wrong prunes flagged", "% of right prunes flagged", "% of lost recall won back")
    signals = {
        "shipped": {case: case.suspects for case in cases},
        "its strong part": {case: case.strong for case in cases},
        "original rank": rival(cases, lambda case, id_: (case.first_rank[id_], rng.random())),
        "random": rival(cases, lambda case, id_: rng.random()),
    }
    for name, flagged in signals.items():
        hits = [case.is_gold(id_) for case in cases for id_ in flagged[case]]
        rescued = statistics.fmean(
            case.recall(with_rescued(case.answer, flagged[case], top_k)) for case in cases
        )
        won = 100 * (rescued - after) / (before - after)
        stage.row(
            name,
            100 * hits.count(True) / wrong.count(True),
            100 * hits.count(False) / wrong.count(False),
            won,
        )


async def main(options):
    with stage.servers(options.keep) as servers:
        for folder in options.folders:
            await measure(servers, folder, options.top_k)
        for folder in options.ordinary:
            await measure_ordinary(servers, folder)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--ordinary", nargs="+", type=Path, default=[], metavar="FOLDER")
    parser.add_argument("--top-k", type=int, default=5, help="the length of every list, rescued or not")
    asyncio.run(main(parser.parse_args()))
