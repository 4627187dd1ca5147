"""Records what an app told its user, and how the user took it. No event may follow a run's end, so each has a stream
of its own."""

from dataclasses import dataclass

from leafscar.errors import Erased, FailedPrecondition, InvalidArgument, ResourceExhausted
from leafscar.governance.access.permissions import Caller
from leafscar.governance.review.remarks import Remarks
from leafscar.harness.fold import fold
from leafscar.harness.state import Run, document_of, governing
from leafscar.ledger import Author, Ledger, requested
from leafscar.ledger.conversations import earlier_runs
from leafscar.ledger.erasing import check_unerased
from leafscar.operations.telemetry import Telemetry
from leafscar.operations.turns import in_thread
from leafscar.record import answers, feedback
from leafscar.search.runs.delivery import Delivery
from leafscar.search.set_up import EXTERNAL
from leafscar.v1 import common_pb2 as common
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import AnswerRecorded, FeedbackRecorded
from leafscar.v1.search_pb2 import Answer, Feedback, RecordAnswerRequest, RecordFeedbackRequest

MOST_ANSWERS = 20
"""The most answers that one run may have."""


@dataclass(frozen=True)
class Answering:
    ledger: Ledger
    delivery: Delivery
    remarks: Remarks
    telemetry: Telemetry

    async def record(self, author: Author, caller: Caller, asked: RecordAnswerRequest) -> Answer:
        if not asked.text.strip():
            raise InvalidArgument("The answer is empty. Give the text that the user was shown.")
        history = await self.ledger.read_history(asked.run)
        run, last = fold(history), history[-1]
        await self._check(caller, run)  # A verdict reveals what a passage says.
        given = answers.citable(run, await self._earlier(run, {each.chunk_id for each in asked.citations}))
        said = AnswerRecorded.Content(
            text=asked.text, citations=asked.citations, model=asked.model, prompt=asked.prompt
        )
        answer = await in_thread(answers.checked, run, given, said)
        answer.run_seq, answer.run_hash = last.seq, last.hash
        return feedback.answer_of(await self._append(author, run, answer))

    async def rate(self, author: Author, caller: Caller, asked: RecordFeedbackRequest) -> Feedback:
        if asked.rating not in (common.RATING_UP, common.RATING_DOWN):
            raise InvalidArgument("Rate the answer up or down.", field="rating")
        await self._check(caller, run := fold(await self.ledger.read_history(asked.run)))
        event = Event(
            feedback_recorded=FeedbackRecorded(run=run.name, answer=asked.answer, rating=asked.rating)
        )
        return feedback.feedback_of(await self.remarks.append(author, run, event, asked.comment))

    async def _check(self, caller: Caller, run: Run) -> None:
        await self.delivery.check(caller, run)
        if run.erased:
            raise Erased(
                "Text of this run has been erased, and what is added could bring it back.", run=run.name
            )
        if run.end is None and run.started.policy != EXTERNAL:
            raise FailedPrecondition(
                "The run has not ended, so it has returned nothing to cite.", run=run.name
            )

    async def _earlier(self, run: Run, cited: set[str]) -> list[Run]:
        """The latest runs before this one that gave the cited chunks which it did not."""
        versions = set(map(str, run.started.conversation.shown))
        lacking = {id_ for id_ in cited - answers.given_by(run).keys() if document_of(id_) in versions}
        found: list[Run] = []
        async with self.ledger.database.connection() as connection:
            for name in reversed((await earlier_runs(connection, [run.name]))[run.name] if lacking else []):
                found.insert(0, fold(await self.ledger.history(connection, name)))
                if not (lacking := lacking - answers.given_by(found[0]).keys()):
                    break
        return found

    async def _append(self, author: Author, run: Run, answer: AnswerRecorded) -> Event:
        stream = answers.stream_of(run.name)
        async with self.ledger.database.transaction(stream) as connection:
            await check_unerased(connection, governing(run.started), run.name)
            if repeated := await self.ledger.repeated(connection, author):
                return repeated
            earlier = await self.ledger.events(connection, stream)
            if same := next(
                (each for each in earlier if _as_said(each.answer_recorded) == _as_said(answer)), None
            ):
                return same
            if len(earlier) >= MOST_ANSWERS:
                raise ResourceExhausted(
                    f"The run has {MOST_ANSWERS} answers, which is the most. Search again."
                )
            event = requested(Event(answer_recorded=answer), author)
            await self.ledger.write(connection, stream, author, event)
        self.telemetry.added_to(run, event)
        return event


def _as_said(answer: AnswerRecorded) -> tuple[object, ...]:
    return answer.content.text, [*answer.content.citations], answer.content.model, answer.content.prompt
