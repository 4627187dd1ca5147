"""How much is searched and pruned, how well, and the state of the ledger."""

from contextlib import suppress

from starlette.responses import Response

from leafscar.doors.console.visit import EVERY, Visit
from leafscar.errors import Unavailable
from leafscar.governance.review.judgments import wilson_interval
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.report.chart import stacked
from leafscar.v1.audit_pb2 import (
    GetLastVerificationRequest,
    GetVerifierKeysRequest,
    ProveConsistencyRequest,
    VerifyLedgerRequest,
)
from leafscar.v1.maintenance_pb2 import GetHealthRequest
from leafscar.v1.review_pb2 import GetActivityRequest

PERIODS = 7, 30, 90, 365


async def charts(visit: Visit) -> Response:
    corpus = visit.corpus("audit", "review", or_every=True)
    days = (await visit.review.GetActivity(GetActivityRequest(corpus=corpus, days=visit.number("days")))).days
    series = {
        "Searches": [day.runs for day in days],
        "Passages pruned": [day.prunes for day in days],
        "Suspect prunes": [day.suspects for day in days],
    }
    drawn = {name: stacked([(value, 0) for value in values]) for name, values in series.items()}
    shares = [(round(100 * day.right / day.judged) if day.judged else 0, 0) for day in days]
    drawn["Prune accuracy, %"] = stacked(shares, least=100)
    right, judged = sum(day.right for day in days), sum(day.judged for day in days)
    keys = (await visit.audit.GetVerifierKeys(GetVerifierKeysRequest())).verifier_keys
    checkpoint = health = verified = None
    if visit.may("audit", on=EVERY):
        verified = (await visit.audit.GetLastVerification(GetLastVerificationRequest())).event
        with suppress(Unavailable):  # The page matters most while the checkpoint store is down.
            note = (await visit.audit.ProveConsistency(ProveConsistencyRequest())).checkpoint
            checkpoint = Checkpoint.parse(open_note(note, keys))
    if visit.may("admin", on=EVERY):
        health = await visit.maintenance.GetHealth(GetHealthRequest())
    return await visit.show(
        "overview.html",
        corpus=corpus,
        days=days,
        periods=PERIODS,
        charts=drawn,
        right=right,
        judged=judged,
        interval=wilson_interval(right, judged),
        keys=keys,
        checkpoint=checkpoint,
        health=health,
        verified=verified,
    )


async def verify(visit: Visit) -> Response:
    return visit.stream("verify.html", visit.audit.VerifyLedger(VerifyLedgerRequest()))
