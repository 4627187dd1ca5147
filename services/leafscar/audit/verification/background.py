"""Verification in the background.

Each pass checks the events that are new since the last, and then the next range of the old ones. Less often, and beside
the passes, all that Postgres has is verified in one snapshot, which alone can check the read tables. The work is
done in processes of low priority, so that searches come first.
"""

import asyncio
import time
from contextlib import aclosing, closing
from dataclasses import dataclass

import structlog

from leafscar.audit.verification.findings import warning
from leafscar.audit.verification.pool import JobPool
from leafscar.audit.verification.verifier import Tally, Verifier
from leafscar.errors import LeafscarError
from leafscar.ledger import Author, Ledger, log, verifications
from leafscar.ledger.checkpoints import Checkpointer, Published, Unpublished, in_store_thread
from leafscar.ledger.postgres import Connection, value
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import LedgerVerified

_NICENESS = 10  # A tenth of a busy core. With less, the passes would fall behind a busy replica.
_MOST_NEW = 100_000  # For one pass. If more are waiting, the next begins at once.
_LOCK = "hashtextextended('background verification', 0)"
_LEAD = f"SELECT pg_try_advisory_lock({_LOCK}), set_config('idle_session_timeout', %s, false)"
_LEAD_BEHIND_A_POOLER = f"""SELECT pg_try_advisory_xact_lock({_LOCK}),
                                   set_config('idle_in_transaction_session_timeout', %s, true)"""
_IDLE_SECONDS = 300  # Beyond the interval. After that Postgres takes the lead from a replica that has frozen.

logger = structlog.get_logger()


@dataclass(frozen=True)
class BackgroundVerifier:
    ledger: Ledger
    published: Published
    verifier: Verifier
    checkpointer: Checkpointer
    seconds: float
    """The interval from the start of one pass to the start of the next."""
    old_per_second: int
    whole_seconds: float
    """0 for never."""

    async def lead(self) -> None:
        """Verifies as the leader until the service halts. Returns at once if another replica leads."""
        await asyncio.sleep(min(self.seconds, 10))  # A replica that is starting has other work.
        async with self.ledger.database.session() as lease, lease.with_settings():
            timeout = str(int(min(self.seconds + _IDLE_SECONDS, 86_400) * 1000))
            if await value(lease, _LEAD_BEHIND_A_POOLER if lease.shares_sessions else _LEAD, (timeout,)):
                await self._while_leading(lease)

    async def _while_leading(self, lease: Connection) -> None:
        wholes = asyncio.create_task(self._wholes())
        try:
            with closing(JobPool(1, niceness=_NICENESS)) as pool:
                while not self.checkpointer.halted:
                    due = time.monotonic() + self.seconds
                    await lease.execute("SELECT")  # It reads no table, so it keeps no lock on one.
                    if await self._pass(pool):
                        await asyncio.sleep(due - time.monotonic())
        finally:
            wholes.cancel()
            await asyncio.gather(wholes, return_exceptions=True)

    async def _pass(self, pool: JobPool) -> bool:
        """Runs one pass, and returns whether it has caught up with the log."""
        async with self.ledger.database.connection() as connection:
            last = await verifications.last(self.ledger.keys, connection)
            size = await log.size(connection)
        standing, stride = last.ledger_verified, max(int(self.old_per_second * self.seconds), 1)
        # What came before the first pass is old.
        start = min(standing.checked_to or max(size - stride, 0), size)
        new = range(start, min(size, start + _MOST_NEW))
        old = range(walked := min(standing.walked_to, start), min(walked + stride, start))
        tally = Tally()
        try:
            newest = await in_store_thread(self.published.newest_sizes)
        except Unpublished as trouble:  # The events can be checked without.
            newest = {}
            tally.count(warning(str(trouble)))
        for span in filter(None, (new, old)):
            await self._check(pool, newest, tally, span)
        done = tally.as_fact(whole=False)
        done.checked_to, done.walked_to = new.stop, old.stop if old.stop < start else 0
        if not done.walked_to:
            done.lap_time.FromNanoseconds(time.time_ns())
        await self._record(done, last)
        return new.stop == size

    async def _wholes(self) -> None:
        while self.whole_seconds:
            await asyncio.sleep(self.seconds)
            try:
                async with self.ledger.database.connection() as connection:
                    last = await verifications.last(self.ledger.keys, connection)
                if time.time() >= last.ledger_verified.whole_time.seconds + self.whole_seconds:
                    tally, newest = Tally(), await in_store_thread(self.published.newest_sizes)
                    with closing(JobPool(1, niceness=_NICENESS)) as pool:
                        await self._check(pool, newest, tally, None)
                    await self._record(tally.as_fact(whole=True), last)
            except Exception as error:
                known = isinstance(error, LeafscarError)
                logger.error(
                    "the whole verification did not end",
                    cause=str(error) if known else None,
                    exc_info=not known,
                )
                await asyncio.sleep(self.whole_seconds / 24)

    async def _check(self, pool: JobPool, newest: dict[int, int], tally: Tally, span: range | None) -> None:
        async with aclosing(
            self.verifier.findings(pool, newest, tally.summary, span, routine=True)
        ) as findings:
            async for finding in findings:
                tally.count(finding)

    async def _record(self, done: LedgerVerified, began_after: Event) -> None:
        if done.problems:  # Logged first, since whoever edited the ledger may also stop the append.
            logger.error("the ledger does not verify", problems=done.problems, first=done.content.problem)
        if not self.checkpointer.halted:
            await verifications.append(self.ledger, Author(), done, began_after=began_after.seq)
