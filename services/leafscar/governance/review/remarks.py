"""Appends what people say of a run's answers: its user's ratings, and reviewers' assessments."""

from dataclasses import dataclass

from leafscar.errors import NotFound, ResourceExhausted
from leafscar.harness.state import Run, governing
from leafscar.ledger import Author, Ledger, requested
from leafscar.ledger.erasing import check_unerased
from leafscar.ledger.postgres import Connection, value
from leafscar.operations.telemetry import Telemetry
from leafscar.record import feedback
from leafscar.record.format import fact_of
from leafscar.v1.events_pb2 import Event

MOST_REMARKS = 100
"""The most ratings, and the most assessments, of one run's answers."""


@dataclass(frozen=True)
class Remarks:
    ledger: Ledger
    telemetry: Telemetry

    async def append(self, author: Author, run: Run, event: Event, comment: str) -> Event:
        """An answer number of 0 stands for the run's latest."""
        stream, fact = feedback.stream_of(run.name), fact_of(event)
        if comment.strip():
            fact.content.comment = comment
        async with self.ledger.database.transaction(stream) as connection:
            await check_unerased(connection, governing(run.started), run.name)
            if repeated := await self.ledger.repeated(connection, author):
                return repeated
            is_rating = event.HasField("feedback_recorded")
            fact.answer = await number_of(connection, run.name, fact.answer, may_lack=is_rating)
            earlier = await self.ledger.events(connection, stream)
            if sum(each.HasField("feedback_recorded") == is_rating for each in earlier) >= MOST_REMARKS:
                kind = "ratings" if is_rating else "assessments"
                raise ResourceExhausted(f"The run has {MOST_REMARKS} {kind}, which is the most.")
            await self.ledger.write(connection, stream, author, requested(event, author))
        self.telemetry.added_to(run, event)
        return event


async def number_of(connection: Connection, run: str, asked: int, *, may_lack: bool = False) -> int:
    """The number of that answer or, for 0, of the latest. With `may_lack`, a run with no answer gives 0."""
    latest = int(await value(connection, "SELECT coalesce(max(seq), 0) FROM answers WHERE run = %s", (run,)))
    if asked > latest or not (latest or may_lack):
        has = f"Its latest is number {latest}." if latest else "None is on record."
        raise NotFound(f"{run} has no answer{f' {asked}' if asked else ''}. {has}", field="answer")
    return asked or latest
