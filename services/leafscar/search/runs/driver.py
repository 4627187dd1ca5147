"""Carries out the harness's steps. Each step's events are committed before anything acts on them."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

import structlog

from leafscar.errors import Erased, FailedPrecondition, LedgerBroken, NotFound, PermissionDenied, Unavailable
from leafscar.governance.access.permissions import Caller, Permissions
from leafscar.harness import answers, results, steps
from leafscar.harness.actions import within_limits
from leafscar.harness.fold import fold
from leafscar.harness.prompts import Renderer
from leafscar.harness.state import Call, Run
from leafscar.harness.tools import Found, Invalid
from leafscar.harness.usage import explain_cut, was_cut
from leafscar.ledger.postgres.database import DatabaseUnavailable
from leafscar.ledger.store import Ledger
from leafscar.operations.telemetry import Telemetry
from leafscar.record.format import NotYet
from leafscar.search.models.refusals import seconds_to_wait
from leafscar.search.policies.base import Plan, Policy, Question
from leafscar.search.runs.journal import Fenced, Journal
from leafscar.search.runs.limits import Limits
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event

EXTERNAL = "external"
"""The policy of a run that its caller drives."""


log = structlog.get_logger()


class Tools(Protocol):
    @property
    def reranker(self) -> str: ...

    async def fetch(self, run: Run, calls: Sequence[Call]) -> list[Found | Invalid]: ...


@dataclass
class _Patience:
    """Whether a step that failed is tried again."""

    journal: Journal
    _waits: int = 0

    def allows(self, error: Exception, attempt: int, most: int) -> bool:
        """A server that says when to come back is waited for while the run has the time. That uses up no attempt."""
        if attempt == 1:
            self._waits = 0
        if wait := seconds_to_wait(error):
            self._waits += 1
            return wait < self.journal.seconds_left
        return attempt - self._waits < most


@dataclass(frozen=True)
class Driver:
    ledger: Ledger
    permissions: Permissions
    policies: Mapping[str, Policy | Plan]
    tools: Tools
    limits: Limits
    telemetry: Telemetry

    async def drive(self, journal: Journal) -> None:
        """Returns when the run has ended, or waits for its caller."""
        try:
            await self._take_steps(journal, Renderer(journal.run.started))
        except (Fenced, Erased, DatabaseUnavailable, NotYet):
            raise
        except Exception as error:  # A fault of ours must still leave the run in a recorded state.
            if journal.opening or journal.run.end:
                raise
            log.exception("a run failed on an internal error")
            fail(
                journal,
                common.FAILURE_INTERNAL,
                f"An internal error ({type(error).__name__}) stopped the run.",
            )
            await journal.commit()

    async def _take_steps(self, journal: Journal, renderer: Renderer) -> None:
        if journal.run.stalls or journal.run.started.rollouts:
            await journal.commit()  # A takeover must be counted before it can crash, and rollouts be queued.
        if journal.run.started.rollouts and not journal.run.end:
            await self._fuse(journal)
        patience = _Patience(journal)
        while journal.run.end is None:
            match self._prepare(journal, renderer):
                case steps.Ask() if journal.run.started.policy == EXTERNAL:
                    break
                case steps.Ask():
                    await self._ask(journal, renderer, patience)
                case steps.Execute(calls):
                    await self._execute(journal, renderer, calls, patience)
                case steps.Conclude(cut_short):
                    await _open_before_ending(journal)
                    journal.add(Event(run_completed=answers.conclude(journal.run, cut_short)))
        await journal.commit()

    def _prepare(self, journal: Journal, renderer: Renderer) -> steps.Ask | steps.Execute | steps.Conclude:
        """Stages all that must be on record before the run next acts, and returns that act."""
        while True:
            run = journal.run
            match step := steps.next_step(run, renderer, journal.now):
                case steps.Issue(prompt):
                    journal.add(Event(prompt_issued=prompt))
                case steps.Ask() if isinstance(plan := self.policies.get(run.started.policy), Plan):
                    response = plan.turn(len(run.turns), run.query, [chunk.id for chunk in run.live])
                    response.turn = len(run.turns)
                    journal.add(Event(model_responded=response))
                case steps.Execute(calls):
                    for call in calls:
                        started = facts.ToolCallStarted(
                            call_id=call.id, index=call.index, tool=call.tool, attempt=call.attempts + 1
                        )
                        journal.add(Event(tool_call_started=started))
                    return step
                case _:
                    return step

    async def _ask(self, journal: Journal, renderer: Renderer, patience: _Patience) -> None:
        await journal.commit()
        run, turn = journal.run, journal.run.turns[-1]
        policy = self.policies.get(run.started.policy)
        if policy is None or isinstance(policy, Plan) or policy.model != run.started.model:
            return fail(
                journal, common.FAILURE_MISCONFIGURED, "The replica that took the run lacks its model."
            )
        salt = self.ledger.keys.hide("cache", run.start.actor + run.start.user, run.started.corpus)
        is_chat = policy.prompt_format == facts.PROMPT_FORMAT_CHAT
        try:
            async with _in_time(journal):
                with self.telemetry.stage("model", policy.model or run.started.policy, chat=is_chat) as stage:
                    response = within_limits(
                        await policy.respond(Question(run, renderer.recorded(run), salt))
                    )
                    stage.responded(response)
                response.turn = turn.number
                response.prompt_cut = (
                    bool(policy.model) and not run.has_first_rules and was_cut(run, response)
                )
                journal.add(Event(model_responded=response))
                if response.prompt_cut and not run.started.allow_degraded:
                    fail(journal, common.FAILURE_PROMPT_CUT, explain_cut(turn.prompt, response))
        except (Unavailable, FailedPrecondition) as error:
            transient, attempt = isinstance(error, Unavailable), turn.failed_attempts + 1
            failed = facts.ModelAttemptFailed(turn=turn.number, attempt=attempt, transient=transient)
            failed.content.message = str(error)
            journal.add(Event(model_attempt_failed=failed))
            if not transient:
                fail(journal, common.FAILURE_MODEL_REFUSED, str(error))
            elif not patience.allows(error, attempt, self.limits.model_attempts):
                fail(journal, common.FAILURE_MODEL_UNAVAILABLE, str(error))
            else:
                await journal.commit()
                await asyncio.sleep(max(self.limits.pause(attempt), seconds_to_wait(error)))

    async def _execute(
        self, journal: Journal, renderer: Renderer, calls: Sequence[Call], patience: _Patience
    ) -> None:
        attempt = calls[0].attempts + 1
        run = journal.run
        try:
            await self._commit_if_permitted(journal)
        except PermissionDenied as error:
            await _open_before_ending(journal)
            return fail(journal, common.FAILURE_ACCESS_LOST, str(error))
        wanted = results.worth_fetching(run, renderer)
        try:
            async with _in_time(journal):
                found = dict(zip([c.id for c in wanted], await self.tools.fetch(run, wanted), strict=True))
                for call in calls:
                    journal.extend(*results.settle(journal.run, call, found.get(call.id), renderer))
        except NotFound as error:
            fail(journal, common.FAILURE_ACCESS_LOST, str(error))
        except Unavailable as error:
            if not patience.allows(error, attempt, self.limits.tool_attempts):
                return fail(journal, common.FAILURE_RETRIEVAL_UNAVAILABLE, str(error))
            if isinstance(error, NotYet):
                raise  # The run goes to a replica that can read what it found.
            await asyncio.sleep(max(self.limits.pause(attempt), seconds_to_wait(error)))
        except FailedPrecondition as error:
            fail(journal, common.FAILURE_MISCONFIGURED, str(error))
        except LedgerBroken as error:
            fail(journal, common.FAILURE_LEDGER_BROKEN, str(error))

    async def _commit_if_permitted(self, journal: Journal) -> None:
        run = journal.run
        is_new = not journal.events  # Then the gate has just checked, and there is no row to check against.
        await journal.commit(*[] if is_new else [self.permissions.run_check(Caller.of(run), run)])

    async def _fuse(self, journal: Journal) -> None:
        started = journal.run.started
        query = "SELECT name FROM runs WHERE rollout_of = %s AND state = 'running'"
        while await self.ledger.database.rows(query, (journal.run.name,)):
            await asyncio.sleep(0.1)
        rollouts = [fold(await self.ledger.read_history(name)) for name in started.rollouts]
        if any(run.erased for run in rollouts):
            return fail(journal, common.FAILURE_ERASED, "Text that a rollout showed has been erased.")
        lost = [run.end for run in rollouts if run.end and not run.end.HasField("run_completed")]
        if lost and (len(lost) == len(rollouts) or not started.allow_degraded):
            cause = lost[0].run_failed
            message = f"The rollout {lost[0].stream} did not complete. {cause.content.message}"
            return fail(journal, cause.failure or common.FAILURE_ROLLOUT_CANCELLED, message.strip())
        journal.add(Event(run_completed=answers.fuse(started, rollouts)))


def fail(journal: Journal, failure: common.Failure.ValueType, message: str) -> None:
    journal.add(
        Event(run_failed=facts.RunFailed(failure=failure, content=facts.RunFailed.Content(message=message)))
    )


async def _open_before_ending(journal: Journal) -> None:
    """A commit is one statement, so it cannot both write a run's row or its lease and end them."""
    if journal.opening:
        await journal.commit()


@asynccontextmanager
async def _in_time(journal: Journal) -> AsyncIterator[None]:
    """Gives the block up when the run's time is; the next step then concludes it."""
    deadline = asyncio.timeout(journal.seconds_left)
    try:
        async with deadline:
            yield
    except TimeoutError:
        if not deadline.expired():
            raise
