"""What needs attention, and then how much is searched and pruned."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.responses import Response

from leafscar.doors.console.visit import Visit
from leafscar.errors import FailedPrecondition, LedgerBroken, Unavailable
from leafscar.governance.review.judgments import wilson_interval
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.report.chart import stacked
from leafscar.v1 import audit_pb2 as audit
from leafscar.v1.maintenance_pb2 import GetHealthRequest
from leafscar.v1.retention_pb2 import CountDueRequest
from leafscar.v1.review_pb2 import Day, GetActivityRequest

T = TypeVar("T")

_PERIODS = {days: f"Last {days} days" for days in (7, 30, 90, 365)}
_STALE_COUNTED = 100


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
    activity = stale = due = None
    if visit.may("audit", "review", on=corpus):
        activity = await troubles.ask(
            visit.review.GetActivity(GetActivityRequest(corpus=corpus, days=period))
        )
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
        **_pruning(activity.days if activity else []),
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


def _pruning(days: Sequence[Day]) -> dict[str, Any]:
    series = {
        "Searches": [day.runs for day in days],
        "Passages pruned": [day.prunes for day in days],
        "Suspect prunes": [day.suspects for day in days],
    }
    charts = {name: stacked([(value, 0) for value in values]) for name, values in series.items()}
    shares = [(round(100 * day.right / day.judged) if day.judged else 0, 0) for day in days]
    charts["Prune accuracy, %"] = stacked(shares, least=100)
    right, judged = sum(day.right for day in days), sum(day.judged for day in days)
    return {
        "days": days,
        "charts": charts,
        "right": right,
        "judged": judged,
        "interval": wilson_interval(right, judged),
    }
