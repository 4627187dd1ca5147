"""Verification, step 1: every stream, event by event."""

import asyncio
from collections.abc import AsyncIterator
from hashlib import sha256

from leafscar.audit.replay import check_prompts
from leafscar.errors import LedgerBroken, NotFound
from leafscar.harness.state import version_of
from leafscar.harness.view import passage_text
from leafscar.ledger.database import Connection, rows, value
from leafscar.ledger.format import Broken, attach, check_link, chunks_of, is_erased_by, is_opening
from leafscar.ledger.passages import passages, passages_of
from leafscar.ledger.scan import PAGE
from leafscar.ledger.store import ROW, Ledger, Row, inherited
from leafscar.retrieval.patterns import fold
from leafscar.v1.audit_pb2 import Problem, Verification
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import ErasureApplied

_EVENTS = f"""
    SELECT {ROW}, (SELECT hash FROM log l WHERE (l.stream, l.seq) = (e.stream, e.seq))
    FROM (SELECT * FROM events WHERE (stream, seq) > (%s, %s) ORDER BY stream, seq LIMIT %s) e
    LEFT JOIN LATERAL (SELECT salt, body FROM contents c WHERE (c.stream, c.seq) = (e.stream, e.seq) LIMIT 1) c ON true
    ORDER BY stream, seq"""
_STRAYS = """
    (SELECT stream, seq, 'there is content, but its event is missing' FROM contents c
     WHERE NOT EXISTS (SELECT FROM events e WHERE (e.stream, e.seq) = (c.stream, c.seq)) LIMIT 1000)
    UNION ALL
    (SELECT stream, seq, 'the event is neither in the log nor waiting for it' FROM events e
     WHERE NOT EXISTS (SELECT FROM log l WHERE (l.stream, l.seq) = (e.stream, e.seq))
     AND NOT EXISTS (SELECT FROM outbox o WHERE (o.stream, o.seq) = (e.stream, e.seq)) LIMIT 1000)"""


class StreamCheck:
    def __init__(self, ledger: Ledger, connection: Connection, summary: Verification) -> None:
        self._ledger, self._connection, self._summary = ledger, connection, summary

    async def problems(self) -> AsyncIterator[Problem]:
        run: list[Event] = []
        before: Event | None = None
        stream, seq, sound = "", 0, True
        while page := await rows(self._connection, _EVENTS, (stream, seq, PAGE)):
            for *columns, logged in page:
                row = Row(*columns)
                if row.stream != stream:
                    if problem := await self._of_run(run):
                        yield problem
                    run, before, sound = [], None, True
                stream, seq = row.stream, row.seq
                self._summary.events += 1
                try:
                    before = await self._event(row, logged, before, check_chain=sound or before is not None)
                    if sound and stream.startswith("runs/"):
                        run.append(before)
                except Broken as broken:
                    run, before, sound = [], None, False
                    yield as_problem(broken)
        if problem := await self._of_run(run):
            yield problem
        for stream, seq, message in await rows(self._connection, _STRAYS):
            yield Problem(stream=stream, seq=seq, message=message)

    async def _event(
        self, row: Row, logged: bytes | None, before: Event | None, *, check_chain: bool
    ) -> Event:
        event = row.open(self._ledger.keys)
        if check_chain:
            check_link(event, before)
        if logged not in (None, event.hash):
            raise Broken(row.stream, row.seq, "the log holds another hash for it")
        if event.HasField("document_added"):
            await self._document(event)
        elif event.erased and not row.stream.startswith("runs/"):
            raise Broken(row.stream, row.seq, "its content is missing, and nothing can erase that")
        return event

    async def _document(self, event: Event) -> None:
        added = event.document_added
        erased = await value(
            self._connection, "SELECT erased FROM versions WHERE version = %s", (added.version,)
        )
        commitments, folded, count = sha256(), sha256(), 0
        async for row in passages_of(self._connection, added.version):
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
        if erased and (count or not event.erased):
            problem = "was erased, and its text is back"
        elif not erased and event.erased:
            problem = "has lost its content, and no erasure accounts for it"
        elif not erased and commitments.digest() != added.passages_hash:
            problem = "has a passage that was edited, added or removed"
        elif await value(self._connection, query, (added.version,)) != folded.digest():
            problem = "is not as it should be in the table `chunks`"
        else:
            return
        raise Broken(event.stream, event.seq, f"document version {added.version} {problem}")

    async def _of_run(self, events: list[Event]) -> Problem | None:
        """`events` is empty where the stream is no run, or has had a problem already."""
        try:
            if events:
                await self._texts(events)
                parent = events[0].run_started.fork.run
                before = (
                    inherited(events[0], await self._ledger.history(self._connection, parent))
                    if parent
                    else []
                )
                self._summary.prompts += await asyncio.to_thread(check_prompts, before + events)
        except Broken as broken:
            return as_problem(broken)
        except NotFound:
            return Problem(
                stream=events[0].stream, seq=1, message="the run that it was forked from is missing"
            )
        return None

    async def _texts(self, events: list[Event]) -> None:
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


def as_problem(broken: Broken) -> Problem:
    return Problem(stream=broken.stream, seq=broken.seq, message=broken.problem)
