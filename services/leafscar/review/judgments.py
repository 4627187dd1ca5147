"""Only the service draws samples, so only judgments of what it drew can enter the estimate."""

import math
from dataclasses import dataclass
from datetime import UTC

from leafscar.access.permissions import Caller, unreadable
from leafscar.corpus.catalog import Corpus
from leafscar.errors import InvalidArgument, NotFound
from leafscar.harness.fold import fold
from leafscar.harness.state import Run, version_of
from leafscar.ledger.database import Connection, rows, value
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.record.format import short_id
from leafscar.v1 import review_pb2 as api
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import JudgmentRecorded, PrunesSampled

_USUAL_SAMPLE = 20
_Z = 1.959964  # 95%.
_POPULATION = "runs.corpus = %(corpus)s AND %(policy)s IN ('', runs.policy) AND runs.created >= %(since)s"
_DRAW = f"""
    SELECT run, chunk FROM prunes p JOIN runs ON runs.name = run
    JOIN versions d ON d.version = split_part(chunk, '_', 1)::integer
    WHERE {_POPULATION} AND runs.erased IS NULL AND readable(d.readers, d.own_readers, %(groups)s::text[])
    AND NOT EXISTS (SELECT FROM verdicts v WHERE (v.run, v.chunk) = (p.run, p.chunk))
    ORDER BY random() LIMIT %(count)s"""
_TALLY = f"""
    SELECT count(*) FILTER (WHERE NOT relevant), count(relevant), count(*) - count(relevant)
    FROM (SELECT DISTINCT run, chunk FROM draws) drawn LEFT JOIN verdicts USING (run, chunk)
    JOIN runs ON runs.name = run WHERE {_POPULATION}"""


@dataclass(frozen=True)
class Reviews:
    ledger: Ledger
    sealer: Sealer

    async def sample(
        self, author: Author, caller: Caller, corpus: Corpus, asked: api.SamplePrunesRequest
    ) -> api.SamplePrunesResponse:
        await self.sealer.catch_up(corpus.id)

        async def draw(connection: Connection) -> Event:
            parameters = {"groups": list(caller.groups), "count": asked.count or _USUAL_SAMPLE}
            drawn = await rows(connection, _DRAW, _population(corpus, asked) | parameters)
            runs, chunks = [run for run, _ in drawn], [chunk for _, chunk in drawn]
            return Event(prunes_sampled=PrunesSampled(sample=short_id(), runs=runs, chunks=chunks))

        sampled = (await self.ledger.record(_stream(corpus), author, draw)).prunes_sampled
        prunes = [await self._prune(caller, *pair) for pair in zip(sampled.runs, sampled.chunks, strict=True)]
        return api.SamplePrunesResponse(sample=sampled.sample, prunes=filter(None, prunes))

    async def judge(
        self, author: Author, caller: Caller, corpus: Corpus, name: str, asked: api.RecordJudgmentRequest
    ) -> None:
        if not asked.WhichOneof("subject"):
            raise InvalidArgument("Name the chunk or the document that is judged.")
        seen = _judged(fold(await self.ledger.read_history(name)), asked)

        async def decide(connection: Connection) -> Event:
            hidden = await unreadable(connection, caller.groups, map(version_of, seen))
            if not (chunks := [chunk_id for chunk_id in seen if version_of(chunk_id) not in hidden]):
                raise NotFound("The run did not see that chunk or document.")
            query = "SELECT count(*) FROM draws WHERE run = %s AND chunk = ANY (%s) AND sample = %s"
            if asked.sample and await value(connection, query, (name, chunks, asked.sample)) != len(chunks):
                raise InvalidArgument("That sample did not draw this prune. Leave the sample out.")
            fact = JudgmentRecorded(run=name, chunks=chunks, relevant=asked.relevant, sample=asked.sample)
            return Event(judgment_recorded=fact)

        await self.ledger.record(_stream(corpus), author, decide)

    async def accuracy(
        self, corpus: Corpus, asked: api.GetPruneAccuracyRequest
    ) -> api.GetPruneAccuracyResponse:
        [(right, judged, unjudged)] = await self.ledger.database.rows(_TALLY, _population(corpus, asked))
        low, high = wilson_interval(right, judged)
        return api.GetPruneAccuracyResponse(
            accuracy=right / judged if judged else None,
            low=low,
            high=high,
            sample_size=judged,
            unjudged=unjudged,
        )

    async def _prune(self, caller: Caller, name: str, chunk_id: str) -> api.Prune | None:
        """The turn's reasoning can quote anything that the run saw, so it needs all of that to be readable."""
        run = fold(await self.ledger.read_history(name))
        async with self.ledger.database.connection() as connection:
            hidden = await unreadable(connection, caller.groups, map(version_of, run.seen))
        if version_of(chunk_id) in hidden:
            return None
        turn = run.turns[run.pruned[chunk_id] - 1]
        reasoning = turn.response.content.reasoning if turn.response and not hidden else ""
        return api.Prune(
            run=name, query=run.query, chunk=run.seen[chunk_id], turn=turn.number, reasoning=reasoning
        )


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    if not trials:
        return 0, 1
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(centre - margin, 0), min(centre + margin, 1)


def _judged(run: Run, asked: api.RecordJudgmentRequest) -> list[str]:
    returned = [result.chunk for result in run.end.run_completed.results] if run.end else []
    chunks = {chunk.id: chunk for chunk in (*run.seen.values(), *returned)}
    if asked.document_id:
        return [id_ for id_, chunk in chunks.items() if chunk.passage.document == asked.document_id]
    return [asked.chunk_id] if asked.chunk_id in chunks else []


def _population(
    corpus: Corpus, asked: api.SamplePrunesRequest | api.GetPruneAccuracyRequest
) -> dict[str, object]:
    return {"corpus": corpus.id, "policy": asked.policy, "since": asked.since.ToDatetime(UTC)}


def _stream(corpus: Corpus) -> str:
    return f"{corpus.id}/reviews"
