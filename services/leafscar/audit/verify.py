"""Checks the whole ledger in one snapshot, and in constant memory."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from leafscar.audit.verify_log import LogCheck
from leafscar.audit.verify_streams import StreamCheck
from leafscar.audit.verify_tables import differences, shadow_tables
from leafscar.errors import LedgerBroken
from leafscar.ledger.published import Published
from leafscar.ledger.store import Ledger
from leafscar.v1.audit_pb2 import Problem, Verification, VerifyLedgerResponse
from leafscar.v1.events_pb2 import Event

_MOST_REPORTED = 1000


@dataclass(frozen=True)
class Verifier:
    ledger: Ledger
    published: Published

    async def verify(self) -> AsyncIterator[VerifyLedgerResponse]:
        summary = Verification()
        async for finding in self._findings(summary):
            if isinstance(finding, Event):
                yield VerifyLedgerResponse(recovery=finding)
                continue
            summary.problems += 1
            if summary.problems <= _MOST_REPORTED:
                yield VerifyLedgerResponse(problem=finding)
        summary.ok = not summary.problems
        yield VerifyLedgerResponse(summary=summary)

    async def _findings(self, summary: Verification) -> AsyncIterator[Problem | Event]:
        # A checkpoint that is published after the snapshot may cover events that the snapshot lacks.
        newest = await asyncio.to_thread(self.published.newest_sizes)
        async with self.ledger.database.session() as connection, connection.transaction(force_rollback=True):
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
            # 1. Stream by stream: MACs, chains, commitments, erasures and prompts.
            async for problem in StreamCheck(self.ledger, connection, summary).problems():
                yield problem
            # 2. In log order: positions, the tree and the checkpoints. The read tables are made again.
            await shadow_tables(connection)
            try:
                async for finding in LogCheck(
                    self.ledger, self.published, connection, summary, newest
                ).findings():
                    yield finding
            except LedgerBroken as broken:
                yield Problem(message=str(broken))
                return
            # 3. The read tables that are in use equal those. Step 1 took their word for what was erased.
            async for problem in differences(connection):
                yield problem
