"""The answers that wait for review, and what a reviewer needs to assess each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import structlog
from sqlalchemy import ColumnElement, Select, Table, exists, func, or_, select, tuple_

from leafscar.corpus.catalog import Corpus
from leafscar.errors import Erased, InvalidArgument, LedgerBroken, PermissionDenied
from leafscar.governance.access.reading import Reader
from leafscar.governance.access.users import name_actors
from leafscar.governance.review.judgments import USUAL_SAMPLE, stream_of
from leafscar.governance.review.remarks import Remarks, number_of
from leafscar.harness.fold import fold
from leafscar.ledger import Author, Ledger
from leafscar.ledger.postgres import Connection, compiled, rows
from leafscar.ledger.projections.tables import answers, assessments, drawn_answers, governed_by, ratings, runs
from leafscar.record import feedback
from leafscar.record.answers import citable
from leafscar.record.summary import result_of
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import review_pb2 as api
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import AnswerReviewed, Ranked
from leafscar.v1.search_pb2 import Answer, Run
from leafscar.v1.service_facts_pb2 import AnswersSampled

logger = structlog.get_logger()


def _is_in(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(table.c.run == answers.c.run, table.c.answer == answers.c.seq, *conditions)


_CONCERNS = {
    api.CONCERN_WEAK: runs.c.weak,
    api.CONCERN_UNSUPPORTED: answers.c.unsupported,
    api.CONCERN_RATED_DOWN: _is_in(ratings, ratings.c.rating == common.RATING_DOWN),
    api.CONCERN_SAMPLED: _is_in(drawn_answers),
}
_ORDER = runs.c.created, answers.c.run, answers.c.seq
_ANSWERS = select(answers.c.run, answers.c.seq).join(runs, runs.c.name == answers.c.run)


def place_of(item: api.AnswerToReview) -> str:
    return f"{item.answer.run} {item.answer.number}"


@dataclass(frozen=True)
class AnswerQueue:
    ledger: Ledger
    remarks: Remarks

    async def page(
        self, reader: Reader, corpus: Corpus, asked: api.ListAnswersToReviewRequest, after: str, limit: int
    ) -> list[api.AnswerToReview]:
        query = _listed(reader, corpus, asked).order_by(*(column.desc() for column in _ORDER)).limit(limit)
        if after:
            run, number = _place(after)
            created = select((mark := runs.alias()).c.created).where(mark.c.name == run).scalar_subquery()
            query = query.where(tuple_(*_ORDER) < tuple_(created, run, number))
        return [
            await self._or_bare(reader, *row) for row in await self.ledger.database.rows(*compiled(query))
        ]

    async def size(self, reader: Reader, corpus: Corpus, asked: api.ListAnswersToReviewRequest) -> int:
        [(size,)] = await self.ledger.database.rows(
            *compiled(_listed(reader, corpus, asked).with_only_columns(func.count()))
        )
        return int(size)

    async def closed_runs(self, reader: Reader, corpus: Corpus) -> int:
        answered = exists().where(answers.c.run == runs.c.name)
        return await reader.count_closed(self.ledger.database, *_population(corpus), answered)

    async def get(self, reader: Reader, name: str, number: int) -> api.AnswerToReview:
        async with self.ledger.database.connection() as connection:
            number = await number_of(connection, name, number)
            record = await reader.run(self.ledger, connection, name)
            await name_actors(connection, record.feedback)
            query = _ANSWERS.with_only_columns(*_CONCERNS.values()).where(
                answers.c.run == name, answers.c.seq == number
            )
            [concerns] = await rows(connection, *compiled(query))
        run, summary = fold(record.history), Run()
        feedback.add_to(summary, record.answers, record.feedback)
        answer, given = summary.answers[number - 1], citable(run, map(fold, record.cited))
        cited = dict.fromkeys(each.chunk_id for each in answer.citations if each.chunk_id in given)
        return api.AnswerToReview(
            answer=answer,
            concerns=[concern for concern, applies in zip(_CONCERNS, concerns, strict=True) if applies],
            query=run.query,
            earlier_queries=run.recalled.content.questions,
            passages=[result_of(Ranked(chunk=given[id_].chunk)) for id_ in cited],
            feedback=[each for each in summary.feedback if each.answer == number],
        )

    async def sample(self, author: Author, corpus: Corpus, asked: api.SampleAnswersRequest) -> int:
        """Draws from every answer, whoever may read it, so that the sample does not depend on who draws it."""
        query = _ANSWERS.where(
            *_population(corpus), runs.c.created >= asked.since.ToDatetime(UTC), ~_is_in(drawn_answers)
        )

        async def draw(connection: Connection) -> Event:
            drawn = await rows(
                connection, *compiled(query.order_by(func.random()).limit(asked.count or USUAL_SAMPLE))
            )
            return Event(
                answers_sampled=AnswersSampled(runs=[run for run, _ in drawn], answers=[n for _, n in drawn])
            )

        return len((await self.ledger.append(stream_of(corpus.id), author, draw)).answers_sampled.runs)

    async def assess(self, author: Author, reader: Reader, asked: api.ReviewAnswerRequest) -> None:
        if asked.withdraw == (asked.assessment in (common.ASSESSMENT_RIGHT, common.ASSESSMENT_WRONG)):
            raise InvalidArgument(
                "Say that the answer is right or wrong, or else withdraw.", field="assessment"
            )
        record = await reader.read_run(self.ledger, asked.run)
        if any(event.erased for event in record.answers):
            raise Erased("The answer has been erased, so it is withdrawn from review.", run=asked.run)
        if any(event.withheld for event in record.answers):
            raise PermissionDenied("The answer may quote a document that is closed to you.", run=asked.run)
        fact = AnswerReviewed(
            run=asked.run,
            answer=asked.answer,
            assessment=common.ASSESSMENT_UNSPECIFIED if asked.withdraw else asked.assessment,
        )
        await self.remarks.append(author, fold(record.history), Event(answer_reviewed=fact), asked.comment)

    async def _or_bare(self, reader: Reader, name: str, number: int) -> api.AnswerToReview:
        """One broken record must not hide the rest of the queue."""
        try:
            return await self.get(reader, name, number)
        except LedgerBroken as error:
            logger.error("an answer cannot be read from its run", run=name, cause=str(error))
            return api.AnswerToReview(answer=Answer(run=name, number=number))


def _population(corpus: Corpus) -> Iterator[ColumnElement[bool]]:
    yield governed_by(corpus.id)
    yield runs.c.erased.is_(None)


def _listed(
    reader: Reader, corpus: Corpus, asked: api.ListAnswersToReviewRequest
) -> Select[*tuple[Any, ...]]:
    if asked.concern and asked.concern not in _CONCERNS:
        raise InvalidArgument("There is no such concern.", field="concern")
    query = _ANSWERS.where(*_population(corpus), reader.may_open_run())
    query = query.where(_CONCERNS[asked.concern]) if asked.concern else query
    return query.where(
        _is_in(assessments) if asked.reviewed else or_(*_CONCERNS.values()) & ~_is_in(assessments)
    )


def _place(token: str) -> tuple[str, int]:
    with suppress(ValueError):
        run, number = token.split(" ")
        return run, min(abs(int(number)), 2**31 - 1)
    raise InvalidArgument("That is not a page token of this list.")
