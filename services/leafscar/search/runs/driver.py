"""Carries out the harness's steps. Each step's events are committed before anything acts on them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

from leafscar.errors import FailedPrecondition, LedgerBroken, NotFound, PermissionDenied, Unavailable
from leafscar.governance.access.permissions import Access, Permissions
from leafscar.harness import answers, results, steps
from leafscar.harness.actions import within_limits
from leafscar.harness.fold import fold
from leafscar.harness.prompts import Renderer
from leafscar.harness.state import Call
from leafscar.harness.usage import explain_cut, was_cut
from leafscar.ledger import Ledger
from leafscar.operations.telemetry import Telemetry
from leafscar.operations.turns import Pace
from leafscar.record.format import NotYet
from leafscar.search.models.refusals import seconds_to_wait
from leafscar.search.policies.base import Plan, Question
from leafscar.search.runs.journal import Journal
from leafscar.search.runs.leases import Clock
from leafscar.search.runs.limits import Limits
from leafscar.search.set_up import EXTERNAL, SetUp, SetUps
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event


@dataclass
class Driver:
    """Drives one run. The wiring gives it the first six fields, and a worker the rest."""

    ledger: Ledger
    permissions: Permissions
    set_ups: SetUps
    limits: Limits
    telemetry: Telemetry
    pace: Pace
    journal: Journal
    clock: Clock
    commit: Callable[[Access | None], Awaitable[None]]
    """Commits the journal's staged events, provided that the given access check still passes."""
    _waits: int = 0

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.journal.run.started)

    @cached_property
    def set_up(self) -> SetUp:
        return self.set_ups.chosen(candidate=self.journal.run.started.trial.candidate)

    async def drive(self) -> None:
        """Returns when the run has ended, or waits for its caller."""
        if self.journal.run.started.trial.candidate and not self.set_ups.candidate:
            raise NotYet("This replica has no candidate.")
        if self.journal.run.stalls or self.journal.run.started.rollouts:
            await self.commit(None)  # A takeover must be counted before it can crash, and rollouts be queued.
        if self.journal.run.started.rollouts and not self.journal.run.end:
            await self._fuse()
        while self.journal.run.end is None:
            match self._prepare():
                case steps.Ask() if self.journal.run.started.policy == EXTERNAL:
                    break
                case steps.Ask():
                    await self._ask()
                case steps.Execute(calls):
                    await self._execute(calls)
                case steps.Conclude(cut_short):
                    self.journal.add(Event(run_completed=answers.conclude(self.journal.run, cut_short)))
        await self.commit(None)

    def _prepare(self) -> steps.Ask | steps.Execute | steps.Conclude:
        """Stages every event that must be recorded before the run's next action, and returns that action."""
        while True:
            run = self.journal.run
            match step := steps.next_step(run, self.renderer, self.clock.now()):
                case steps.Issue(prompt):
                    self.journal.add(Event(prompt_issued=prompt))
                case steps.Ask() if isinstance(
                    plan := self.set_up.policies.by_name.get(run.started.policy), Plan
                ):
                    response = plan.turn(run)
                    response.turn = len(run.turns)
                    self.journal.add(Event(model_responded=response))
                case steps.Execute(calls):
                    for call in calls:
                        started = facts.ToolCallStarted(
                            call_id=call.id, index=call.index, tool=call.tool, attempt=call.attempts + 1
                        )
                        self.journal.add(Event(tool_call_started=started))
                    return step
                case _:
                    return step

    async def _ask(self) -> None:
        await self.commit(None)
        run, turn = self.journal.run, self.journal.run.turns[-1]
        policy = self.set_up.policies.by_name.get(run.started.policy)
        if policy is None or isinstance(policy, Plan) or policy.model != run.started.model:
            return self.journal.fail(
                common.FAILURE_MISCONFIGURED, "The replica that took the run lacks its model."
            )
        salt = self.ledger.keys.hide("cache", run.start.actor + run.start.user, run.started.corpus)
        is_chat = policy.prompt_format == facts.PROMPT_FORMAT_CHAT
        try:
            async with self._in_time(), nullcontext() if policy.model else self.pace.work():
                with self.telemetry.stage("model", policy.model or run.started.policy, chat=is_chat) as stage:
                    response = within_limits(
                        await policy.respond(Question(run, self.renderer.recorded(run), salt))
                    )
                    stage.responded(response)
                response.turn = turn.number
                response.prompt_cut = (
                    bool(policy.model) and not run.has_first_rules and was_cut(run, response)
                )
                self.journal.add(Event(model_responded=response))
                if response.prompt_cut and not run.started.allow_degraded:
                    self.journal.fail(common.FAILURE_PROMPT_CUT, explain_cut(turn.prompt, response))
        except (Unavailable, FailedPrecondition) as error:
            transient, attempt = isinstance(error, Unavailable), turn.failed_attempts + 1
            failed = facts.ModelAttemptFailed(turn=turn.number, attempt=attempt, transient=transient)
            failed.content.message = str(error)
            self.journal.add(Event(model_attempt_failed=failed))
            if not transient:
                self.journal.fail(common.FAILURE_MODEL_REFUSED, str(error))
            elif not self._may_retry(error, attempt, self.limits.model_attempts):
                self.journal.fail(common.FAILURE_MODEL_UNAVAILABLE, str(error))
            else:
                await self.commit(None)
                await asyncio.sleep(max(self.limits.pause(attempt), seconds_to_wait(error)))

    async def _execute(self, calls: Sequence[Call]) -> None:
        attempt = calls[0].attempts + 1
        run, searcher = self.journal.run, self.journal.searcher
        try:
            # For a new run, the gate has just checked the caller's access.
            await self.commit(None if self.journal.is_new else self.permissions.access_to(searcher, run))
        except PermissionDenied as error:
            return self.journal.fail(common.FAILURE_ACCESS_LOST, str(error))
        wanted = results.worth_fetching(run, self.renderer)
        try:
            async with self._in_time(), self.pace.work():
                fetched = await self.set_up.tools.fetch(run, wanted, searcher.clearance)
                found = dict(zip([call.id for call in wanted], fetched, strict=True))
                for call in calls:
                    self.journal.extend(
                        *results.settle(self.journal.run, call, found.get(call.id), self.renderer)
                    )
        except NotFound as error:
            self.journal.fail(common.FAILURE_ACCESS_LOST, str(error))
        except Unavailable as error:
            if not self._may_retry(error, attempt, self.limits.tool_attempts):
                return self.journal.fail(common.FAILURE_RETRIEVAL_UNAVAILABLE, str(error))
            if isinstance(error, NotYet):
                raise  # The run goes to a replica that can read what it found.
            await asyncio.sleep(max(self.limits.pause(attempt), seconds_to_wait(error)))
        except FailedPrecondition as error:
            self.journal.fail(common.FAILURE_MISCONFIGURED, str(error))
        except LedgerBroken as error:
            self.journal.fail(common.FAILURE_LEDGER_BROKEN, str(error))

    async def _fuse(self) -> None:
        started = self.journal.run.started
        query = "SELECT name FROM runs WHERE rollout_of = %s AND state = 'running'"
        while await self.ledger.database.rows(query, (self.journal.run.name,)):
            await asyncio.sleep(0.1)
        rollouts = [fold(await self.ledger.read_history(name)) for name in started.rollouts]
        if any(run.erased for run in rollouts):
            return self.journal.fail(common.FAILURE_ERASED, "Text that a rollout showed has been erased.")
        lost = [run.end for run in rollouts if run.end and not run.end.HasField("run_completed")]
        if lost and (len(lost) == len(rollouts) or not started.allow_degraded):
            cause = lost[0].run_failed
            message = f"The rollout {lost[0].stream} did not complete. {cause.content.message}"
            return self.journal.fail(cause.failure or common.FAILURE_ROLLOUT_CANCELLED, message.strip())
        self.journal.add(Event(run_completed=answers.fuse(started, rollouts)))

    def _may_retry(self, error: Exception, attempt: int, most: int) -> bool:
        """Honours a server's retry delay while the run has time left. Such a wait does not use up an attempt."""
        if attempt == 1:
            self._waits = 0
        if wait := seconds_to_wait(error):
            self._waits += 1
            return wait < self.clock.seconds_left(self.journal.run)
        return attempt - self._waits < most

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        """Cancels the block at the run's deadline. The next step then concludes the run."""
        deadline = asyncio.timeout(self.clock.seconds_left(self.journal.run))
        try:
            async with deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
