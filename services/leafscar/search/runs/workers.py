"""This replica's share of the runs: a task for each lease, heartbeats, takeovers and the handover."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

import structlog

from leafscar.errors import Erased, LedgerBroken, Unavailable
from leafscar.governance.access.permissions import Access
from leafscar.harness.state import Run
from leafscar.ledger.commits import Fenced
from leafscar.ledger.postgres import DatabaseUnavailable
from leafscar.operations.telemetry import RunSpan, Telemetry
from leafscar.operations.turns import Party, party
from leafscar.record.format import NotYet, short_id
from leafscar.search.runs.driver import Driver
from leafscar.search.runs.feed import Feed
from leafscar.search.runs.journal import Admission, Journal, Journals
from leafscar.search.runs.leases import Clock, Leases
from leafscar.search.runs.limits import Limits
from leafscar.v1.common_pb2 import FAILURE_INTERNAL, FAILURE_TOO_MANY_TAKEOVERS
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import RunResumed

_LEFT_TO_OTHERS_SECONDS = 5

logger = structlog.get_logger()


_LET_GO = Fenced, Erased, DatabaseUnavailable


@dataclass
class _Worker:
    """One task, which drives one run under one lease."""

    run: str
    token: str
    journal: Journal | None = None
    admission: Admission | None = None
    """Set until the first commit has taken the lease. A run claimed from the queue already has its lease."""
    feed: Feed = field(default_factory=Feed)
    task: asyncio.Task[None] = field(init=False)


class Workers:
    def __init__(
        self,
        driver: Callable[..., Driver],
        journals: Journals,
        leases: Leases,
        limits: Limits,
        telemetry: Telemetry,
    ) -> None:
        """`driver` makes a `Driver` from a journal, a clock and a function that commits."""
        self._driver, self._journals, self._leases = driver, journals, leases
        self._limits, self._telemetry = limits, telemetry
        self._workers: dict[str, _Worker] = {}  # By lease token.
        self._left_to_others: dict[str, float] = {}  # By run, until when.
        self._quarantined: asyncio.Task[None] | None = None
        self._stopping = False
        self.wake = asyncio.Event()
        """Set when there may be something to claim."""

    @property
    def busy(self) -> int:
        """How many slots are in use. A run that waits for its rollouts or for an erasure uses none, because it could
        otherwise starve those rollouts, or other corpora."""
        waiting = (self._journals.is_held_up(each) or each.run.started.rollouts for each in self._loaded())
        return len(self._workers) - sum(map(bool, waiting))

    def feed_of(self, run: str) -> Feed | None:
        return next((worker.feed for worker in self._leased() if worker.run == run and worker.journal), None)

    def interrupt(self, run: str) -> None:
        for worker in self._leased():
            if worker.run == run:
                worker.task.cancel()

    async def start(self, journal: Journal, span: RunSpan, rollouts: Sequence[Journal]) -> None:
        """Returns once a new run is on record. It is driven here if there is room, and else is queued.

        Its rollouts go into the queue with the same commit, for any replica to take.
        """
        token = short_id() if rollouts or self._has_room_for(journal.run) else None
        admission = Admission(
            self._leases.request(token), [(each, self._leases.request(None)) for each in rollouts]
        )
        if token:
            await self._admit(_Worker(journal.run.name, token, journal, admission), Clock(), span)
        else:
            try:
                await self._journals.commit(journal, admission=admission)
            finally:
                span.end(None)
        if rollouts:
            self.wake.set()

    async def take(self, journal: Journal, clock: Clock) -> Feed:
        """Returns once what a caller has added to its own run is on record. The run is driven here."""
        token = short_id()
        worker = _Worker(journal.run.name, token, journal, Admission(self._leases.request(token)))
        await self._admit(worker, clock, self._resumed_span(journal))
        return worker.feed

    async def heartbeat(self) -> None:
        """Renews our leases, and stops work on any run that was cancelled or taken over."""
        if leased := self._leased():
            ours = await self._leases.renew([worker.token for worker in leased])
            for worker in leased:
                if worker.token not in ours and not (worker.journal and worker.journal.run.end):
                    worker.task.cancel()

    async def claim(self) -> None:
        """Claims queued and orphaned runs, up to the number of free slots."""
        if (room := self._limits.max_runs - self.busy) <= 0 or self._stopping:
            return
        now = time.monotonic()
        self._left_to_others = {run: until for run, until in self._left_to_others.items() if until > now}
        here = [worker.run for worker in self._workers.values()]
        for run, token, takeover in await self._leases.claim(room, but=[*here, *self._left_to_others]):
            self._spawn(worker := _Worker(run, token), self._resume(worker, takeover=takeover))

    async def hand_over(self) -> None:
        """Stops all work, and releases the leases so that another replica can resume the runs at once."""
        self._stopping = True
        workers = dict(self._workers)
        for worker in workers.values():
            worker.task.cancel()
        await asyncio.gather(*(worker.task for worker in workers.values()), return_exceptions=True)
        await self._leases.release(workers)

    def _leased(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if not worker.admission]

    def _loaded(self) -> list[Journal]:
        return [worker.journal for worker in self._workers.values() if worker.journal]

    def _has_room_for(self, run: Run) -> bool:
        """Runs that wait for an erasure will all resume at once, so they count against their own corpus."""
        held_up = sum(
            self._journals.is_held_up(each) and each.run.started.corpus == run.started.corpus
            for each in self._loaded()
        )
        free = self._limits.max_runs - self.busy - held_up
        return free > self._limits.kept_runs or (
            free > 0 and all(_party_of(each.run) != _party_of(run) for each in self._loaded())
        )

    async def _admit(self, worker: _Worker, clock: Clock, span: RunSpan) -> None:
        """The worker makes the first commit, like every other, so the run survives if the caller disconnects now."""
        assert worker.journal
        if not self._stopping:
            self._spawn(worker, self._work(worker, worker.journal, clock, span))
            await worker.feed.after(len(worker.journal.loaded))
            if not worker.admission:
                return
            if not worker.task.cancelled():
                worker.task.result()  # Raises the commit's error.
        raise Unavailable("This replica is shutting down. Try again.")

    def _spawn(self, worker: _Worker, work: Coroutine[Any, Any, None]) -> None:
        worker.task = asyncio.create_task(work, name=worker.run)
        worker.task.add_done_callback(lambda _: self._forget(worker))
        self._workers[worker.token] = worker

    def _forget(self, worker: _Worker) -> None:
        if self.busy >= self._limits.max_runs - self._limits.kept_runs:
            self.wake.set()
        del self._workers[worker.token]
        if (error := None if worker.task.cancelled() else worker.task.exception()) and not worker.admission:
            logger.error("dropped a run, whose lease will now run out", run=worker.run, exc_info=error)
        worker.feed.close()

    async def _resume(self, worker: _Worker, *, takeover: bool) -> None:
        try:
            journal = await self._journals.load(worker.run)
        except NotYet:
            return await self._leave_to_others(worker)
        except LedgerBroken:
            await self._leases.release([worker.token], for_seconds=60)
            raise
        if journal.run.end:
            return await self._leases.end(worker.run)
        clock, worker.journal = await self._leases.clock_of(journal.run), journal
        if takeover and journal.run.stalls:
            await self._quarantine(journal, worker.feed)
        journal.add(Event(run_resumed=RunResumed(takeover=takeover)))
        if journal.run.stalls > self._limits.max_takeovers:
            journal.fail(
                FAILURE_TOO_MANY_TAKEOVERS, f"{journal.run.stalls} workers in a row were lost with this run."
            )
        await self._work(worker, journal, clock, self._resumed_span(journal))

    async def _quarantine(self, journal: Journal, feed: Feed) -> None:
        """A run that crashes its process takes the other runs with it. So that those are not charged with its
        takeovers, each suspect run waits here until the previous one has made progress."""

        async def until_progress() -> None:
            while journal.run.stalls and await feed.after(len(feed.events)):
                pass

        while self._quarantined and not self._quarantined.done():
            await asyncio.wait([self._quarantined])
        self._quarantined = asyncio.create_task(until_progress())

    async def _work(self, worker: _Worker, journal: Journal, clock: Clock, span: RunSpan) -> None:
        worker.feed.events += journal.loaded
        party.set(_party_of(journal.run))
        with span.active(), structlog.contextvars.bound_contextvars(run=worker.run):
            try:
                await self._drive(worker, journal, clock)
                if journal.run.end is None:  # It waits for its caller, until its time is up.
                    await self._leases.release([worker.token], for_seconds=clock.seconds_left(journal.run))
            except NotYet:
                await self._leave_to_others(worker)
            except _LET_GO as error:
                if worker.admission:
                    raise  # To whoever asked for the run.
                logger.info("let a run go", cause=type(error).__name__)
                await self._leases.release([worker.token])
            finally:
                span.end(None if journal.writer.staged else journal.run.end)

    async def _drive(self, worker: _Worker, journal: Journal, clock: Clock) -> None:
        async def commit(access: Access | None) -> None:
            worker.feed.expect(journal.run)
            if events := await self._journals.commit(journal, access, worker.admission):
                worker.admission = None
                worker.feed.publish(events, journal.run)

        try:
            await self._driver(journal, clock, commit).drive()
        except (*_LET_GO, NotYet):
            raise
        except Exception as error:  # A fault of ours must still leave the run in a recorded state.
            if worker.admission or journal.run.end:
                raise
            logger.exception("a run failed on an internal error")
            journal.fail(FAILURE_INTERNAL, f"An internal error ({type(error).__name__}) stopped the run.")
            await commit(None)

    async def _leave_to_others(self, worker: _Worker) -> None:
        logger.info("left a run to a replica that can read it", run=worker.run)
        self._left_to_others[worker.run] = time.monotonic() + _LEFT_TO_OTHERS_SECONDS
        await self._leases.release([worker.token])

    def _resumed_span(self, journal: Journal) -> RunSpan:
        run = journal.run
        return self._telemetry.start_run(run.name, run.started, resumes=run.start)


def _party_of(run: Run) -> Party:
    return Party(run.start.actor, run.start.user)
