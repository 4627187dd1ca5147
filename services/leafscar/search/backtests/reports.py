"""Describes a backtest, shows its worst cases, and works its figures out again."""

from collections import defaultdict
from dataclasses import dataclass

from leafscar.audit.queries import Queries
from leafscar.governance.access.reading import Reader
from leafscar.harness.fold import fold
from leafscar.ledger import Ledger, changes
from leafscar.record import backtests
from leafscar.record.feedback import streams_about
from leafscar.record.format import Broken, name_of, place_of
from leafscar.search.backtests.register import Entry
from leafscar.search.backtests.tests import with_rollouts
from leafscar.v1 import backtest_pb2 as api
from leafscar.v1.backtest_facts_pb2 import Case, Skipped
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run

WORST_SHOWN, _CHARACTERS_SHOWN = 20, 400


@dataclass(frozen=True)
class Reports:
    ledger: Ledger
    queries: Queries

    async def describe(self, entry: Entry) -> api.Backtest:
        started = entry.started
        async with self.ledger.database.connection() as connection:
            asked = await self.ledger.event(connection, *place_of(started.asked))
        described = api.Backtest(
            id=started.backtest,
            corpus=entry.corpus.address,
            caller=entry.start.actor_name,
            create_time=entry.start.time,
            selector=asked.record_read.content.selector,
            selector_erased=asked.erased,
            seed=started.seed,
            population=started.population,
            drawn=len(started.runs),
            policy=started.policy,
            candidate=started.candidate,
            present=started.present,
            differences=changes.differences(started.present, started.tried),
            fail_under=started.fail_under if started.HasField("fail_under") else None,
            approvals=[
                api.Approval(
                    caller=e.actor_name, reason=e.backtest_approved.content.reason, create_time=e.time
                )
                for e in entry.approvals
            ],
        )
        if asked.record_read.document_key:
            described.selector.document_id = "one document"
        if entry.end:
            described.MergeFrom(_result_of(entry.end))
        return described

    async def report(self, reader: Reader, entry: Entry) -> api.GetBacktestResponse:
        different = backtests.worst_first(entry.end.backtest_finished.cases if entry.end else ())
        return api.GetBacktestResponse(
            backtest=await self.describe(entry),
            worst=[await self._comparison(reader, case) for case in different[:WORST_SHOWN]],
            different=len(different),
        )

    async def check(self, entry: Entry) -> None:
        """Raises unless the result is what the records of its runs give."""
        end, result = entry.result, entry.result.backtest_finished
        if [case.recorded.run for case in result.cases] != entry.started.runs:
            raise Broken(end.stream, end.seq, "its cases are not the sample that was drawn")
        cases = [case if case.skipped else await self._again(case) for case in result.cases]
        if backtests.finished(entry.started, cases, result.tokens) != result:
            raise Broken(end.stream, end.seq, "its figures are not those that its runs give")

    async def _again(self, case: Case) -> Case:
        async with self.ledger.database.connection() as connection:
            answers, received = [
                await self.ledger.events(connection, s) for s in streams_about(case.recorded.run)
            ]
            names = [side.run for side in (case.recorded, case.present, case.tried)]
            runs = {name: await with_rollouts(self.ledger, connection, name) for name in set(names)}
        cited = backtests.cited_in(answers[: case.answers], received[: case.feedback])
        recorded, present, tried = (backtests.score(runs[name], runs[names[0]][0], cited) for name in names)
        return Case(
            cited=cited,
            answers=case.answers,
            feedback=case.feedback,
            recorded=recorded,
            present=present,
            tried=tried,
        )

    async def _comparison(self, reader: Reader, case: Case) -> api.Comparison:
        recorded, tried = [
            _in_brief(await self.queries.run(s.run, reader)) for s in (case.recorded, case.tried)
        ]
        lost = backtests.lost_by(fold(await self.ledger.read_history(case.tried.run)), case.cited)
        return api.Comparison(case=case, recorded=recorded, tried=tried, lost=lost)


def _result_of(end: Event) -> api.Backtest:
    result, skipped = end.backtest_finished, defaultdict[Skipped.ValueType, list[str]](list)
    for case in result.cases:
        skipped[case.skipped].append(case.recorded.run)
    values = {figure.name: figure.tried.value for figure in result.figures}
    return api.Backtest(
        end_time=end.time,
        runs=len(skipped.pop(Skipped.SKIPPED_UNSPECIFIED, [])),
        skipped=[api.SkippedRuns(why=why, runs=runs) for why, runs in sorted(skipped.items())],
        cited=sum(len(case.cited) for case in result.cases),
        cited_kept=values.get("citedKept"),
        overlap=values.get("overlap"),
        figures=result.figures,
        tokens=result.tokens,
        passed=result.passed if result.HasField("passed") else None,
        result=name_of(end.stream, end.seq),
        result_hash=end.hash.hex(),
    )


def _in_brief(run: Run) -> Run:
    """So that forty runs fit one message."""
    for field in ("answers", "feedback", "suspects"):
        run.ClearField(field)
    for result in run.results:
        result.text, result.justification = result.text[:_CHARACTERS_SHOWN], ""
        result.ClearField("metadata")
    return run
