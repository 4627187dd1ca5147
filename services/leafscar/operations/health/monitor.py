"""Reports a replica's own state: to an admin, to the gRPC health service, and as metrics."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from leafscar.doors.grpc.listener import Listener
from leafscar.errors import Unavailable
from leafscar.ledger import Ledger, log, verifications
from leafscar.ledger.checkpoints import Checkpointer, Stamper, Unpublished
from leafscar.operations.health.state import LEDGER, PARTS, VERIFICATION, Health, failed
from leafscar.operations.telemetry import Snapshot, Telemetry
from leafscar.record.format import NotYet
from leafscar.search.runs.workers import Workers
from leafscar.v1.events_pb2 import Event
from leafscar.v1.maintenance_pb2 import Check, GetHealthResponse

_BACKLOGS = """
    SELECT (SELECT count(*) FROM leases WHERE token IS NULL AND expires <= now()),
           (SELECT count(*) FROM leases WHERE token IS NOT NULL),
           (SELECT coalesce(max(c.version - coalesce(i.version, 0)), 0)
            FROM corpora c LEFT JOIN search_indexes i ON i.corpus = c.id)"""
_TOTALS = """
    SELECT policy, name, value FROM totals UNION ALL
    SELECT policy, CASE WHEN relevant THEN 'prunes_judged_wrong' ELSE 'prunes_judged_right' END, count(*)
    FROM verdicts JOIN runs ON runs.name = run GROUP BY policy, relevant UNION ALL
    SELECT policy, CASE WHEN is_right THEN 'answers_judged_right' ELSE 'answers_judged_wrong' END, count(*)
    FROM drawn_answers NATURAL JOIN assessments JOIN runs ON runs.name = run GROUP BY policy, is_right"""
_LATE_SECONDS = 300

logger = structlog.get_logger()


@dataclass
class Monitor:
    ledger: Ledger
    health: Health
    checkpointer: Checkpointer
    workers: Workers
    telemetry: Telemetry
    stamper: Stamper
    verify_seconds: float
    """The seconds between passes of the background verification. 0 if there is none."""
    _verified: Event = field(default_factory=Event)
    _since: float = field(default_factory=time.time)
    _failing: frozenset[str] = frozenset()

    async def report(self) -> GetHealthResponse:
        report = await self.health.report()
        said = {check.remedy for check in report.checks}
        report.checks.extend(check for check in self.own_failures() if check.remedy not in said)
        return report

    def own_failures(self) -> list[Check]:
        """The problems that only a running replica can know about."""
        troubles = {
            "No checkpoint can be made": self.checkpointer.stuck,
            "No time stamp can be had": self.stamper.stuck,
        }
        checks = [failed(LEDGER, trouble, about) for about, trouble in troubles.items() if trouble]
        for check in checks:
            check.remedy = check.remedy or "Run `leafscar audit verify`."
        if (
            self.verify_seconds
            and min(self._unverified_seconds, time.time() - self._since) > self.verify_seconds + _LATE_SECONDS
        ):
            late = f"No pass has ended for {self._unverified_seconds:,.0f} s."
            checks.append(
                Check(name=VERIFICATION, detail=late, remedy="Look for `verify` in the replicas' logs.")
            )
        return checks

    def verifications(self) -> int:
        """How many verifications are on record, by any replica."""
        return self._verified.seq

    @property
    def _unverified_seconds(self) -> float:
        return max(time.time() - (self._verified.time.seconds or self._since), 0)

    async def examine(self, listener: Listener) -> None:
        """A problem in one corpus leaves the replica ready, so that the other corpora are still served."""
        try:
            failing = {check.name for check in (await self.report()).checks if not check.ok}
        except Unavailable:
            failing = set(PARTS)
        for part in PARTS:
            await listener.set_health(part, part not in failing)
        for part in failing - self._failing:
            logger.warning("a health check fails; `leafscar doctor` has the remedy", check=part)
        self._failing = frozenset(failing)

    async def probe(self, listener: Listener) -> None:
        """A replica is ready only while it can write. A probe that times out counts as a failure."""
        ready = False
        try:
            await self.ledger.database.check_writable()
            ready = self.checkpointer.may_serve
        finally:
            await listener.set_ready(ready)

    async def observe(self) -> None:
        database = self.ledger.database
        [(queued, running, index_lag)] = await database.rows(_BACKLOGS)
        totals = {(policy, name): value for policy, name, value in await database.rows(_TOTALS)}
        async with database.connection() as connection:
            sealed, backlog = await log.size(connection), await log.backlog(connection)
            with suppress(NotYet):
                self._verified = await verifications.last(self.ledger.keys, connection)
        snapshot = Snapshot(
            totals=totals,
            queued=queued,
            running=running,
            active_here=self.workers.busy,
            unsealed=backlog.events,
            unsealed_seconds=backlog.seconds,
            uncheckpointed=max(sealed - self.checkpointer.signed_size, 0),
            index_lag=index_lag,
            halted=bool(self.checkpointer.halted),
            failing_checks=len(self._failing),
            unpublished=isinstance(self.checkpointer.stuck, Unpublished),
            unstamped=bool(self.stamper.stuck),
            verifications=self._verified.seq,
            verification_failed=bool(self._verified.ledger_verified.failed_seq),
            verification_late_seconds=max(self._unverified_seconds - self.verify_seconds, 0)
            if self.verify_seconds
            else 0,
            unverified=max(sealed - self._verified.ledger_verified.checked_to, 0)
            if self.verify_seconds
            else 0,
        )
        self.telemetry.observe(snapshot)
