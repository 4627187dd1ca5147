"""Gives each committed event a dense position in the log.

Appends take no global lock, so they commit in any order. Readers follow positions, which are given
only to what has committed, and so never skip a late commit.
"""

from collections.abc import Mapping, Sequence

import structlog
from psycopg.rows import TupleRow

from leafscar.ledger import tree
from leafscar.ledger.database import Connection, as_one, int_array, lock, rows, value
from leafscar.ledger.format import Broken
from leafscar.ledger.store import Ledger, Row
from leafscar.projections import audit
from leafscar.proof.merkle import leaf_hash
from leafscar.v1.events_pb2 import Event

_BATCH = 500
_WAITING = """
    SELECT id, stream, seq, key_id, mac, record,
           (SELECT position FROM log l WHERE (l.stream, l.seq) = (o.stream, o.seq))
    FROM (SELECT * FROM outbox WHERE id <= %s AND id <> ALL (%s::bigint[]) ORDER BY id LIMIT %s) o
    LEFT JOIN LATERAL (SELECT key_id, mac, record FROM events e
                       WHERE (e.stream, e.seq) = (o.stream, o.seq) LIMIT 1) e ON true
    ORDER BY id"""
_POSITIONS = """
    INSERT INTO log SELECT %s + n - 1, stream, seq, hash
    FROM unnest(%b::text[], %b::int[], %b) WITH ORDINALITY AS l (stream, seq, hash, n)"""

log = structlog.get_logger()


class Sealer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._reported: set[int] = set()

    async def catch_up(self) -> None:
        """Returns once the log and the audit tables hold all that had committed when it was called."""
        async with self._ledger.database.connection() as connection:
            await self.catch_up_on(connection)

    async def catch_up_on(self, connection: Connection) -> None:
        known = self._ledger.just_committed.copy()
        self._ledger.just_committed.clear()
        last = await value(connection, "SELECT max(id) FROM outbox")
        refused: list[int] = []
        while last is not None:
            batch = await rows(connection, _WAITING, (last, refused, _BATCH))
            if events := self._authentic(batch, known, refused):
                async with connection.transaction():
                    await _seal(connection, events)
            if len(batch) < _BATCH:
                return

    def _authentic(
        self, batch: Sequence[TupleRow], known: Mapping[tuple[str, int], Event], refused: list[int]
    ) -> dict[int, Event]:
        """By outbox id. What is refused stays in the outbox, for `audit verify` to name."""
        events, taken = {}, set()
        for outbox_id, stream, seq, key_id, mac, record, position in batch:
            try:
                if record is None:
                    raise Broken(stream, seq, "the event is missing")
                if position is not None or (stream, seq) in taken:
                    raise Broken(stream, seq, "the event is in the outbox a second time")
                taken.add((stream, seq))
                event = known.get((stream, seq))
                if event is None or event.hash != leaf_hash(record):
                    event = Row(stream, seq, key_id, mac, record, None, None).open(self._ledger.keys)
                events[outbox_id] = event
            except Broken as broken:
                refused.append(outbox_id)
                self._report(outbox_id, broken)
        return events

    def _report(self, outbox_id: int, broken: Broken) -> None:
        if outbox_id not in self._reported:
            self._reported.add(outbox_id)
            log.error(
                "refused to seal an event", stream=broken.stream, seq=broken.seq, problem=broken.problem
            )


async def _seal(connection: Connection, waiting: Mapping[int, Event]) -> None:
    """Only this holds the lock. Another replica may have sealed some of the batch since it was read."""
    await lock(connection, "sealer")
    drain = "DELETE FROM outbox WHERE id = ANY (%s::bigint[]) RETURNING id"
    ours = sorted(outbox_id for (outbox_id,) in await rows(connection, drain, (int_array(waiting),)))
    if events := [waiting[outbox_id] for outbox_id in ours]:
        edge = await tree.frontier(connection, await tree.size(connection))
        hashes = [event.hash for event in events]
        positions = _POSITIONS, (edge.size, [e.stream for e in events], [e.seq for e in events], hashes)
        await connection.execute(*as_one([positions, tree.grow(edge, hashes), *audit.changes(events)]))
