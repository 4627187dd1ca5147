"""Records what an app told its user. Answers have their own stream, because no event may follow a run's end."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.errors import Erased, FailedPrecondition, InvalidArgument, ResourceExhausted
from leafscar.governance.access.permissions import Caller
from leafscar.harness.fold import fold
from leafscar.ledger import Author, Ledger, requested
from leafscar.record import answers
from leafscar.search.runs.delivery import Delivery
from leafscar.search.runs.driver import EXTERNAL
from leafscar.v1.common_pb2 import Quote
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import AnswerRecorded
from leafscar.v1.search_pb2 import Answer

MOST_ANSWERS = 20
"""The most answers that one run may have."""


@dataclass(frozen=True)
class Answering:
    ledger: Ledger
    delivery: Delivery

    async def record(
        self, author: Author, caller: Caller, name: str, text: str, citations: Sequence[Quote]
    ) -> Answer:
        if not text.strip():
            raise InvalidArgument("The answer is empty. Give the text that the user was shown.")
        history = await self.ledger.read_history(name)
        run, last = fold(history), history[-1]
        await self.delivery.check(caller, run)  # A verdict reveals what a passage says.
        if run.erased:
            raise Erased("Text of this run has been erased, and an answer could bring it back.", run=name)
        if run.end is None and run.started.policy != EXTERNAL:
            raise FailedPrecondition("The run has not ended, so it has returned nothing to cite.", run=name)
        content = AnswerRecorded.Content(text=text, citations=citations)
        answer = AnswerRecorded(
            run=name,
            run_seq=last.seq,
            run_hash=last.hash,
            citations=answers.check(run, citations),
            content=content,
        )
        return answers.summarise(await self._append(author, run.started.corpus, answer))

    async def _append(self, author: Author, corpus: str, answer: AnswerRecorded) -> Event:
        stream = answers.stream_of(answer.run)
        async with self.ledger.database.transaction(stream) as connection:
            await connection.execute("SELECT check_not_erased(%s, '{}', %s)", (corpus, answer.run))
            if repeated := await self.ledger.repeated(connection, author):
                return repeated
            earlier = await self.ledger.events(connection, stream)
            if same := next(
                (each for each in earlier if each.answer_recorded.content == answer.content), None
            ):
                return same
            if len(earlier) >= MOST_ANSWERS:
                raise ResourceExhausted(
                    f"The run has {MOST_ANSWERS} answers, which is the most. Search again."
                )
            writer = await self.ledger.writer(connection, stream, author)
            event = writer.add(requested(Event(answer_recorded=answer), author))
            await writer.flush(connection)
            return event
