"""A labelled set from real use: questions, with the passages that answers cited or reviewers judged relevant."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from sqlalchemy import exists, select, tuple_

from leafscar.corpus.catalog import Corpus
from leafscar.governance import selection
from leafscar.governance.access.reading import Reader
from leafscar.governance.review import judgments
from leafscar.harness.fold import fold
from leafscar.harness.state import version_of
from leafscar.ledger import Ledger, Sealer
from leafscar.ledger.postgres import Connection, compiled, int_array, rows
from leafscar.ledger.projections.tables import answers, judged, runs
from leafscar.record.backtests import cited_in
from leafscar.record.format import chunks_of
from leafscar.v1.backtest_pb2 import Evidence, ExportQuestionsResponse
from leafscar.v1.common_pb2 import RunSelector

_PAGE = 200
_CURRENT = "SELECT version FROM versions WHERE version = ANY (%s::int[]) AND corpus = %s AND valid_to IS NULL"
_JUDGED = "SELECT chunk, judged.seq, corpus FROM judged JOIN runs ON name = run WHERE run = %s"


@dataclass(frozen=True)
class Questions:
    ledger: Ledger
    sealer: Sealer

    async def export(
        self, reader: Reader, corpus: Corpus, selector: RunSelector
    ) -> AsyncIterator[ExportQuestionsResponse]:
        await self.sealer.catch_up(corpus.id)
        has_labels = exists().where(answers.c.run == runs.c.name) | exists().where(
            judged.c.run == runs.c.name
        )
        query = rest = (
            select(runs.c.created, runs.c.name)
            .where(*selection.run_conditions(self.ledger, corpus, selector, reader), has_labels)
            .order_by(runs.c.created, runs.c.name)
            .limit(_PAGE)
        )
        while page := await self.ledger.database.rows(*compiled(rest)):
            for _, name in page:
                async with self.ledger.database.connection() as connection:
                    question = await self._question(connection, reader, corpus, name)
                question.run = name
                yield question
            rest = query.where(tuple_(runs.c.created, runs.c.name) > tuple_(*page[-1]))

    async def _question(
        self, connection: Connection, reader: Reader, corpus: Corpus, name: str
    ) -> ExportQuestionsResponse:
        record = await reader.run(self.ledger, connection, name)
        run = fold(record.history)
        if any(event.erased or event.withheld for event in (*record.history, *record.answers)):
            return ExportQuestionsResponse(left_out="its text is erased or withheld")
        if run.started.conversation.first or run.started.content.filters:
            return ExportQuestionsResponse(left_out="it leans on a conversation or a filter")
        relevant = dict.fromkeys(cited_in(record.answers, record.feedback), True)
        for chunk, seq, its_corpus in await rows(connection, _JUDGED, (name,)):
            judgment = await self.ledger.event(connection, judgments.stream_of(its_corpus), seq)
            relevant[chunk] = judgment.judgment_recorded.relevant
        chunks = {
            chunk.id: chunk
            for event in record.history
            for chunk in chunks_of(event)
            if relevant.get(chunk.id)
        }
        if not chunks:
            return ExportQuestionsResponse(left_out="no citation or judgment stands")
        versions = set(map(version_of, chunks))
        if len(await rows(connection, _CURRENT, (int_array(versions), corpus.id))) < len(versions):
            return ExportQuestionsResponse(left_out="its evidence has changed, or is in another corpus")
        passages = (chunk.passage for chunk in chunks.values())
        evidence = [Evidence(document=each.document, start=each.start, end=each.end) for each in passages]
        return ExportQuestionsResponse(question=run.query, evidence=evidence)
