"""Verification, step 1: every stream, event by event."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from hashlib import sha256

from leafscar.audit.findings import Finding, as_problem, warning
from leafscar.corpus.folding import fold
from leafscar.errors import LedgerBroken, NotFound
from leafscar.harness.state import version_of
from leafscar.harness.view import passage_text
from leafscar.ledger import scan
from leafscar.ledger.database import Connection, rows, value
from leafscar.ledger.keys import once_keys_arrive
from leafscar.ledger.passages import passages, passages_of
from leafscar.ledger.scan import Stored
from leafscar.ledger.store import Ledger
from leafscar.record import answers
from leafscar.record.format import (
    Broken,
    Newer,
    attach,
    check_link,
    chunks_of,
    envelope,
    fact_of,
    inherited,
    is_erased_by,
    is_note,
    is_opening,
    name_of,
)
from leafscar.record.replay import check_prompts
from leafscar.v1.audit_pb2 import Problem, Verification
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import ErasureApplied

_STRAYS = """
    (SELECT stream, seq, 'there is content, but its event is missing' FROM contents c
     WHERE NOT EXISTS (SELECT FROM events e WHERE (e.stream, e.seq) = (c.stream, c.seq)) LIMIT 1000)
    UNION ALL
    (SELECT stream, seq, 'the event is neither in the log nor waiting for it' FROM events e
     WHERE NOT EXISTS (SELECT FROM log l WHERE (l.stream, l.seq) = (e.stream, e.seq))
     AND NOT EXISTS (SELECT FROM outbox o WHERE (o.stream, o.seq) = (e.stream, e.seq)) LIMIT 1000)
    UNION ALL
    (SELECT stream, seq, 'the event is in the log, or waits for it, a second time'
     FROM (SELECT stream, seq FROM log UNION ALL SELECT stream, seq FROM outbox) AS entries
     GROUP BY stream, seq HAVING count(*) > 1 LIMIT 1000)"""


class StreamCheck:
    def __init__(
        self, ledger: Ledger, connection: Connection, summary: Verification, ordered_from: int | None = None
    ) -> None:
        """Log positions below `ordered_from`, or with None all of them, were given by release 0.1.0."""
        self._ledger, self._connection, self._summary = ledger, connection, summary
        self._ordered_from = ordered_from
        self.met_newer = False
        self._run: list[Event] | None = []
        """The stream's events so far, while it is a run and they are all sound and understood."""

    async def problems(self) -> AsyncIterator[Finding]:
        """And warnings."""
        last: Stored | None = None
        before: Event | None = None
        async for page in scan.by_stream(self._connection):
            for stored in page:
                if last is None or last.row.stream != stored.row.stream:
                    if finding := await once_keys_arrive(self._of_run):
                        yield finding
                    self._run = [] if stored.row.stream.startswith("runs/") else None
                    last = before = None
                self._summary.events += 1
                try:
                    # An event that follows a broken one has nothing to be chained to.
                    check = partial(self._event, stored, before, check_chain=not last or bool(before))
                    before = await once_keys_arrive(check)
                except Broken as broken:
                    self._run = before = None
                    yield as_problem(broken)
                if last and (finding := self._order(last, stored)):
                    yield finding
                last = stored
        if finding := await once_keys_arrive(self._of_run):
            yield finding
        for stream, seq, message in await rows(self._connection, _STRAYS):
            yield Problem(stream=stream, seq=seq, message=message)

    async def _event(self, stored: Stored, before: Event | None, *, check_chain: bool) -> Event:
        row = stored.row
        try:
            event = row.open(self._ledger.keys)
            if event.WhichOneof("fact") in ("document_added", "document_rechunked"):
                await self._document(event)
            elif event.HasField("answer_recorded"):
                await self._answer(event)
            elif is_note(event):
                query = "SELECT true FROM erasures WHERE notes @> ARRAY[%s]"
                self._check_erased(
                    event, bool(await value(self._connection, query, (name_of(row.stream, row.seq),)))
                )
            elif event.erased and not row.stream.startswith("runs/"):
                raise Broken(row.stream, row.seq, "its content is missing, and nothing can erase that")
        except Newer:
            self.met_newer, self._run = True, None
            event = envelope(row.stream, row.seq, row.record, row.content)
        if check_chain:
            check_link(event, before)
        if stored.leaf not in (None, event.hash):
            raise Broken(row.stream, row.seq, "the log holds another hash for it")
        if self._run is not None:
            self._run.append(event)
        return event

    def _order(self, before: Stored, stored: Stored) -> Finding | None:
        if stored.position is None or (before.position is not None and before.position < stored.position):
            return None
        stream, seq = stored.row.stream, stored.row.seq
        disorder = f"it was put in the log ahead of seq {before.row.seq}"
        if self._ordered_from is not None and stored.position >= self._ordered_from:
            return Problem(stream=stream, seq=seq, message=disorder)
        return warning(f"{disorder}, by release 0.1.0. The stream's own order is what counts", stream, seq)

    async def _document(self, event: Event) -> None:
        """Checks the passages that this event added. Only a version's latest are in the table `chunks`."""
        added, first = fact_of(event), event.document_rechunked.first_chunk
        query = "SELECT erased, first_chunk FROM versions WHERE version = %s"
        [(erased, latest)] = await rows(self._connection, query, (added.version,)) or [(False, first)]
        commitments, folded, count = sha256(), sha256(), 0
        chunks = range(first, first + added.chunks if first < latest else 2**31 - 1)
        async for row in passages_of(self._connection, added.version, chunks):
            count += 1
            try:
                chunk = row.open(self._ledger.keys)
            except LedgerBroken:
                commitments.update(b"forged")
                continue
            commitments.update(chunk.commitment)
            folded.update(sha256(fold(passage_text(chunk.passage)).encode()).digest())
        self._summary.passages += count
        self._summary.erased_events += event.erased
        query = """SELECT sha256(coalesce(string_agg(sha256(convert_to(folded, 'UTF8')), '' ORDER BY chunk), ''))
                   FROM chunks WHERE version = %s"""
        if erased and (count or (event.commitment and not event.erased)):
            problem = "was erased, and its text is back"
        elif not erased and event.erased:
            problem = "has lost its content, and no erasure accounts for it"
        elif not erased and commitments.digest() != added.passages_hash:
            problem = "has a passage that was edited, added or removed"
        elif first >= latest and await value(self._connection, query, (added.version,)) != folded.digest():
            problem = "is not as it should be in the table `chunks`"
        else:
            return
        raise Broken(event.stream, event.seq, f"document version {added.version} {problem}")

    async def _answer(self, event: Event) -> None:
        run = event.answer_recorded.run
        self._check_erased(
            event, bool(await value(self._connection, "SELECT erased FROM runs WHERE name = %s", (run,)))
        )
        try:
            history = await self._ledger.history(self._connection, run)
        except NotFound:
            history = []
        except Broken:  # The run's own turn reports it.
            return
        self._summary.answers += answers.check_again(event, history)

    def _check_erased(self, event: Event, erased: bool) -> None:
        """That its content is gone if an erasure took it, and only then."""
        if event.erased != erased:
            problem = (
                "its content was erased, and is back"
                if erased
                else "its content is missing, and no erasure accounts for it"
            )
            raise Broken(event.stream, event.seq, problem)
        self._summary.erased_events += erased

    async def _of_run(self) -> Finding | None:
        if not (events := self._run):
            return None
        try:
            missed = await self._texts(events)
            parent = events[0].run_started.fork.run
            before = (
                inherited(events[0], await self._ledger.history(self._connection, parent)) if parent else []
            )
            self._summary.prompts += await asyncio.to_thread(check_prompts, before + events)
        except Newer:
            self.met_newer = True
            return None
        except Broken as broken:
            return as_problem(broken)
        except NotFound:
            return Problem(
                stream=events[0].stream, seq=1, message="the run that it was forked from is missing"
            )
        return missed

    async def _texts(self, events: list[Event]) -> Finding | None:
        """Warns of a run that an erasure by release 0.1.0 passed over."""
        run, chunk_ids = events[0].stream, {chunk.id for event in events for chunk in chunks_of(event)}
        found = await passages(self._connection, chunk_ids)
        query = """SELECT (SELECT erased FROM runs WHERE name = %s),
                          ARRAY(SELECT version FROM versions WHERE version = ANY (%s::int[]) AND erased)"""
        missing = [version_of(chunk_id) for chunk_id in chunk_ids - found.keys()]
        [(extent, versions)] = await rows(self._connection, query, (run, missing))
        erasure = ErasureApplied(
            versions=versions,
            erased_runs=[run] * (extent == "whole"),
            redacted_runs=[run] * (extent == "redacted"),
        )
        for event in events:
            if (
                extent
                and event.commitment
                and not event.erased
                and (extent == "whole" or not is_opening(event))
            ):
                raise Broken(run, event.seq, "its content was erased, and is back")
            attach(event, found)
            self._summary.erased_events += event.erased
            if event.erased and not is_erased_by(event, [erasure]):
                raise Broken(run, event.seq, "text is missing, and no erasure accounts for it")
        if versions and not extent:
            return warning(
                f"it was shown document version {min(versions)}, whose erasure did not reach it. "
                "Erase that document again, or this run",
                run,
            )
        return None
