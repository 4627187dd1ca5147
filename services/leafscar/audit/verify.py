"""Checks the whole ledger in one snapshot, and in constant memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from leafscar.audit.findings import Finding, warning
from leafscar.audit.verify_log import LogCheck
from leafscar.audit.verify_streams import StreamCheck
from leafscar.audit.verify_tables import derive, differences
from leafscar.errors import LedgerBroken
from leafscar.ledger import releases
from leafscar.ledger.database import Connection
from leafscar.ledger.keys import once_keys_arrive
from leafscar.ledger.notary import Notary
from leafscar.ledger.published import Published, Unpublished
from leafscar.ledger.store import Ledger
from leafscar.v1.audit_pb2 import Problem, Verification, VerifyLedgerResponse
from leafscar.v1.service_facts_pb2 import ReleaseStarted

_MOST_REPORTED = 1000  # Of problems, and of warnings.


@dataclass(frozen=True)
class Verifier:
    ledger: Ledger
    published: Published

    async def verify(self, notary: Notary | None = None) -> AsyncIterator[VerifyLedgerResponse]:
        """With a `notary`, it first puts what is new under a checkpoint."""
        summary = Verification()
        if notary and (trouble := await _checkpoint(notary)):
            summary.warnings += 1
            yield warning(f"no new checkpoint could be made. {trouble}")
        async for finding in self._findings(summary):
            if isinstance(finding, Problem):
                summary.problems += 1
                if summary.problems <= _MOST_REPORTED:
                    yield VerifyLedgerResponse(problem=finding)
            else:
                summary.warnings += finding.HasField("warning")
                if summary.warnings <= _MOST_REPORTED or finding.HasField("recovery"):
                    yield finding
        summary.ok = not summary.problems
        yield VerifyLedgerResponse(summary=summary)

    async def _findings(self, summary: Verification) -> AsyncIterator[Finding]:
        # A checkpoint that is published after the snapshot may cover events that the snapshot lacks.
        newest = await asyncio.to_thread(self.published.newest_sizes)
        async with self.ledger.database.session() as connection, connection.transaction(force_rollback=True):
            await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
            started = await self._releases(connection)
            # 1. Stream by stream: MACs, chains, order in the log, commitments, erasures and prompts.
            streams = StreamCheck(self.ledger, connection, summary, started[0].log_size if started else None)
            async for finding in streams.problems():
                yield finding
            # 2. In log order: positions, the tree and the checkpoints.
            try:
                log = LogCheck(self.ledger, self.published, connection, summary, newest)
                async for finding in log.findings():
                    yield finding
            except LedgerBroken as broken:
                yield Problem(message=str(broken))
                return
            # 3. The read tables, made again, equal those in use. Step 1 took their word for what was erased.
            if streams.met_newer or any(map(releases.is_newer, started)):
                yield warning(
                    "a newer release has written to this ledger, so its events' text and prompts, and the read "
                    "tables, were not checked. Verify on a replica of that release"
                )
                return
            await derive(self.ledger, connection)
            async for problem in differences(connection):
                yield problem

    async def _releases(self, connection: Connection) -> list[ReleaseStarted]:
        try:
            return await once_keys_arrive(partial(releases.started, self.ledger, connection))
        except LedgerBroken:  # Step 1 says where.
            return []


async def _checkpoint(notary: Notary) -> Unpublished | None:
    try:
        with suppress(LedgerBroken):  # The verification will say where.
            await once_keys_arrive(notary.checkpoint)
    except Unpublished as trouble:
        return trouble
    return None
