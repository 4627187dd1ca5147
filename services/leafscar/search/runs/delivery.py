"""Delivers a run's events and results to a caller, after checking again that the caller may read them."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import cast

from leafscar.audit.descriptions import describe
from leafscar.errors import LeafscarError, RunCancelled, RunFailed
from leafscar.governance.access.permissions import Caller, Permissions
from leafscar.harness.fold import apply, fold
from leafscar.harness.state import Run
from leafscar.ledger import Ledger
from leafscar.search.runs.polling import Poller
from leafscar.search.runs.workers import Workers
from leafscar.v1 import search_pb2
from leafscar.v1.common_pb2 import RUN_STATE_COMPLETED
from leafscar.v1.events_pb2 import Event

_FRESH_SECONDS = 0.002  # No longer than the reply itself may take to leave.


@dataclass(frozen=True)
class Delivery:
    ledger: Ledger
    permissions: Permissions
    workers: Workers
    poller: Poller

    async def get(self, caller: Caller, name: str) -> search_pb2.Run:
        return await self.summarise(caller, fold(await self.ledger.read_history(name)))

    async def summarise(self, caller: Caller, run: Run) -> search_pb2.Run:
        await self._check_rollouts(caller, run)
        return await describe(
            self.ledger, run, caller.clearance, self.permissions.access_to(caller, run, _returned(run))
        )

    async def check(self, caller: Caller, run: Run) -> None:
        await self.permissions.check_run(caller, run, _returned(run))
        await self._check_rollouts(caller, run)

    async def outcome(self, caller: Caller, name: str) -> search_pb2.Run:
        """The finished run. It is checked and described during its last commit, and again if that is slow or fails."""
        if (feed := self.workers.feed_of(name)) and (ending := await feed.ending()):
            with suppress(LeafscarError):
                summary, checked = await self.summarise(caller, ending), time.monotonic()
                await feed.until_over()
                is_fresh = time.monotonic() - checked < _FRESH_SECONDS
                if is_fresh and feed.run is ending and summary.state == RUN_STATE_COMPLETED:
                    return summary
        *_, last = [update async for update in self.follow(caller, name, results_only=True)]
        return cast(search_pb2.Run, last)

    async def follow(
        self, caller: Caller, name: str, after_seq: int = 0, *, results_only: bool = False
    ) -> AsyncIterator[Event | search_pb2.Run]:
        """The events after a cursor, as they commit, and then the finished run."""
        feed = self.workers.feed_of(name)
        if feed and feed.run and not feed.run.started.fork.run:
            events = list(feed.events)
        else:
            events = await self.ledger.read_history(name)
        run, events = fold(events), [event for event in events if event.stream == name]
        while True:
            seq = events[-1].seq
            wanted = [
                event for event in events if (event.seq == 1 if results_only else event.seq > after_seq)
            ]
            # Until it is shown something, a first run holds nothing that did not come from the caller's query.
            if wanted and (run.seen or run.end or run.started.conversation.first):
                await self.check(caller, run)
            for event in wanted:
                yield event
            if run.end:
                break
            if feed is None or (feed.closed and len(feed.events) <= seq):
                feed = self.workers.feed_of(name)
            if feed and results_only:
                await feed.until_over()
            events = (await feed.after(seq) if feed else []) or await self.poller.after(name, seq)
            run = feed.run if feed and feed.run and feed.run.end is events[-1] else reduce(apply, events, run)
        yield await (describe(self.ledger, run, caller.clearance) if wanted else self.summarise(caller, run))
        raise_unless_completed(run)

    async def _check_rollouts(self, caller: Caller, run: Run) -> None:
        """A fused answer has its rollouts' justifications, which may quote anything that the rollouts were shown."""
        for rollout in run.started.rollouts if run.end else ():
            await self.permissions.check_run(caller, fold(await self.ledger.read_history(rollout)))


def _returned(run: Run) -> list[str]:
    return [chunk.id for chunk in run.results]


def raise_unless_completed(run: Run) -> None:
    if run.end and run.end.HasField("run_failed"):
        cause = run.end.run_failed.content.message or "Text that it showed has been erased."
        raise RunFailed(f"{run.name} failed. {cause}", run=run.name)
    if run.end and run.end.HasField("run_cancelled"):
        raise RunCancelled(f"{run.name} was cancelled.", run=run.name)
