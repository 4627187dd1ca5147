"""Verification, step 1: every stream, event by event."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from leafscar.audit.verification.documents import added_by, adds_passages
from leafscar.audit.verification.findings import Finding, as_problem, warning
from leafscar.audit.verification.runs import Matched, RunCheck
from leafscar.errors import LedgerBroken, NotFound
from leafscar.ledger import Ledger, scan
from leafscar.ledger.archive import reading
from leafscar.ledger.archive.reading import Segment
from leafscar.ledger.checkpoints import in_store_thread
from leafscar.ledger.keys import KeyAwaited, once_keys_arrive
from leafscar.ledger.postgres import Connection, Statement, value
from leafscar.ledger.scan import Batch, Scanned
from leafscar.ledger.stored import StoredEvent
from leafscar.record import answers
from leafscar.record.format import Broken, Newer, check_link, is_note, name_of, run_of
from leafscar.v1.audit_pb2 import Problem, Verification
from leafscar.v1.events_pb2 import Event


class StreamCheck:
    def __init__(
        self,
        ledger: Ledger,
        connection: Connection,
        summary: Verification,
        ordered_from: int | None,
        changes: list[Statement] | None,
        matched: Matched,
    ) -> None:
        """Log positions below `ordered_from`, or with None all of them, were given by release 0.1.0.

        To `changes` it adds what each authentic event but a stream's first does to the read tables.
        """
        self._ledger, self._connection, self._summary = ledger, connection, summary
        self._ordered_from, self._changes = ordered_from, changes
        self._run_check = RunCheck(ledger, connection, summary, matched)
        self._met_newer = False
        self._last: Scanned | None = None
        self._before: Event | None = None
        """The event of `_last`, unless it is broken."""
        self._run: list[Event] | None = None
        """The stream's events so far, if it is a run and they are all authentic and understood."""
        # These wait for the end of their page, to share its queries.
        self._runs: list[list[Event]] = []
        self._documents: list[Event] = []
        self._opened: list[tuple[Event, bool]] = []

    @property
    def met_newer(self) -> bool:
        return self._met_newer or self._run_check.met_newer

    async def findings(self, batch: Batch) -> AsyncIterator[Finding]:
        try:
            if isinstance(batch, Segment):
                async for problem in self._of_files(batch):
                    yield problem
            async for finding in self._of_events(batch):
                yield finding
        except Broken as broken:
            yield as_problem(broken)
        except LedgerBroken as broken:  # A file of the archive.
            yield Problem(message=str(broken))

    async def _of_files(self, segment: Segment) -> AsyncIterator[Problem]:
        event = await self._ledger.event(self._connection, reading.STREAM, segment.seq)
        faults = reading.archive_of(self._connection).faults_of(event.runs_archived.files)
        for fault in await in_store_thread(list[str], faults):
            yield Problem(stream=event.stream, seq=event.seq, message=fault)
        if await reading.has_purged_text(self._connection, segment):
            again = f"segment {segment.number} has text that was purged. Run `leafscar archive --purge`"
            yield Problem(stream=event.stream, seq=event.seq, message=again)
        if Segment.of(event) != segment:
            raise Broken(
                event.stream, event.seq, f"the table `segments` has another segment {segment.number}"
            )

    async def _of_events(self, batch: Batch) -> AsyncIterator[Finding]:
        async for page in scan.read(self._connection, batch):
            self._summary.events += len(page)
            for scanned in page:
                if self._last is None or self._last.row.stream != scanned.row.stream:
                    await self._begin(scanned.row)
                try:
                    self._before = await self._event(scanned)
                except Broken as broken:
                    self._run = self._before = None
                    yield as_problem(broken)
                if self._last and (finding := self._order(self._last, scanned)):
                    yield finding
                self._last = scanned
            async for finding in self._of_page():
                yield finding
        self._end_stream()
        async for finding in self._of_page():
            yield finding

    async def _begin(self, row: StoredEvent) -> None:
        self._end_stream()
        self._run = [] if row.stream.startswith("runs/") else None
        if last := await scan.before(self._connection, row):
            self._last = last
            with suppress(Broken):  # Its own batch reports it.
                self._before = last.row.without_content().envelope()

    def _end_stream(self) -> None:
        if self._run:
            self._runs.append(self._run)
        self._run = self._last = self._before = None

    async def _of_page(self) -> AsyncIterator[Finding]:
        runs, documents, opened = self._runs, self._documents, self._opened
        self._runs, self._documents, self._opened = [], [], []
        if self._changes is not None:
            self._changes += scan.projected(opened)
        if runs:
            async for finding in self._run_check.findings(runs):
                yield finding
        look = partial(added_by, self._connection, self._ledger.keys, documents)
        for added in await once_keys_arrive(look) if documents else ():
            self._summary.passages += added.count
            self._summary.erased_events += added.event.erased
            self._met_newer |= added.is_newer
            if added.problem:
                yield Problem(stream=added.event.stream, seq=added.event.seq, message=added.problem)

    async def _event(self, scanned: Scanned) -> Event:
        row = scanned.row
        try:
            try:
                event = row.open(self._ledger.keys)
            except KeyAwaited:
                event = await once_keys_arrive(partial(asyncio.to_thread, row.open, self._ledger.keys))
            if row.seq > 1:
                self._opened.append((event, scanned.position is not None))
            if not row.stream.startswith("runs/"):
                await once_keys_arrive(partial(self._outside_runs, event))
        except Newer:
            self._met_newer, self._run = True, None
            event = row.envelope()
        if self._before or not self._last:  # An event that follows a broken one has nothing to be chained to.
            check_link(event, self._before)
        if scanned.leaf not in (None, event.hash):
            raise Broken(row.stream, row.seq, "the log holds another hash for it")
        if self._run is not None:
            self._run.append(event)
        return event

    async def _outside_runs(self, event: Event) -> None:
        if adds_passages(event):
            self._documents.append(event)
        elif event.HasField("answer_recorded"):
            await self._answer(event)
        elif event.stream.startswith("feedback/") and event.commitment:
            await self._check_erased_with_run(event)
        elif event.HasField("original_recorded"):
            query = "SELECT erased FROM versions WHERE version = %s"
            self._check_erased(
                event, bool(await value(self._connection, query, (event.original_recorded.version,)))
            )
        elif is_note(event):
            query = "SELECT true FROM erasures WHERE notes @> ARRAY[%s]"
            erased = await value(self._connection, query, (name_of(event.stream, event.seq),))
            self._check_erased(event, bool(erased))
        elif event.erased:
            raise Broken(event.stream, event.seq, "its content is missing, and nothing can erase that")

    def _order(self, before: Scanned, scanned: Scanned) -> Finding | None:
        if scanned.position is None or (before.position is not None and before.position < scanned.position):
            return None
        stream, seq = scanned.row.stream, scanned.row.seq
        disorder = f"it was put in the log ahead of seq {before.row.seq}"
        if self._ordered_from is not None and scanned.position >= self._ordered_from:
            return Problem(stream=stream, seq=seq, message=disorder)
        return warning(f"{disorder}, by release 0.1.0. The stream's own order is what counts", stream, seq)

    async def _answer(self, event: Event) -> None:
        await self._check_erased_with_run(event)
        histories = {}
        for run in (run_of(event), *answers.runs_cited_by([event])):
            try:
                histories[run] = await self._ledger.history(self._connection, run)
            except NotFound:
                raise Broken(
                    event.stream, event.seq, "its run lacks the event that it was checked against"
                ) from None
            except Broken:  # The check of the run reports it.
                return
        self._summary.answers += answers.check_again(event, histories[run_of(event)], histories)

    async def _check_erased_with_run(self, event: Event) -> None:
        query = "SELECT erased FROM runs WHERE name = %s"
        self._check_erased(event, bool(await value(self._connection, query, (run_of(event),))))

    def _check_erased(self, event: Event, erased: bool) -> None:
        """Checks that the event's content is gone if, and only if, an erasure removed it."""
        if event.erased != erased:
            problem = (
                "its content was erased, and is back"
                if erased
                else "its content is missing, and no erasure accounts for it"
            )
            raise Broken(event.stream, event.seq, problem)
        self._summary.erased_events += erased
