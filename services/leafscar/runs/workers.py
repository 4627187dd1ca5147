"""This replica's share of the runs: leases, heartbeats, takeovers and the handover."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog

from leafscar.errors import Erased, LedgerBroken, Unavailable
from leafscar.harness.prompts import Renderer
from leafscar.ledger.database import DatabaseUnavailable, Statement
from leafscar.record.format import NotYet, short_id
from leafscar.runs.driver import Driver, Prepared, fail
from leafscar.runs.journal import Fenced, Journal
from leafscar.telemetry import RunSpan
from leafscar.v1.common_pb2 import FAILURE_INTERNAL, FAILURE_TOO_MANY_TAKEOVERS
from leafscar.v1.events_pb2 import Event
from leafscar.v1.run_facts_pb2 import RunResumed

_CLAIM = """
    UPDATE leases SET token = %(token)s || run, expires = now() + make_interval(secs => %(seconds)s)
    FROM (SELECT run AS taken, token AS before FROM leases WHERE expires <= now() AND run <> ALL (%(here)s)
          ORDER BY expires LIMIT %(room)s FOR UPDATE SKIP LOCKED) due
    WHERE run = taken RETURNING run, token, before IS NOT NULL"""
_RENEW = """
    WITH renewed AS (
        UPDATE leases SET expires = now() + make_interval(secs => %(seconds)s)
        WHERE run IN (SELECT run FROM leases WHERE token = ANY (%(tokens)s) FOR UPDATE SKIP LOCKED))
    SELECT token FROM leases WHERE token = ANY (%(tokens)s)"""
_RELEASE = (
    "UPDATE leases SET token = NULL, expires = now() + make_interval(secs => %s) WHERE token = ANY (%s)"
)
_LEFT_TO_OTHERS_SECONDS = 5

log = structlog.get_logger()


@dataclass
class _Held:
    run: str
    task: asyncio.Task[None]
    journal: Journal | None = None


class Workers:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._limits, self._database = driver, driver.limits, driver.ledger.database
        self._held: dict[str, _Held] = {}  # By lease token.
        self._starting: set[Journal] = set()
        self._left_to_others: dict[str, float] = {}  # By run, until when.
        self._on_trial: asyncio.Task[None] | None = None
        self._stopping = False
        self.wake = asyncio.Event()
        """Set when there may be something to claim."""

    @property
    def busy(self) -> int:
        """A run that only waits takes no place. Else its rollouts could be left with none, and so could
        other corpora, while an erasure holds up its own."""
        journals = [*self._starting, *(held.journal for held in self._held.values())]
        return sum(not (each and (each.held_up or each.run.started.rollouts)) for each in journals)

    def journal_of(self, run: str) -> Journal | None:
        return next((held.journal for held in self._held.values() if held.run == run), None)

    def interrupt(self, run: str) -> None:
        for held in self._held.values():
            if held.run == run:
                held.task.cancel()

    def admit(self, run: str, actor: str, token: str | None) -> Statement:
        """Leases a new run or, with no token, queues it."""
        limits = self._limits
        seconds = limits.lease_seconds if token else 0
        row = run, actor, token, seconds, limits.max_runs_per_caller, limits.max_queued
        return "SELECT admit_run(%s, %s, %s, %s, %s, %s)", row

    async def start(
        self, journal: Journal, renderer: Renderer, span: RunSpan, also: Sequence[Statement]
    ) -> None:
        """Commits a new run. It is driven here if there is room, and else waits in the queue."""
        run = journal.run
        token = short_id() if self.busy < self._limits.max_runs or run.started.rollouts else None
        await self._begin(
            token, journal, renderer, span, [*also, self.admit(run.name, run.start.actor, token)]
        )
        if run.started.rollouts:
            self.wake.set()

    async def take(self, journal: Journal) -> None:
        """Commits what a caller has added to its own run, and drives that run here."""
        token, run = short_id(), journal.run
        lease = "UPDATE leases SET token = %s, expires = now() + make_interval(secs => %s) WHERE run = %s"
        statement = lease, (token, self._limits.lease_seconds, run.name)
        await self._begin(token, journal, Renderer(run.started), self._resumed_span(journal), [statement])

    async def heartbeat(self) -> None:
        """Renews our leases, and stops work on any run that was cancelled or taken over."""
        if held := dict(self._held):
            parameters = {"tokens": list(held), "seconds": self._limits.lease_seconds}
            ours = {token for (token,) in await self._database.rows(_RENEW, parameters)}
            for token, lost in held.items():
                if token not in ours and not (lost.journal and lost.journal.run.end):
                    lost.task.cancel()

    async def claim(self) -> None:
        """Takes up queued and orphaned runs, as far as there is room."""
        if (room := self._limits.max_runs - self.busy) <= 0 or self._stopping:
            return
        now = time.monotonic()
        self._left_to_others = {run: until for run, until in self._left_to_others.items() if until > now}
        here = [*self._left_to_others, *(held.run for held in self._held.values())]
        parameters = {"token": short_id(), "seconds": self._limits.lease_seconds, "here": here, "room": room}
        for run, token, takeover in await self._database.rows(_CLAIM, parameters):
            self._spawn(token, run, self._resume(token, run, takeover))

    async def hand_over(self) -> None:
        """Stops all work, and frees the leases so that another replica goes on at once."""
        self._stopping = True
        held = dict(self._held)
        for one in held.values():
            one.task.cancel()
        await asyncio.gather(*(one.task for one in held.values()), return_exceptions=True)
        await self._release(list(held))

    async def _begin(
        self,
        token: str | None,
        journal: Journal,
        renderer: Renderer,
        span: RunSpan,
        also: Sequence[Statement],
    ) -> None:
        if self._stopping:
            raise Unavailable("This replica is shutting down. Try again.")
        acts_now = token and not journal.run.started.rollouts
        prepared = self._driver.prepare(journal, renderer) if acts_now else None  # It saves a commit.

        async def commit_and_spawn() -> None:
            try:
                with span.active():
                    await journal.commit(*also, patience=3)
            except BaseException:
                span.end(None)
                raise
            finally:
                self._starting.discard(journal)
            if token:
                work = self._work(token, journal, renderer, span, prepared)
                self._spawn(token, journal.run.name, work).journal = journal
            else:
                span.end(None)

        if token:
            self._starting.add(journal)
        await asyncio.shield(commit_and_spawn())  # The run outlives a caller who hangs up now.

    def _spawn(self, token: str, run: str, work: Coroutine[Any, Any, None]) -> _Held:
        held = self._held[token] = _Held(run, asyncio.create_task(work, name=run))
        held.task.add_done_callback(self._forget(token))
        return held

    def _forget(self, token: str) -> Callable[[asyncio.Task[None]], None]:
        def done(task: asyncio.Task[None]) -> None:
            was_full = self.busy >= self._limits.max_runs
            held = self._held.pop(token)
            if held.journal:
                held.journal.close()
            if was_full:
                self.wake.set()
            if not task.cancelled() and (error := task.exception()):
                log.error("dropped a run, whose lease will now run out", run=held.run, exc_info=error)

        return done

    async def _resume(self, token: str, name: str, takeover: bool) -> None:
        try:
            journal = await Journal.load(self._driver.ledger, self._driver.telemetry, name)
        except NotYet:
            return await self._leave_to_others(token, name)
        except LedgerBroken:
            await self._release([token], for_seconds=60)
            raise
        self._held[token].journal = journal
        if journal.run.end:
            return await self._database.execute("DELETE FROM leases WHERE run = %s", (name,))
        if takeover and journal.run.stalls:
            await self._quarantine(journal)
        journal.add(Event(run_resumed=RunResumed(takeover=takeover)))
        if journal.run.stalls > self._limits.max_takeovers:
            message = f"{journal.run.stalls} workers in a row were lost with this run."
            fail(journal, FAILURE_TOO_MANY_TAKEOVERS, message)
        await self._work(token, journal, Renderer(journal.run.started), self._resumed_span(journal))

    async def _quarantine(self, journal: Journal) -> None:
        """A run that kills its worker takes that worker's other runs with it. So that the innocent do not
        share its count, each suspect waits here until the one before has got somewhere."""

        async def until_progress() -> None:
            while journal.run.stalls and await journal.after(len(journal.events)):
                pass

        while self._on_trial and not self._on_trial.done():
            await asyncio.wait([self._on_trial])
        self._on_trial = asyncio.create_task(until_progress())

    async def _work(
        self,
        token: str,
        journal: Journal,
        renderer: Renderer,
        span: RunSpan,
        prepared: Prepared | None = None,
    ) -> None:
        with span.active(), structlog.contextvars.bound_contextvars(run=journal.run.name):
            try:
                await self._drive(journal, renderer, prepared)
                if journal.run.end is None:  # It waits for its caller, until its time is up.
                    await self._release([token], for_seconds=journal.seconds_left)
            except NotYet:
                await self._leave_to_others(token, journal.run.name)
            except (Fenced, Erased, DatabaseUnavailable) as error:
                log.info("let a run go", cause=type(error).__name__)
                await self._release([token])
            finally:
                last = journal.events[-1]
                span.end(last if last is journal.run.end else None)

    async def _drive(self, journal: Journal, renderer: Renderer, prepared: Prepared | None) -> None:
        try:
            if journal.run.stalls or journal.run.started.rollouts:
                await journal.commit()  # A takeover must be counted before it can crash.
            await self._driver.drive(journal, renderer, prepared)
        except (Fenced, Erased, DatabaseUnavailable, NotYet):
            raise
        except Exception as error:  # A fault of ours must still leave the run in a recorded state.
            log.exception("a run failed on an internal error")
            if journal.run.end:
                raise
            fail(journal, FAILURE_INTERNAL, f"An internal error ({type(error).__name__}) stopped the run.")
            await journal.commit()

    async def _leave_to_others(self, token: str, run: str) -> None:
        log.info("left a run to a replica that can read it", run=run)
        self._left_to_others[run] = time.monotonic() + _LEFT_TO_OTHERS_SECONDS
        await self._release([token])

    async def _release(self, tokens: Sequence[str], for_seconds: float = 0) -> None:
        with suppress(DatabaseUnavailable):  # Then the leases run out by themselves.
            await self._database.execute(_RELEASE, (for_seconds, tokens))

    def _resumed_span(self, journal: Journal) -> RunSpan:
        run = journal.run
        return self._driver.telemetry.start_run(run.name, run.started, resumes=run.start)
