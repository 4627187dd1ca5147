"""Goes through a backtest's sample, one run at a time. Tests that are on record are not run again, so it resumes."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from leafscar.corpus import catalog, storage
from leafscar.corpus.embedding import Embedders
from leafscar.corpus.reindex import Reindexer
from leafscar.errors import FailedPrecondition, LedgerBroken, PermissionDenied
from leafscar.governance.access.reading import Reader
from leafscar.harness.state import Run
from leafscar.ledger import Author, Ledger, changes
from leafscar.ledger.postgres import rows
from leafscar.record import backtests
from leafscar.search.backtests.register import Entry, Register
from leafscar.search.backtests.tests import Recorded, Side, Skip, Tests
from leafscar.search.set_up import SetUps
from leafscar.v1 import backtest_facts_pb2 as facts
from leafscar.v1 import common_pb2 as common

_IS_IN_USE = "SELECT FROM runs WHERE created > now() - interval '3 seconds' AND backtest IS NULL LIMIT 1"
_RESTS, _LONGEST_WORK = 5, 0.5
"""While people search, a backtest rests five times as long as it worked. A longer run mostly waited for its model."""
_FAILURES_AT_FIRST = 3
_OF_THE_SET_UP = {
    common.FAILURE_MODEL_UNAVAILABLE,
    common.FAILURE_MODEL_REFUSED,
    common.FAILURE_MISCONFIGURED,
}
_POLICIES = "SELECT DISTINCT policy FROM runs WHERE name = ANY (%s)"
_SEARCHED = f"""SELECT {catalog.COLUMNS} FROM corpora WHERE NOT deleted AND id IN (
                    SELECT unnest(corpus || other_corpora) FROM runs WHERE name = ANY (%s))"""


@dataclass(frozen=True)
class Runner:
    ledger: Ledger
    register: Register
    tests: Tests
    set_ups: SetUps
    embedders: Embedders
    reindexer: Reindexer

    async def check(self, started: facts.BacktestStarted) -> list[catalog.Corpus]:
        """Raises unless this replica can run it. Returns the corpora that the candidate has vectors of its own for."""
        tried = self.set_ups.chosen(candidate=started.candidate)
        for before, now in ((started.present, self.set_ups.present), (started.tried, tried)):
            for difference in changes.differences(before, now.parts):
                raise FailedPrecondition(
                    f"The {difference.part} has changed since the backtest began. Start another backtest."
                )
        if [each.part for each in changes.differences(started.present, started.tried)] == ["wording"]:
            used = (
                [(started.policy,)]
                if started.policy
                else await self.ledger.database.rows(_POLICIES, ([*started.runs],))
            )
            if not any(f"{policy} model" in started.tried for (policy,) in used):
                raise FailedPrecondition(
                    "The candidate changes only the wording, which no policy of these searches reads. Name a policy."
                )
        if not (started.candidate and self.embedders.candidate):
            return []
        async with self.ledger.database.connection() as connection:
            corpora = [catalog.Corpus(*row) for row in await rows(connection, _SEARCHED, ([*started.runs],))]
            tables = {table for each in corpora for table in await storage.vector_tables(connection, each)}
        for corpus in corpora:
            if (await self.embedders.under_candidate(corpus)).vectors_name not in tables:
                raise FailedPrecondition(
                    f"The candidate's embedder has no vectors of {corpus.name}. "
                    f"Run `leafscar corpus reindex {corpus.name} --candidate`."
                )
        return corpora

    async def run(self, author: Author, tester: Reader, entry: Entry) -> AsyncIterator[int]:
        """Yields how many cases are done, and at last records the result."""
        if author.actor != entry.start.actor:  # Another's rights would give another result.
            raise PermissionDenied(
                f"Only {entry.start.actor_name}, who began the backtest, can go on with it."
            )
        for corpus in await self.check(entry.started):
            async for _ in self.reindexer.embed_for_candidate(corpus):  # What was ingested since.
                yield 0
        going, cases = _Pass(self.ledger, self.tests, tester, entry), list[facts.Case]()
        for name in entry.started.runs:
            yield len(cases)
            cases.append(await going.case(name))
        await self.register.finish(
            author, entry.corpus, backtests.finished(entry.started, cases, going.tokens)
        )


@dataclass
class _Pass:
    ledger: Ledger
    tests: Tests
    tester: Reader
    entry: Entry
    tokens: int = 0
    _is_spent: bool = False
    _failures: int | None = 0
    """How many runs of the set-up that is tried have failed by its own fault. None once any has not."""

    async def case(self, name: str) -> facts.Case:
        started = self.entry.started
        try:
            if self._is_spent:
                raise Skip(facts.SKIPPED_OUT_OF_TOKENS)
            recorded = await self.tests.recorded(self.tester, name, has_policy=bool(started.policy))
            tried = await self._again(recorded, Side("tried", started.policy, started.candidate))
            self._check_works(tried[0])
            present = (
                await self._again(recorded, Side("present")) if started.policy or started.candidate else tried
            )
        except Skip as skip:
            return facts.Case(skipped=skip.why, recorded=facts.Score(run=name))
        except LedgerBroken:
            return facts.Case(skipped=facts.SKIPPED_BROKEN, recorded=facts.Score(run=name))
        case = recorded.case
        case.tried.CopyFrom(backtests.score(tried, recorded.run, case.cited))
        case.present.CopyFrom(backtests.score(present, recorded.run, case.cited))
        return case

    async def _again(self, recorded: Recorded, side: Side) -> Sequence[Run]:
        cap, began = self.entry.started.max_tokens, time.monotonic()
        left = max(cap - self.tokens, 1) if cap else 0
        runs = await self.tests.again(self.entry.start, recorded, side, left)
        self.tokens += backtests.score(runs, recorded.run, ()).tokens
        was_cut = any(run.end and run.end.run_completed.cut_short == common.CUT_SHORT_COST for run in runs)
        if was_cut and runs[0].started.budget.max_tokens == left > 0:
            self._is_spent = True
            raise Skip(facts.SKIPPED_OUT_OF_TOKENS)
        if await self.ledger.database.rows(_IS_IN_USE):
            await asyncio.sleep(_RESTS * min(time.monotonic() - began, _LONGEST_WORK))
        return runs

    def _check_works(self, run: Run) -> None:
        """A wrong URL should not take hundreds of runs to show."""
        if self._failures is None or not (run.end and run.end.run_failed.failure in _OF_THE_SET_UP):
            self._failures = None
        elif (failures := self._failures + 1) < _FAILURES_AT_FIRST:
            self._failures = failures
        else:
            raise FailedPrecondition(
                f"The first {failures} runs failed, so the backtest was stopped. Mend the cause, and start another. "
                f"{run.end.run_failed.content.message}"
            )
