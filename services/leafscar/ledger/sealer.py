"""Gives each committed event a dense position in the log.

Appends take no global lock, so they commit in any order. Readers follow positions, which are given
only to what has committed, and so never skip a late commit.
"""

import structlog

from leafscar.ledger import tree
from leafscar.ledger.database import Connection, execute_all, lock, rows, value
from leafscar.ledger.format import Broken
from leafscar.ledger.store import Ledger, Row
from leafscar.projections import audit

_BATCH = 500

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
        last = await value(connection, "SELECT max(id) FROM outbox")
        refused: list[int] = []
        while last is not None:
            async with connection.transaction():
                if await self._seal(connection, last, refused) < _BATCH:
                    return

    async def _seal(self, connection: Connection, last: int, refused: list[int]) -> int:
        await lock(connection, "sealer")
        query = """SELECT id, stream, seq, key_id, mac, record
                   FROM (SELECT * FROM outbox WHERE id <= %s AND id <> ALL (%s::bigint[]) ORDER BY id LIMIT %s) o
                   LEFT JOIN LATERAL (SELECT key_id, mac, record FROM events e
                                      WHERE (e.stream, e.seq) = (o.stream, o.seq) LIMIT 1) e ON true
                   ORDER BY id"""
        batch = await rows(connection, query, (last, refused, _BATCH))
        sealed = {}
        for outbox_id, stream, seq, key_id, mac, record in batch:
            try:
                if record is None:
                    raise Broken(stream, seq, "the event is missing")
                sealed[outbox_id] = Row(stream, seq, key_id, mac, record, None, None).open(self._ledger.keys)
            except Broken as broken:  # It stays in the outbox, for `audit verify` to name.
                refused.append(outbox_id)
                self._report(outbox_id, broken)
        if events := list(sealed.values()):
            edge = await tree.frontier(connection, await tree.size(connection))
            hashes = [event.hash for event in events]
            insert = """INSERT INTO log SELECT %s + n - 1, stream, seq, hash
                        FROM unnest(%b::text[], %b::int[], %b) WITH ORDINALITY AS l (stream, seq, hash, n)"""
            positions = insert, (edge.size, [e.stream for e in events], [e.seq for e in events], hashes)
            drain = "DELETE FROM outbox WHERE id = ANY (%b::bigint[])", (list(sealed),)
            await execute_all(connection, [positions, tree.grow(edge, hashes), drain, *audit.changes(events)])
        return len(batch)

    def _report(self, outbox_id: int, broken: Broken) -> None:
        if outbox_id not in self._reported:
            self._reported.add(outbox_id)
            log.error(
                "refused to seal an event", stream=broken.stream, seq=broken.seq, problem=broken.problem
            )
