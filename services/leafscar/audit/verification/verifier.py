"""Checks the ledger in one snapshot, on every core, and in constant memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping
from contextlib import aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from datetime import UTC
from functools import lru_cache, partial
from typing import Any, TypeVar

from leafscar.audit.verification.findings import Finding, located, warning
from leafscar.audit.verification.log import LogCheck
from leafscar.audit.verification.pool import Job, JobPool
from leafscar.audit.verification.runs import Matched
from leafscar.audit.verification.streams import StreamCheck
from leafscar.audit.verification.tables import changes_of_firsts, derive, differences, shadow_tables
from leafscar.errors import InvalidArgument, LedgerBroken
from leafscar.ledger import Author, Ledger, Sealer, log, releases, scan, verifications
from leafscar.ledger.archive import reading
from leafscar.ledger.checkpoints import Checkpointer, Published, Unpublished, in_store_thread
from leafscar.ledger.keys import once_keys_arrive
from leafscar.ledger.postgres import Connection, Statement, value
from leafscar.ledger.scan import Batch
from leafscar.processes import cores
from leafscar.record.format import NotYet, short_id
from leafscar.v1.audit_pb2 import Problem, Verification, VerifyLedgerRequest, VerifyLedgerResponse
from leafscar.v1.retention_pb2 import Progress
from leafscar.v1.service_facts_pb2 import LedgerVerified, ReleaseStarted

T = TypeVar("T")

_MOST_REPORTED = 1000  # Of problems, and of warnings.
_MOST_PROCESSES = 16  # One connection applies what they all find, and cannot keep up with more.
_WORTH_A_PROCESS = 5000  # So many events take as long as it does to start one.
_COUNTS = "events", "passages", "prompts", "erased_events", "answers"
_NO_TABLES = (
    "The read tables, and rows that no entry of the log points to, were not checked: that needs all events."
)


@dataclass
class Tally:
    """What one verification has found so far."""

    summary: Verification = field(default_factory=Verification)
    first_problem: str = ""

    def count(self, finding: Finding) -> VerifyLedgerResponse | None:
        """Counts a finding and returns its response, or None if too many of its kind have been reported."""
        summary = self.summary
        if isinstance(finding, Problem):
            summary.problems += 1
            self.first_problem = self.first_problem or located(finding)
            return VerifyLedgerResponse(problem=finding) if summary.problems <= _MOST_REPORTED else None
        summary.warnings += finding.HasField("warning")
        return None if finding.HasField("warning") and summary.warnings > _MOST_REPORTED else finding

    def as_fact(self, *, whole: bool) -> LedgerVerified:
        summary = self.summary
        return LedgerVerified(
            whole=whole,
            events=summary.events,
            problems=summary.problems,
            warnings=summary.warnings,
            content=LedgerVerified.Content(problem=self.first_problem) if summary.problems else None,
        )


@dataclass(frozen=True)
class Verifier:
    ledger: Ledger
    sealer: Sealer
    checkpointer: Checkpointer
    published: Published
    processes: int | None = None
    """By default, one for each core."""

    async def verify(
        self, request: VerifyLedgerRequest, author: Author
    ) -> AsyncIterator[VerifyLedgerResponse]:
        """Verifies the ledger or a period, after signing a new checkpoint. A whole verification is recorded."""
        tally = Tally()
        span = await self._span(request)
        if trouble := await _checkpoint(self.checkpointer):
            tally.count(finding := warning(f"no new checkpoint could be made. {trouble}"))
            yield finding
        async with self.ledger.database.connection() as connection:
            events = await log.size(connection) if span is None else len(span)
            began_after = await verifications.count(connection)
        newest = await in_store_thread(self.published.newest_sizes)
        processes = min(self.processes or cores(), _MOST_PROCESSES, events // _WORTH_A_PROCESS)
        with closing(JobPool(processes)) as pool:
            async with aclosing(self.findings(pool, newest, tally.summary, span)) as found:
                async for each in found:
                    response = tally.count(each)
                    if response and (request.with_progress or not response.HasField("progress")):
                        yield response
        if span is None and not self.checkpointer.halted:
            with suppress(NotYet):
                fact = tally.as_fact(whole=True)
                await verifications.append(self.ledger, author, fact, began_after=began_after)
        tally.summary.ok = not tally.summary.problems
        if span is not None:
            tally.summary.not_checked.append(_NO_TABLES)
        yield VerifyLedgerResponse(summary=tally.summary)

    async def findings(
        self,
        pool: JobPool,
        newest: Mapping[int, int],
        summary: Verification,
        span: range | None = None,
        *,
        routine: bool = False,
    ) -> AsyncGenerator[Finding, None]:
        """Yields the findings for these log positions, or else for everything. Use it in `aclosing`.

        A `routine` check of everything leaves the archive to the walk through the old positions.

        `newest` must be read first: a checkpoint published after the snapshot may cover events that the snapshot lacks.
        """
        async with self.ledger.database.snapshot() as connection:
            moment = await value(connection, "SELECT pg_export_snapshot()")
            started = await self._releases(connection)
            tables = span is None and not any(map(releases.is_newer, started))
            batch_jobs = _BatchJobs(
                self.ledger, moment, started[0].log_size if started else None, tables, routine
            )
            left_out = await reading.segments(connection) if routine and span is None else []
            start = max((each.last_position for each in left_out), default=0)
            total, met_newer = await log.size(connection) if span is None else len(span), False
            if tables:
                await shadow_tables(connection)
            # 2. Meanwhile, in log order: positions, the tree and the checkpoints.
            async with _meanwhile(self._of_log(moment, summary, newest, span, start)) as of_log:
                # 1. Stream by stream: MACs, chains, order in the log, commitments, erasures and prompts.
                async with aclosing(pool.map(batch_jobs.jobs(connection, span))) as results:
                    async for result in results:
                        for finding in result.findings:
                            yield finding
                        for name in _COUNTS:
                            setattr(summary, name, getattr(summary, name) + getattr(result.summary, name))
                        if not (met_newer := met_newer or result.met_newer):
                            await derive(connection, result.changes)
                        yield VerifyLedgerResponse(
                            progress=Progress(done=min(summary.events, total), total=total)
                        )
                for finding in await of_log:
                    yield finding
            # 3. The rebuilt read tables equal those in use. Step 1 trusted those in use to say what was erased.
            if met_newer or (span is None and not tables):
                yield warning(
                    "a newer release has written to this ledger, so its events' text and prompts, and the read "
                    "tables, were not checked. Verify on a replica of that release"
                )
            elif tables:
                async for problem in differences(connection, but_archived=bool(left_out)):
                    yield problem

    async def _of_log(
        self, moment: str, summary: Verification, newest: Mapping[int, int], span: range | None, start: int
    ) -> list[Finding]:
        found: list[Finding] = []
        async with self.ledger.database.snapshot(of=moment) as connection:
            check = LogCheck(self.ledger, self.published, connection, summary, newest, span, start)
            try:
                async for finding in check.findings():
                    found.append(finding)
            except LedgerBroken as broken:
                found.append(Problem(message=str(broken)))
        return found

    async def _span(self, request: VerifyLedgerRequest) -> range | None:
        since = request.since.ToDatetime(UTC) if request.HasField("since") else None
        until = request.until.ToDatetime(UTC) if request.HasField("until") else None
        if not (since or until):
            return None
        if since and until and since > until:
            raise InvalidArgument("`since` is later than `until`, so there is nothing to verify.")
        async with self.ledger.database.connection() as connection:
            if not self.checkpointer.halted:
                await self.sealer.catch_up_on(connection)
            return await scan.positions_of(connection, self.ledger.keys, since, until)

    async def _releases(self, connection: Connection) -> list[ReleaseStarted]:
        try:
            return await once_keys_arrive(partial(releases.started, self.ledger, connection))
        except LedgerBroken:  # Step 1 says where.
            return []


@dataclass
class _BatchResult:
    """The result of checking one batch."""

    summary: Verification = field(default_factory=Verification)
    findings: list[Finding] = field(default_factory=list)
    changes: list[Statement] = field(default_factory=list)
    met_newer: bool = False


@dataclass(frozen=True)
class _BatchJobs:
    """Step 1 as jobs for a pool."""

    ledger: Ledger
    moment: str
    ordered_from: int | None
    for_tables: bool
    routine: bool
    token: str = field(default_factory=short_id)
    """Identifies this verification. `moment` cannot, because Postgres may reuse a snapshot's name."""

    async def jobs(self, connection: Connection, span: range | None) -> AsyncIterator[Job[_BatchResult]]:
        if self.for_tables:
            async for batch in scan.of_everything(connection, firsts=True, archived=not self.routine):
                yield partial(self.firsts, batch)
        batches = (
            scan.of_everything(connection, archived=not self.routine)
            if span is None
            else scan.of_positions(connection, span, is_a_stride=self.routine)
        )
        async for batch in batches:
            yield partial(self.check, batch)

    async def firsts(self, batch: Batch) -> _BatchResult:
        async with self.ledger.database.snapshot(of=self.moment) as connection:
            return _BatchResult(
                changes=await once_keys_arrive(partial(changes_of_firsts, self.ledger, connection, batch))
            )

    async def check(self, batch: Batch) -> _BatchResult:
        result = _BatchResult()
        changes = result.changes if self.for_tables else None
        async with self.ledger.database.snapshot(of=self.moment) as connection:
            check = StreamCheck(
                self.ledger, connection, result.summary, self.ordered_from, changes, _matched(self.token)
            )
            result.findings = [finding async for finding in check.findings(batch)]
        result.met_newer = check.met_newer
        return result


@lru_cache(maxsize=1)
def _matched(token: str) -> Matched:
    """This process's cache of matched passages, shared by the jobs of one verification."""
    return set()


@asynccontextmanager
async def _meanwhile(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _checkpoint(checkpointer: Checkpointer) -> Unpublished | None:
    try:
        with suppress(LedgerBroken):  # The verification will say where.
            await once_keys_arrive(checkpointer.checkpoint)
    except Unpublished as trouble:
        return trouble
    return None
