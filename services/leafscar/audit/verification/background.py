"""Verification that nobody has to ask for.

Each pass checks the events that are new since the last, and then the next stretch of the old ones. Less often,
and beside the passes, the whole ledger is verified in one snapshot, which alone can check the read tables.
The work is done in processes of low priority, so that searches come first.
"""

import asyncio
import time
from contextlib import aclosing
from dataclasses import dataclass

import structlog

from leafscar.audit.verification.findings import warning
from leafscar.audit.verification.pool import Crew
from leafscar.audit.verification.verifier import Tally, Verifier
from leafscar.errors import LeafscarError
from leafscar.ledger import tree, verifications
from leafscar.ledger.checkpoints.checkpointer import Checkpointer
from leafscar.ledger.checkpoints.stores import Unpublished, in_store_thread
from leafscar.ledger.postgres.database import Connection, value
from leafscar.ledger.writer import Author
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import LedgerVerified

_NICENESS = 10  # A tenth of a busy core. With less, the passes would fall behind a busy replica.
_MOST_NEW = 100_000  # For one pass. If more are waiting, the next begins at once.
_LEAD = "SELECT pg_try_advisory_lock(hashtextextended('patrol', 0)), set_config('idle_session_timeout', %s, false)"
_LEAD_BEHIND_A_POOLER = """SELECT pg_try_advisory_xact_lock(hashtextextended('patrol', 0)),
                                  set_config('idle_in_transaction_session_timeout', %s, true)"""
_IDLE_SECONDS = 300  # Beyond the interval. After that Postgres takes the lead from a replica that has frozen.

log = structlog.get_logger()


@dataclass(frozen=True)
class BackgroundVerifier:
    verifier: Verifier
    checkpointer: Checkpointer
    seconds: float
    """From the start of one pass to that of the next."""
    old_per_second: int
    whole_seconds: float
    """0 for never."""

    async def lead(self) -> None:
        """Returns at once if another replica leads, and else only when the service halts."""
        await asyncio.sleep(min(self.seconds, 10))  # A replica that is starting has other work.
        async with self.verifier.ledger.database.session() as lease, lease.with_settings():
            timeout = str(int(min(self.seconds + _IDLE_SECONDS, 86_400) * 1000))
            if await value(lease, _LEAD_BEHIND_A_POOLER if lease.shares_sessions else _LEAD, (timeout,)):
                await self._while_leading(lease)

    async def _while_leading(self, lease: Connection) -> None:
        wholes = asyncio.create_task(self._wholes())
        try:
            async with Crew(1, niceness=_NICENESS) as crew:
                while not self.checkpointer.halted:
                    due = time.monotonic() + self.seconds
                    await lease.execute("SELECT")  # It reads no table, so it keeps no lock on one.
                    if await self._pass(crew):
                        await asyncio.sleep(due - time.monotonic())
        finally:
            wholes.cancel()
            await asyncio.gather(wholes, return_exceptions=True)

    async def _pass(self, crew: Crew) -> bool:
        """Returns whether it has caught up."""
        async with self.verifier.ledger.database.connection() as connection:
            last = await verifications.last(self.verifier.ledger.keys, connection)
            size = await tree.size(connection)
        standing, stride = last.ledger_verified, max(int(self.old_per_second * self.seconds), 1)
        # What came before the first pass is old.
        start = min(standing.checked_to or max(size - stride, 0), size)
        new = range(start, min(size, start + _MOST_NEW))
        old = range(walked := min(standing.walked_to, start), min(walked + stride, start))
        tally = Tally()
        try:
            newest = await in_store_thread(self.verifier.published.newest_sizes)
        except Unpublished as trouble:  # The events can be checked without.
            newest = {}
            tally.count(warning(str(trouble)))
        for span in filter(None, (new, old)):
            await self._check(crew, newest, tally, span)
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
                async with self.verifier.ledger.database.connection() as connection:
                    last = await verifications.last(self.verifier.ledger.keys, connection)
                if time.time() >= last.ledger_verified.whole_time.seconds + self.whole_seconds:
                    tally, newest = Tally(), await in_store_thread(self.verifier.published.newest_sizes)
                    async with Crew(1, niceness=_NICENESS) as crew:
                        await self._check(crew, newest, tally, None)
                    await self._record(tally.as_fact(whole=True), last)
            except Exception as error:
                known = isinstance(error, LeafscarError)
                log.error(
                    "the whole verification did not end",
                    cause=str(error) if known else None,
                    exc_info=not known,
                )
                await asyncio.sleep(self.whole_seconds / 24)

    async def _check(self, crew: Crew, newest: dict[int, int], tally: Tally, span: range | None) -> None:
        async with aclosing(self.verifier.findings(crew, newest, tally.summary, span)) as findings:
            async for finding in findings:
                tally.count(finding)

    async def _record(self, done: LedgerVerified, began_after: Event) -> None:
        if done.problems:  # Said first, for whoever edited the ledger may also stop the append.
            log.error("the ledger does not verify", problems=done.problems, first=done.content.problem)
        if not self.checkpointer.halted:
            await verifications.record(self.verifier.ledger, Author(), done, began_after=began_after.seq)
