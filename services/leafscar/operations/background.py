"""A replica's background jobs. Any replica may run each of them, and only the verifier needs a leader."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from leafscar.audit.verification.background import BackgroundVerifier
from leafscar.corpus.graphs import Graphs
from leafscar.corpus.index.indexer import Indexer
from leafscar.doors.grpc.listener import Listener
from leafscar.errors import LeafscarError, LedgerBroken
from leafscar.governance.access.refusals import Refusals
from leafscar.ledger import Ledger, Sealer, changes, releases
from leafscar.ledger.checkpoints import Checkpointer, Stamper, Unpublished
from leafscar.ledger.keys import once_keys_arrive
from leafscar.operations.archiving import Archiver
from leafscar.operations.health.monitor import Monitor
from leafscar.operations.jobs import Job
from leafscar.operations.purge import Purger
from leafscar.operations.settings import Settings
from leafscar.search.runs.workers import Workers
from leafscar.search.set_up import SetUps

_STAMP_LOOK_SECONDS, _ARCHIVE_SECONDS = 15, 600
_PROBE_TIMEOUT_SECONDS = 12  # For a server that hangs. TCP notices a vanished host sooner.
_PASS_TIMEOUT_SECONDS = 600  # Beyond the interval between passes of the verification.


@dataclass(frozen=True)
class BackgroundJobs:
    settings: Settings
    ledger: Ledger
    sealer: Sealer
    checkpointer: Checkpointer
    indexer: Indexer
    graphs: Graphs
    workers: Workers
    refusals: Refusals
    monitor: Monitor
    stamper: Stamper
    verifier: BackgroundVerifier
    set_ups: SetUps
    archiver: Archiver
    purger: Purger

    @asynccontextmanager
    async def running(self, listener: Listener) -> AsyncIterator[None]:
        with suppress(LedgerBroken, Unpublished):  # It starts all the same, to be verified and recovered.
            await once_keys_arrive(self.checkpointer.checkpoint)
        if self.checkpointer.may_serve:
            with suppress(LedgerBroken):
                await once_keys_arrive(partial(releases.announce, self.ledger))
                await once_keys_arrive(partial(changes.announce, self.ledger, self.set_ups.present.parts))
        await self.monitor.observe()
        await self.monitor.probe(listener)
        tasks = [asyncio.create_task(job.repeat()) for job in self._jobs(listener)]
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

    def _jobs(self, listener: Listener) -> Iterator[Job]:
        lease = self.settings.lease_seconds
        yield Job("sign", self.settings.checkpoint_seconds, self.checkpointer.checkpoint)
        yield Job("keys", 5, self._reload_keys)
        yield Job("seal", 0.25, self._unless_halted(self.sealer.seal))
        yield Job("index", 2, self._unless_halted(self.indexer.catch_up_all))
        yield Job(
            "claim", min(lease / 4, 0.5), self._unless_halted(self.workers.claim), wake=self.workers.wake
        )
        yield Job("heartbeat", min(lease / 4, 1), self.workers.heartbeat)
        yield Job("refusals", 0.25, self._unless_halted(self.refusals.flush_when_due))
        yield Job("probe", 1, partial(self.monitor.probe, listener), timeout=_PROBE_TIMEOUT_SECONDS)
        yield Job("observe", 1, self.monitor.observe)
        yield Job("examine", 5, partial(self.monitor.examine, listener))
        purge, archive = map(self._unless_halted, (self.purger.when_due, self.archiver.when_due))
        pause = min(max(self.settings.purge_seconds / 4, 0.25), 30)
        yield Job("purge", pause, purge, progress=lambda: self.purger.lease.beats)
        graphs = self._unless_halted(self.graphs.when_due)
        yield Job("graphs", 2, graphs, progress=lambda: self.graphs.lease.beats)
        if self.settings.archive_days:
            yield Job(
                "archive", _ARCHIVE_SECONDS, archive, timeout=600, progress=lambda: self.archiver.segments
            )
        if self.stamper.ask:
            seconds = min(self.settings.stamp_seconds, _STAMP_LOOK_SECONDS)
            yield Job("stamp", seconds, self._unless_halted(self.stamper.stamp_when_due))
        if seconds := self.verifier.seconds:
            yield Job(
                "verify",
                min(seconds, 5),
                self._unless_halted(self.verifier.lead),
                timeout=seconds + _PASS_TIMEOUT_SECONDS,
                progress=self.monitor.verifications,
            )

    async def _reload_keys(self) -> None:
        self.ledger.keys.refresh()

    def _unless_halted(self, job: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        async def guarded() -> None:
            if self.checkpointer.may_serve:
                await job()

        return guarded
