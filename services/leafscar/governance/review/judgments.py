"""Samples of prunes, and judgments. Only judgments of prunes that the service drew count in the accuracy estimate."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import structlog
from sqlalchemy import ColumnElement, FromClause, Integer, Select, and_, cast, exists, func, select

from leafscar.corpus.catalog import Corpus
from leafscar.errors import (
    Erased,
    FailedPrecondition,
    InvalidArgument,
    LedgerBroken,
    NotFound,
    PermissionDenied,
)
from leafscar.governance.access.reading import Reader
from leafscar.governance.access.users import name_actors
from leafscar.harness.fold import fold
from leafscar.harness.state import Run, version_of
from leafscar.ledger import Author, Ledger, Sealer
from leafscar.ledger.postgres import Connection, compiled, rows, value
from leafscar.ledger.projections import tables
from leafscar.ledger.projections.tables import draws, verdicts, versions
from leafscar.record.format import short_id
from leafscar.record.intervals import wilson_interval
from leafscar.v1 import review_pb2 as api
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import JudgmentRecorded, PrunesSampled

USUAL_SAMPLE = 20

logger = structlog.get_logger()


@dataclass(frozen=True)
class Reviews:
    ledger: Ledger
    sealer: Sealer

    async def sample(
        self, author: Author, reader: Reader, corpus: Corpus, asked: api.SamplePrunesRequest
    ) -> api.SamplePrunesResponse:
        await self.sealer.catch_up(corpus.id)

        waiting = ~exists().where(_is_verdict_on(tables.prunes)), *_population(corpus, asked)

        async def draw(connection: Connection) -> Event:
            query = open_to(reader, tables.prunes).where(*waiting)
            drawn = await rows(
                connection, *compiled(query.order_by(func.random()).limit(asked.count or USUAL_SAMPLE))
            )
            runs, chunks = [run for run, _ in drawn], [chunk for _, chunk in drawn]
            return Event(prunes_sampled=PrunesSampled(sample=short_id(), runs=runs, chunks=chunks))

        sampled = (await self.ledger.append(stream_of(corpus.id), author, draw)).prunes_sampled
        prunes = [await self.prune(reader, *pair) for pair in zip(sampled.runs, sampled.chunks, strict=True)]
        response = api.SamplePrunesResponse(sample=sampled.sample, prunes=filter(None, prunes))
        if not response.prunes:
            response.left_out.CopyFrom(await self.left_out(reader, tables.prunes, *waiting))
        return response

    async def get(self, reader: Reader, corpus: Corpus, asked: api.GetPruneRequest) -> api.GetPruneResponse:
        await self.sealer.catch_up(corpus.id)
        query = _joined(tables.prunes, tables.runs.c.erased, reader.may_read(versions)).where(
            tables.prunes.c.run == asked.run, tables.prunes.c.chunk == asked.chunk_id
        )
        if not (found := await self.ledger.database.rows(*compiled(query))):
            raise NotFound("The run did not prune that passage.")
        is_erased, is_open = found[0]
        if is_erased:
            raise Erased("Text of this run has been erased, so its prunes are withdrawn from review.")
        if not (is_open and (prune := await self.prune(reader, asked.run, asked.chunk_id))):
            raise PermissionDenied(
                "The pruned passage is in a document that is closed to you, or was deleted."
            )
        async with self.ledger.database.connection() as connection:
            judgment = await self._standing(
                connection, corpus, asked.run, asked.chunk_id, sampled=asked.sampled
            )
        return api.GetPruneResponse(prune=prune, judgment=judgment)

    async def left_out(
        self, reader: Reader, prunes: FromClause, *conditions: ColumnElement[bool]
    ) -> api.LeftOut:
        """Counts the prunes that meet the conditions, and that `open_to` omits."""
        is_erased, is_open = (
            tables.runs.c.erased.is_not(None),
            reader.may_read(versions) & reader.may_open_run(),
        )
        counts = func.count().filter(is_erased), func.count().filter(~is_erased, ~is_open)
        [(erased, withheld)] = await self.ledger.database.rows(
            *compiled(_joined(prunes, *counts).where(*conditions))
        )
        return api.LeftOut(erased=erased, withheld=withheld)

    async def judge(
        self, author: Author, corpus: Corpus, name: str, asked: api.RecordJudgmentRequest, reader: Reader
    ) -> None:
        if not asked.WhichOneof("subject"):
            raise InvalidArgument("Name the chunk or the document that is judged.")
        seen = _judged(fold(await self.ledger.read_history(name)), asked)

        async def decide(connection: Connection) -> Event:
            hidden = await reader.hidden(connection, map(version_of, seen))
            if not (chunks := [chunk_id for chunk_id in seen if version_of(chunk_id) not in hidden]):
                raise NotFound("The run did not see that chunk or document.")
            if asked.sample and not await _all_drawn(connection, asked.sample, name, chunks):
                raise InvalidArgument("That sample did not draw this prune. Leave the sample out.")
            for chunk_id in chunks if asked.only_if_unjudged else ():
                if await self._standing(connection, corpus, name, chunk_id, sampled=bool(asked.sample)):
                    raise FailedPrecondition("This had been judged already, and that verdict stands.")
            fact = JudgmentRecorded(run=name, chunks=chunks, sample=asked.sample, withdrawn=asked.withdraw)
            fact.relevant = asked.relevant and not asked.withdraw
            return Event(judgment_recorded=fact)

        await self.ledger.append(stream_of(corpus.id), author, decide)

    async def accuracy(
        self, corpus: Corpus, asked: api.GetPruneAccuracyRequest
    ) -> api.GetPruneAccuracyResponse:
        query = _tally().where(*_population(corpus, asked))
        [(right, judged, unjudged)] = await self.ledger.database.rows(*compiled(query))
        low, high = wilson_interval(right, judged)
        return api.GetPruneAccuracyResponse(
            accuracy=right / judged if judged else None,
            low=low,
            high=high,
            sample_size=judged,
            unjudged=unjudged,
        )

    async def prune(self, reader: Reader, name: str, chunk_id: str) -> api.Prune | None:
        """If the run's record is broken, returns only the run's name and chunk id, so other prunes still show."""
        try:
            return await self._from_its_run(reader, name, chunk_id)
        except (LedgerBroken, NotFound) as error:
            logger.error("a prune cannot be read from its run", run=name, cause=str(error))
            return api.Prune(run=name, chunk=Chunk(id=chunk_id))

    async def _standing(
        self, connection: Connection, corpus: Corpus, run: str, chunk_id: str, *, sampled: bool
    ) -> api.Judgment | None:
        query = select((verdicts if sampled else tables.judged).c.seq).filter_by(run=run, chunk=chunk_id)
        if not (seq := await value(connection, *compiled(query))):
            return None
        await name_actors(
            connection, [event := await self.ledger.event(connection, stream_of(corpus.id), seq)]
        )
        return api.Judgment(
            relevant=event.judgment_recorded.relevant, caller=event.actor_name, create_time=event.time
        )

    async def _from_its_run(self, reader: Reader, name: str, chunk_id: str) -> api.Prune | None:
        run = fold(history := (await reader.read_run(self.ledger, name)).history)
        if run.erased or (chunk_id in run.seen and run.seen[chunk_id].withheld):
            return None
        prunes = [event.chunks_pruned for event in history if chunk_id in event.chunks_pruned.chunks]
        if not prunes:
            raise LedgerBroken(f"The record of {name} has lost its prune of {chunk_id}.")
        turn = run.turns[prunes[-1].turn - 1]
        [responded] = (event for event in history if event.model_responded.turn == turn.number)
        return api.Prune(
            run=name,
            query=run.query,
            chunk=run.seen[chunk_id],
            turn=turn.number,
            reasoning=responded.model_responded.content.reasoning,
            withheld=responded.withheld,
        )


def _judged(run: Run, asked: api.RecordJudgmentRequest) -> list[str]:
    returned = [result.chunk for result in run.end.run_completed.results] if run.end else []
    chunks = {chunk.id: chunk for chunk in (*run.seen.values(), *returned)}
    if asked.document_id:
        return [id_ for id_, chunk in chunks.items() if chunk.passage.document == asked.document_id]
    return [asked.chunk_id] if asked.chunk_id in chunks else []


def _population(
    corpus: Corpus, asked: api.SamplePrunesRequest | api.GetPruneAccuracyRequest
) -> Iterator[ColumnElement[bool]]:
    yield tables.governed_by(corpus.id)
    yield tables.IS_LIVE
    yield tables.runs.c.created >= asked.since.ToDatetime(UTC)
    if asked.policy:
        yield tables.runs.c.policy == asked.policy


def open_to(reader: Reader, prunes: FromClause) -> Select[*tuple[Any, ...]]:
    """Selects the run and chunk of each prune whose text is not erased, and that this reader may read."""
    return _joined(prunes, prunes.c.run, prunes.c.chunk).where(
        tables.runs.c.erased.is_(None), reader.may_read(versions), reader.may_open_run()
    )


def _joined(prunes: FromClause, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """Selects from each prune with its run and its document version."""
    return (
        select(*columns)
        .join_from(prunes, tables.runs, tables.runs.c.name == prunes.c.run)
        .join(versions, versions.c.version == cast(func.split_part(prunes.c.chunk, "_", 1), Integer))
    )


def _tally() -> Select[int, int, int]:
    """Counts the drawn prunes that were right, that were judged, and that were not judged."""
    drawn, judged = select(draws.c.run, draws.c.chunk).distinct().subquery(), func.count(verdicts.c.relevant)
    return (
        select(func.count().filter(~verdicts.c.relevant), judged, func.count() - judged)
        .outerjoin_from(drawn, verdicts, _is_verdict_on(drawn))
        .join(tables.runs, tables.runs.c.name == drawn.c.run)
    )


def _is_verdict_on(prune: FromClause) -> ColumnElement[bool]:
    return and_(verdicts.c.run == prune.c.run, verdicts.c.chunk == prune.c.chunk)


async def _all_drawn(connection: Connection, sample: str, run: str, chunks: list[str]) -> bool:
    query = select(draws.c.chunk).filter_by(sample=sample, run=run)
    return {chunk for (chunk,) in await rows(connection, *compiled(query))}.issuperset(chunks)


def stream_of(corpus_id: str) -> str:
    return f"{corpus_id}/reviews"
