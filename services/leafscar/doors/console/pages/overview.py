"""What needs attention, and then how much is searched, answered and pruned."""

from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from starlette.responses import Response

from leafscar.doors.console.visit import Visit
from leafscar.errors import FailedPrecondition, LedgerBroken, Unavailable
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.record.intervals import wilson_interval
from leafscar.report.chart import Chart, stacked
from leafscar.v1 import audit_pb2 as audit
from leafscar.v1.backtest_pb2 import Change, ListChangesRequest
from leafscar.v1.maintenance_pb2 import GetHealthRequest
from leafscar.v1.retention_pb2 import CountDueRequest
from leafscar.v1.review_pb2 import Day, GetActivityRequest

T = TypeVar("T")

_PERIODS = {days: f"Last {days} days" for days in (7, 30, 90, 365)}
_STALE_COUNTED = 100
_DAYS_COMPARED = 7


@dataclass
class _Troubles:
    """The page matters most while something is wrong, so a part that cannot be read does not fail the rest."""

    causes: list[str] = field(default_factory=list)

    async def ask(self, call: Awaitable[T]) -> T | None:
        try:
            return await call
        except (Unavailable, FailedPrecondition, LedgerBroken) as error:
            self.causes.append(str(error))
            return None


async def overview(visit: Visit) -> Response:
    corpus, troubles = visit.corpus("audit", "review", "records", or_every=True), _Troubles()
    period = visit.form.number("days") or 30
    activity = changes = stale = due = None
    if visit.may("audit", "review", on=corpus):
        activity = await troubles.ask(
            visit.review.GetActivity(GetActivityRequest(corpus=corpus, days=period))
        )
        changes = await troubles.ask(visit.backtests.ListChanges(ListChangesRequest(corpus=corpus)))
    if visit.may("audit", on=corpus):
        request = audit.ListStaleAnswersRequest(corpus=corpus, page_size=_STALE_COUNTED)
        stale = await troubles.ask(visit.audit.ListStaleAnswers(request))
    if visit.may("audit", "records", on=corpus):
        due = await troubles.ask(visit.retention.CountDue(CountDueRequest(corpus=corpus)))
    return await visit.show(
        "overview.html",
        corpus=corpus,
        period=period,
        periods=_PERIODS | {period: f"Last {period} days"},
        stale=stale,
        due=due,
        **await _ledger(visit, troubles),
        days=activity.days if activity else [],
        figures=_figures(activity.days if activity else []),
        changes=list(_effects(changes.changes, activity.days)) if changes and activity else [],
        troubles=dict.fromkeys(troubles.causes),
    )


async def verify(visit: Visit) -> Response:
    return visit.stream(
        "verify.html", visit.audit.VerifyLedger(audit.VerifyLedgerRequest(with_progress=True))
    )


async def _ledger(visit: Visit, troubles: _Troubles) -> dict[str, Any]:
    keys = (await visit.audit.GetVerifierKeys(audit.GetVerifierKeysRequest())).verifier_keys
    last = proved = None
    if visit.may("audit", on=""):
        last = await troubles.ask(visit.audit.GetLastVerification(audit.GetLastVerificationRequest()))
        proved = await troubles.ask(visit.audit.ProveConsistency(audit.ProveConsistencyRequest()))
    if visit.may("admin", on="") and (
        health := await troubles.ask(visit.maintenance.GetHealth(GetHealthRequest()))
    ):
        troubles.causes += [f"{check.detail} {check.remedy}" for check in health.checks if not check.ok]
    checkpoint = Checkpoint.parse(open_note(proved.checkpoint, keys)) if proved else None
    return {
        "keys": keys,
        "verified": last.event if last and last.event.seq else None,
        "checkpoint": checkpoint,
    }


class _Figure(NamedTuple):
    """A chart by day. For a share, it also has the counts over the whole period."""

    chart: Chart
    right: int = 0
    judged: int | None = None

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.right, self.judged or 0)


def _figures(days: Sequence[Day]) -> dict[str, _Figure]:
    def count(field: str) -> _Figure:
        return _Figure(stacked([(getattr(day, field), 0) for day in days]))

    def share(counts: Sequence[tuple[int, int]]) -> _Figure:
        chart = stacked(
            [(round(100 * right / judged) if judged else 0, 0) for right, judged in counts], least=100
        )
        return _Figure(chart, sum(right for right, _ in counts), sum(judged for _, judged in counts))

    return {
        "Searches": count("runs"),
        "With weak evidence": count("weak"),
        "With an answer": count("answered"),
        "With an unsupported answer": count("unsupported"),
        "Rated down": count("rated_down"),
        "Answers that were right, %": share([(day.answers_right, day.answers_reviewed) for day in days]),
        "Passages pruned": count("prunes"),
        "Suspect prunes": count("suspects"),
        "Prune accuracy, %": share([(day.right, day.judged) for day in days]),
    }


class _Effect(NamedTuple):
    """A change, with the days before and after its own, which has some of both."""

    change: Change
    day: int
    before: Sequence[Day]
    after: Sequence[Day]


def _effects(changes: Sequence[Change], days: Sequence[Day]) -> Iterator[_Effect]:
    places = {day.date: at for at, day in enumerate(days)}
    for change in changes:
        if (at := places.get(change.time.ToDatetime().date().isoformat())) is not None:
            yield _Effect(change, at, days[:at][-_DAYS_COMPARED:], days[at + 1 :][:_DAYS_COMPARED])
