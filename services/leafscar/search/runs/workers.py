"""This replica's share of the runs: a task for each lease, heartbeats, takeovers and the handover."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog

from leafscar.errors import Erased, LedgerBroken, Unavailable
from leafscar.ledger.postgres.database import DatabaseUnavailable, Statement
from leafscar.operations.telemetry import RunSpan
from leafscar.record.format import NotYet, short_id
from leafscar.search.runs.driver import Driver, fail
from leafscar.search.runs.journal import Fenced, Journal, Journals
from leafscar.search.runs.leases import Claimed, Leases
from leafscar.v1.common_pb2 import FAILURE_TOO_MANY_TAKEOVERS
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import RunResumed

_LEFT_TO_OTHERS_SECONDS = 5

log = structlog.get_logger()


@dataclass
class _Held:
    run: str
    task: asyncio.Task[None]
    journal: Journal | None

    @property
    def leased(self) -> bool:
        """Not until the first commit, where the lease goes with that."""
        return not (self.journal and self.journal.opening)

    @property
    def waits(self) -> bool:
        return bool(self.journal and (self.journal.held_up or self.journal.run.started.rollouts))


class Workers:
    def __init__(self, driver: Driver, journals: Journals, leases: Leases) -> None:
        self._driver, self._journals, self._leases, self._limits = driver, journals, leases, leases.limits
        self._held: dict[str, _Held] = {}  # By lease token.
        self._left_to_others: dict[str, float] = {}  # By run, until when.
        self._on_trial: asyncio.Task[None] | None = None
        self._stopping = False
        self.wake = asyncio.Event()
        """Set when there may be something to claim."""

    @property
    def busy(self) -> int:
        """A run that only waits takes no place. Else its rollouts could be left with none, and so could
        other corpora, while an erasure holds up its own."""
        return sum(not held.waits for held in self._held.values())

    def journal_of(self, run: str) -> Journal | None:
        return next((held.journal for held in self._held.values() if held.run == run and held.leased), None)

    def interrupt(self, run: str) -> None:
        for held in self._held.values():
            if held.run == run and held.leased:
                held.task.cancel()

    def admit(self, run: str, actor: str, token: str | None) -> Statement:
        return self._leases.admit(run, actor, token)

    async def start(self, journal: Journal, span: RunSpan, also: Sequence[Statement]) -> None:
        """Returns once a new run is on record. It is driven here if there is room, and else is queued."""
        run = journal.run
        token = short_id() if run.started.rollouts or self._has_room_for(run.started.corpus) else None
        journal.open_with(*also, self.admit(run.name, run.start.actor, token))
        if token:
            await self._open(token, journal, span)
        else:
            try:
                await journal.commit()
            finally:
                span.end(None)
        if run.started.rollouts:
            self.wake.set()

    async def take(self, journal: Journal) -> None:
        """Returns once what a caller has added to its own run is on record. The run is driven here."""
        token = short_id()
        journal.open_with(self._leases.take(journal.run.name, token))
        await self._open(token, journal, journal.resumed_span())

    async def heartbeat(self) -> None:
        """Renews our leases, and stops work on any run that was cancelled or taken over."""
        if leased := {token: held for token, held in self._held.items() if held.leased}:
            ours = await self._leases.renew(leased)
            for token, lost in leased.items():
                if token not in ours and not (lost.journal and lost.journal.run.end):
                    lost.task.cancel()

    async def claim(self) -> None:
        """Takes up queued and orphaned runs, as far as there is room."""
        if (room := self._limits.max_runs - self.busy) <= 0 or self._stopping:
            return
        now = time.monotonic()
        self._left_to_others = {run: until for run, until in self._left_to_others.items() if until > now}
        here = [held.run for held in self._held.values()]
        for claimed in await self._leases.claim(room, but=[*here, *self._left_to_others]):
            self._spawn(claimed.token, claimed.run, self._resume(claimed))

    async def hand_over(self) -> None:
        """Stops all work, and frees the leases so that another replica goes on at once."""
        self._stopping = True
        held = dict(self._held)
        for one in held.values():
            one.task.cancel()
        await asyncio.gather(*(one.task for one in held.values()), return_exceptions=True)
        await self._leases.release(held)

    def _has_room_for(self, corpus: str) -> bool:
        """Runs that wait for an erasure will all go on at once, so they count against their own corpus."""
        journals = (held.journal for held in self._held.values() if held.journal)
        held_up = sum(journal.held_up and journal.run.started.corpus == corpus for journal in journals)
        return self.busy + held_up < self._limits.max_runs

    async def _open(self, token: str, journal: Journal, span: RunSpan) -> None:
        """The first commit is the driver's, like any other, so the run outlives a caller who hangs up now."""
        if self._stopping:
            raise Unavailable("This replica is shutting down. Try again.")
        self._spawn(token, journal.run.name, self._work(token, journal, span), journal)
        await journal.opened()

    def _spawn(
        self, token: str, run: str, work: Coroutine[Any, Any, None], journal: Journal | None = None
    ) -> None:
        held = self._held[token] = _Held(run, asyncio.create_task(work, name=run), journal)
        held.task.add_done_callback(partial(self._forget, token))

    def _forget(self, token: str, task: asyncio.Task[None]) -> None:
        if self.busy >= self._limits.max_runs:
            self.wake.set()
        held = self._held.pop(token)
        error = None if task.cancelled() else task.exception()
        if error and held.leased:
            log.error("dropped a run, whose lease will now run out", run=held.run, exc_info=error)
        if held.journal:
            held.journal.close(error)

    async def _resume(self, claimed: Claimed) -> None:
        name, token, takeover = claimed
        try:
            journal = self._held[token].journal = await self._journals.load(name)
        except NotYet:
            return await self._leave_to_others(token, name)
        except LedgerBroken:
            await self._leases.release([token], for_seconds=60)
            raise
        if journal.run.end:
            return await self._leases.end(name)
        if takeover and journal.run.stalls:
            await self._quarantine(journal)
        journal.add(Event(run_resumed=RunResumed(takeover=takeover)))
        if journal.run.stalls > self._limits.max_takeovers:
            message = f"{journal.run.stalls} workers in a row were lost with this run."
            fail(journal, FAILURE_TOO_MANY_TAKEOVERS, message)
        await self._work(token, journal, journal.resumed_span())

    async def _quarantine(self, journal: Journal) -> None:
        """A run that kills its worker takes that worker's other runs with it. So that the innocent do not
        share its count, each suspect waits here until the one before has got somewhere."""

        async def until_progress() -> None:
            while journal.run.stalls and await journal.after(len(journal.events)):
                pass

        while self._on_trial and not self._on_trial.done():
            await asyncio.wait([self._on_trial])
        self._on_trial = asyncio.create_task(until_progress())

    async def _work(self, token: str, journal: Journal, span: RunSpan) -> None:
        with span.active(), structlog.contextvars.bound_contextvars(run=journal.run.name):
            try:
                await self._driver.drive(journal)
                if journal.run.end is None:  # It waits for its caller, until its time is up.
                    await self._leases.release([token], for_seconds=journal.seconds_left)
            except NotYet:
                await self._leave_to_others(token, journal.run.name)
            except (Fenced, Erased, DatabaseUnavailable) as error:
                if journal.opening:
                    raise  # To whoever asked for the run.
                log.info("let a run go", cause=type(error).__name__)
                await self._leases.release([token])
            finally:
                span.end(None if journal.has_staged else journal.run.end)

    async def _leave_to_others(self, token: str, run: str) -> None:
        log.info("left a run to a replica that can read it", run=run)
        self._left_to_others[run] = time.monotonic() + _LEFT_TO_OTHERS_SECONDS
        await self._leases.release([token])
