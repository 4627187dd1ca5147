"""The stream that records verifications. Its last event gives the current status, and cannot be forged."""

import time

from leafscar.ledger import stored
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection
from leafscar.ledger.store import Ledger
from leafscar.ledger.writer import Author
from leafscar.record.format import Broken
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import LedgerVerified

STREAM = "verifications"

_MOST_CHARACTERS = 500


async def last(keys: Keyring, connection: Connection) -> Event:
    """The last verification event, or one with seq 0 if there is none. A tampered event is returned as a failure."""
    if row := await stored.last_of(connection, STREAM):
        try:
            return row.open(keys)
        except Broken as broken:
            found = LedgerVerified(failed_seq=row.seq, content=LedgerVerified.Content(problem=str(broken)))
            return Event(stream=STREAM, seq=row.seq, ledger_verified=found)
    return Event()


async def count(connection: Connection) -> int:
    return newest.seq if (newest := await stored.last_of(connection, STREAM)) else 0


async def append(ledger: Ledger, author: Author, done: LedgerVerified, *, began_after: int) -> None:
    """`done` has what one verification found. `began_after` is the `count` from before it began."""

    async def decide(connection: Connection) -> Event:
        before = await last(ledger.keys, connection)
        standing, now = before.ledger_verified, LedgerVerified()
        now.CopyFrom(done)
        if done.whole:
            now.whole_time.FromNanoseconds(time.time_ns())
            now.checked_to, now.walked_to = standing.checked_to, standing.walked_to
        for field in ("lap_time", "whole_time"):
            if standing.HasField(field) and not now.HasField(field):
                getattr(now, field).CopyFrom(getattr(standing, field))
        if done.problems:
            now.failed_seq, now.content.problem = before.seq + 1, done.content.problem[:_MOST_CHARACTERS]
        elif standing.failed_seq > (began_after if done.whole else 0):
            now.failed_seq, now.content.problem = standing.failed_seq, standing.content.problem
        return Event(ledger_verified=now)

    await ledger.append(STREAM, author, decide)
