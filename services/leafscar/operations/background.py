"""A replica's background jobs. Any replica may run each of them, and only the verifier needs a leader."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import structlog

from leafscar.audit.verification.background import BackgroundVerifier
from leafscar.corpus.index.indexer import Indexer
from leafscar.doors.grpc.listener import Listener
from leafscar.errors import LeafscarError, LedgerBroken
from leafscar.governance.access.refusals import Refusals
from leafscar.ledger import Ledger, Sealer, releases
from leafscar.ledger.checkpoints import Checkpointer, Stamper, Unpublished
from leafscar.ledger.keys import once_keys_arrive
from leafscar.operations.health.monitor import Monitor
from leafscar.operations.settings import Settings
from leafscar.record.format import NotYet
from leafscar.search.runs.workers import Workers

_STAMP_LOOK_SECONDS = 15

logger = structlog.get_logger()


@dataclass(frozen=True)
class BackgroundJobs:
    settings: Settings
    ledger: Ledger
    sealer: Sealer
    checkpointer: Checkpointer
    indexer: Indexer
    workers: Workers
    refusals: Refusals
    monitor: Monitor
    stamper: Stamper
    verifier: BackgroundVerifier

    @asynccontextmanager
    async def running(self, listener: Listener) -> AsyncIterator[None]:
        with suppress(LedgerBroken, Unpublished):  # It starts all the same, to be verified and recovered.
            await once_keys_arrive(self.checkpointer.checkpoint)
        if self.checkpointer.may_serve:
            with suppress(LedgerBroken):
                await once_keys_arrive(partial(releases.announce, self.ledger))
        await self.monitor.observe(listener)
        lease = self.settings.lease_seconds
        loops = [
            _repeat("sign", self.settings.checkpoint_seconds, self.checkpointer.checkpoint),
            _repeat("keys", 5, self._reload_keys),
            _repeat("seal", 0.25, self._unless_halted(self.sealer.seal)),
            _repeat("index", 2, self._unless_halted(self.indexer.catch_up_all)),
            _repeat("claim", min(lease / 4, 0.5), self._unless_halted(self.workers.claim), self.workers.wake),
            _repeat("heartbeat", min(lease / 4, 1), self.workers.heartbeat),
            _repeat("refusals", 0.25, self._unless_halted(self.refusals.flush_when_due)),
            _repeat("observe", 1, partial(self.monitor.observe, listener)),
            _repeat("examine", 5, partial(self.monitor.examine, listener)),
        ]
        if self.stamper.ask:
            seconds = min(self.settings.stamp_seconds, _STAMP_LOOK_SECONDS)
            loops.append(_repeat("stamp", seconds, self._unless_halted(self.stamper.stamp_when_due)))
        if self.verifier.seconds:
            loops.append(
                _repeat("verify", min(self.verifier.seconds, 5), self._unless_halted(self.verifier.lead))
            )
        tasks = list(map(asyncio.create_task, loops))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.indexer.close()
            with suppress(LeafscarError, TimeoutError):
                async with asyncio.timeout(5):
                    await self.refusals.flush()
                    await self.checkpointer.checkpoint()

    async def _reload_keys(self) -> None:
        self.ledger.keys.refresh()

    def _unless_halted(self, job: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        async def guarded() -> None:
            if self.checkpointer.may_serve:
                await job()

        return guarded


async def _repeat(
    name: str, seconds: float, job: Callable[[], Awaitable[object]], wake: asyncio.Event | None = None
) -> None:
    """Runs a job in a loop. A failure is logged when it begins, not on every iteration."""
    wake, trouble = wake or asyncio.Event(), ""
    while True:
        wake.clear()
        try:
            await job()
            trouble = ""
        except NotYet:
            pass  # Another replica does it, or the health checks report it.
        except Exception as error:
            if trouble != (trouble := repr(error)):
                known = isinstance(error, LeafscarError)
                logger.error(
                    "a background job failed",
                    job=name,
                    cause=str(error) if known else None,
                    exc_info=not known,
                )
        if (task := asyncio.current_task()) and task.cancelling():
            return  # In Python 3.11, a `wait_for` inside the job can swallow the cancellation.
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await wake.wait()
