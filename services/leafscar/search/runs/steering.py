"""Commands to a run that has begun: cancelling it, and the turns of a run that its caller drives."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from leafscar.errors import FailedPrecondition
from leafscar.harness.state import Run, Turn
from leafscar.ledger import check_same
from leafscar.ledger.commits import Fenced
from leafscar.search.runs.delivery import raise_unless_completed
from leafscar.search.runs.journal import Journals
from leafscar.search.runs.leases import Leases
from leafscar.search.runs.workers import Workers
from leafscar.search.set_up import EXTERNAL
from leafscar.v1.events_pb2 import Event, Request
from leafscar.v1.run_facts_pb2 import ModelResponded, RunCancelled


@dataclass(frozen=True)
class Steering:
    journals: Journals
    leases: Leases
    workers: Workers

    async def cancel(self, actor: str, name: str, user: str = "") -> Run:
        """Appends the cancellation. The worker that drives the run then finds its next commit refused."""
        while (journal := await self.journals.load(name, actor, user)).run.end is None:
            journal.add(Event(run_cancelled=RunCancelled()))
            with suppress(Fenced):
                await self.journals.commit(journal, caller_waits=True)
                self.workers.interrupt(name)
        for rollout in journal.run.started.rollouts:
            await self.cancel(actor, rollout, user)
        return journal.run

    async def play(self, name: str, request: Request, response: ModelResponded) -> tuple[Run, Turn, bool]:
        """Records the caller's turn, unless its id is already recorded, and waits for the turn to finish.

        Returns the run, that turn, and whether it was a repeat. The caller only supplies the response. A worker does
        the rest, so an open run has the same leases, attempts and recovery as any other.
        """
        repeated = True
        while True:
            journal = await self.journals.load(name)
            run = journal.run
            if run.started.policy != EXTERNAL:
                raise FailedPrecondition(
                    "This run has a policy of its own. Start one with OpenRun.", run=name
                )
            if turn := next((turn for turn in run.turns if turn.request.key == request.key), None):
                check_same(turn.request, request)
                if (turn.calls and not turn.pending) or (run.end and turn.answered):
                    return run, turn, repeated
            if run.end:
                raise_unless_completed(run)
                raise FailedPrecondition(
                    "The run has ended, or has met its limit of turns or time.", run=name
                )
            clock = await self.leases.clock_of(run)
            if not turn and run.turns and run.turns[-1].response is None and clock.seconds_left(run) > 0:
                response.turn = len(run.turns)
                journal.add(Event(model_responded=response, request=request))
                with suppress(Fenced):
                    feed = await self.workers.take(journal, clock)
                    repeated = False
                    while await feed.after(len(feed.events)):
                        pass
            else:
                await asyncio.sleep(0.05)
