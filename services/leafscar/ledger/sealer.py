"""Gives each committed event a dense position in the log.

Appends take no global lock, so they commit in any order. Readers follow positions, which are given
only to what has committed, and so never skip a late commit.

An event is sealed only after the one before it in its stream. So one that this replica cannot read holds
back the rest of its stream, for a replica that can.
"""

from collections.abc import Mapping, Sequence

import structlog
from psycopg.rows import TupleRow
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from leafscar.ledger import log, tree
from leafscar.ledger.postgres import Connection, execute_all, int_array, lock, rows, text_array, value
from leafscar.ledger.postgres.arrays import ByteaArray
from leafscar.ledger.projections import audit
from leafscar.ledger.store import Ledger
from leafscar.ledger.stored import StoredEvent
from leafscar.record.format import Broken, NotYet
from leafscar.v1.events_pb2 import Event

Held = dict[str, Broken | NotYet]
"""The streams that could not be sealed, each with the cause."""

_BATCH = 500
_PATIENCE_SECONDS = 3  # Every replica seals four times a second.
_WAITING = """
    SELECT id, stream, seq, key_id, mac, record,
           ARRAY(SELECT seq FROM log l WHERE l.stream = o.stream AND l.seq BETWEEN o.seq - 1 AND o.seq)
           || CASE WHEN o.seq > 1 AND split_part(o.stream, '/', 1) IN ('answers', 'feedback')
                   THEN archived_events(o.stream) END
    FROM (SELECT * FROM outbox WHERE id > %s AND id <= %s ORDER BY id LIMIT %s) o
    LEFT JOIN LATERAL (SELECT key_id, mac, record FROM events e
                       WHERE (e.stream, e.seq) = (o.stream, o.seq) LIMIT 1) e ON true
    ORDER BY id"""
_OF_CORPUS = """
    SELECT s FROM unnest(%(streams)s::text[]) AS s
    WHERE starts_with(s, %(corpus)s)
    OR (SELECT is_governed_by(runs, %(corpus)s) FROM runs WHERE name = s COLLATE "C")"""
_POSITIONS = """
    INSERT INTO log SELECT %s + n - 1, stream, seq, hash
    FROM unnest(%s::text[], %s::int[], %b) WITH ORDINALITY AS l (stream, seq, hash, n)"""

logger = structlog.get_logger()


class Sealer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._reported: set[tuple[str, int]] = set()
        self._expected: dict[tuple[str, int], Event] = {}
        self._expected_before: dict[tuple[str, int], Event] = {}
        """Kept for one more pass, since some committed after the last pass had chosen where to stop."""

    def expect(self, events: Sequence[Event]) -> None:
        """Caches events that this process has just committed, so that the sealer need not parse them again."""
        self._expected.update({(event.stream, event.seq): event for event in events})

    async def seal(self) -> None:
        """Seals every waiting event that this replica can read."""
        async with self._ledger.database.connection() as connection:
            await self.catch_up_on(connection)

    async def catch_up(self, corpus: str = "") -> None:
        """Returns once the log and the audit tables contain every event committed before the call, for one corpus and
        its runs or else for everything. Raises the cause if no replica can seal them."""
        last = None
        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type((Broken, NotYet)),
            stop=stop_after_delay(_PATIENCE_SECONDS),
            wait=wait_fixed(0.05),
            reraise=True,
        ):
            with attempt:
                async with self._ledger.database.connection() as connection:
                    last = last or await _newest(connection)
                    if held := await self._seal_up_to(connection, last):
                        for (stream,) in await rows(
                            connection, _OF_CORPUS, {"streams": list(held), "corpus": corpus}
                        ):
                            raise held[stream]

    async def catch_up_on(self, connection: Connection) -> None:
        """Like `seal`, for a caller that already holds a connection."""
        await self._seal_up_to(connection, await _newest(connection))

    async def _seal_up_to(self, connection: Connection, last: int) -> Held:
        known = self._expected_before | self._expected
        self._expected_before, self._expected = self._expected, {}
        held: Held = {}
        after = 0
        while after < last and (batch := await rows(connection, _WAITING, (after, last, _BATCH))):
            if events := self._sealable(batch, known, held):
                async with connection.transaction():
                    await _seal(connection, events)
            after = batch[-1][0]
        return held

    def _sealable(
        self, batch: Sequence[TupleRow], known: Mapping[tuple[str, int], Event], held: Held
    ) -> dict[int, Event]:
        """The sealable events by outbox id. The rest stay in the outbox, for `doctor` and `audit verify` to find."""
        events, taken = {}, set()
        for outbox_id, stream, seq, key_id, mac, record, logged in batch:
            if seq in logged or (stream, seq) in taken:
                self._report(Broken(stream, seq, "the event is in the outbox a second time"))
            elif seq > 1 and seq - 1 not in logged and (stream, seq - 1) not in taken:
                held.setdefault(stream, Broken(stream, seq - 1, "the event is not in the log"))
            else:
                try:
                    row = StoredEvent(stream, seq, key_id, mac, record)
                    events[outbox_id] = self._open(row, known.get((stream, seq)))
                    taken.add((stream, seq))
                except NotYet as unreadable:
                    held[stream] = unreadable
                except Broken as broken:
                    held[stream] = broken
                    self._report(broken)
        return events

    def _open(self, row: StoredEvent, ours: Event | None) -> Event:
        if not row.record:
            raise Broken(row.stream, row.seq, "the event is missing")
        return ours if ours and ours.hash == row.hash else row.open(self._ledger.keys)

    def _report(self, broken: Broken) -> None:
        if (broken.stream, broken.seq) not in self._reported:
            self._reported.add((broken.stream, broken.seq))
            logger.error(
                "refused to seal an event", stream=broken.stream, seq=broken.seq, problem=broken.problem
            )


async def _newest(connection: Connection) -> int:
    return int(await value(connection, "SELECT coalesce(max(id), 0) FROM outbox"))


async def _seal(connection: Connection, waiting: Mapping[int, Event]) -> None:
    """Only this step holds the sealer's lock. Another replica may have sealed some of the batch since it was read."""
    await lock(connection, "sealer")
    drain = "DELETE FROM outbox WHERE id = ANY (%s::bigint[]) RETURNING id"
    ours = sorted(outbox_id for (outbox_id,) in await rows(connection, drain, (int_array(waiting),)))
    if events := [waiting[outbox_id] for outbox_id in ours]:
        edge = await tree.frontier(connection, await log.size(connection))
        hashes = [event.hash for event in events]
        streams, seqs = text_array(event.stream for event in events), int_array(event.seq for event in events)
        positions = _POSITIONS, (edge.size, streams, seqs, ByteaArray(hashes))
        await execute_all(connection, [positions, tree.grow(edge, hashes), *audit.changes(events)])
