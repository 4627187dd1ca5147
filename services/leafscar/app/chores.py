"""What a replica does unasked. Any replica may do each of these, so none needs a leader."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import structlog

from leafscar.access.refusals import Refusals
from leafscar.api.listener import Listener
from leafscar.app.settings import Settings
from leafscar.errors import LeafscarError, LedgerBroken, Unavailable
from leafscar.ledger.notary import Notary
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.retrieval.indexer import Indexer
from leafscar.runs.workers import Workers
from leafscar.telemetry import Snapshot, Telemetry

_BACKLOGS = """
    SELECT (SELECT count(*) FROM leases WHERE token IS NULL AND expires <= now()),
           (SELECT count(*) FROM leases WHERE token IS NOT NULL),
           (SELECT count(*) FROM outbox),
           (SELECT coalesce(extract(epoch FROM now() - min(queued)), 0)::float8 FROM outbox),
           (SELECT coalesce(max(position) + 1, 0) FROM log),
           (SELECT coalesce(max(c.version - coalesce(i.version, 0)), 0)
            FROM corpora c LEFT JOIN search_indexes i ON i.corpus = c.id)"""
_TOTALS = """
    SELECT policy, name, value FROM totals UNION ALL
    SELECT policy, CASE WHEN relevant THEN 'prunes_judged_wrong' ELSE 'prunes_judged_right' END, count(*)
    FROM verdicts JOIN runs ON runs.name = run GROUP BY policy, relevant"""

log = structlog.get_logger()


@dataclass(frozen=True)
class Chores:
    settings: Settings
    ledger: Ledger
    sealer: Sealer
    notary: Notary
    indexer: Indexer
    workers: Workers
    refusals: Refusals
    telemetry: Telemetry
    listener: Listener

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with suppress(LedgerBroken):  # Then it starts halted, so that it can be verified and recovered.
            await self.notary.checkpoint()
        lease = self.settings.lease_seconds
        loops = [
            _repeat("sign", self.settings.checkpoint_seconds, self.notary.checkpoint),
            _repeat("seal", 0.25, self._unless_halted(self.sealer.catch_up)),
            _repeat("index", 2, self._unless_halted(self.indexer.catch_up_all)),
            _repeat("claim", min(lease / 4, 0.5), self._unless_halted(self.workers.claim), self.workers.wake),
            _repeat("heartbeat", min(lease / 4, 1), self.workers.heartbeat),
            _repeat("refusals", 0.25, self._unless_halted(self.refusals.flush_when_due)),
            _repeat("observe", 1, self._observe),
        ]
        tasks = list(map(asyncio.create_task, loops))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(LeafscarError, TimeoutError):
                async with asyncio.timeout(5):
                    await self.refusals.flush()
                    await self.notary.checkpoint()

    def _unless_halted(self, chore: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        async def guarded() -> None:
            if not self.notary.halted:
                await chore()

        return guarded

    async def _observe(self) -> None:
        try:
            [(queued, running, unsealed, waited, sealed, index_lag)] = await self.ledger.database.rows(
                _BACKLOGS
            )
            totals = {
                (policy, name): value for policy, name, value in await self.ledger.database.rows(_TOTALS)
            }
        except Unavailable:
            await self.listener.set_ready(False)
            raise
        await self.listener.set_ready(True)
        snapshot = Snapshot(
            totals=totals,
            queued=queued,
            running=running,
            active_here=self.workers.busy,
            unsealed=unsealed,
            unsealed_seconds=waited,
            uncheckpointed=max(sealed - self.notary.signed_size, 0),
            index_lag=index_lag,
            halted=bool(self.notary.halted),
        )
        self.telemetry.observe(snapshot)


async def _repeat(
    name: str, seconds: float, chore: Callable[[], Awaitable[object]], wake: asyncio.Event | None = None
) -> None:
    """A failure is logged when it begins, not at every turn of the loop."""
    wake, trouble = wake or asyncio.Event(), ""
    while True:
        wake.clear()
        try:
            await chore()
            trouble = ""
        except Exception as error:
            if trouble != (trouble := repr(error)):
                known = isinstance(error, LeafscarError)
                log.error(
                    "a chore failed", chore=name, cause=str(error) if known else None, exc_info=not known
                )
        with suppress(TimeoutError):
            await asyncio.wait_for(wake.wait(), seconds)
