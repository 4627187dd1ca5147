"""Appending to one stream."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres.database import ByteaArray, Connection, Statement, execute_all
from leafscar.ledger.projections import current
from leafscar.record.format import FORMAT, SERVICE, Salted, split
from leafscar.v1.events_pb2 import Event, Request

_APPEND = "SELECT append_events(%s, %s, %s, %b, %b, %b, %b)"


@dataclass(frozen=True)
class Author:
    """On whose behalf events are written."""

    actor: str = SERVICE
    trace_id: str = ""
    traceparent: str = ""
    request: Request | None = None
    """The command's request id, if the caller gave one."""
    user: str = ""
    """The pseudonym of the person for whom the actor acts."""


class Writer:
    """Stages events that follow a known head. If the stream has moved on since, Postgres refuses them."""

    def __init__(self, keys: Keyring, stream: str, author: Author, seq: int = 0, head: bytes = b"") -> None:
        self._keys, self._author, self._head = keys, author, head
        self.stream, self.seq = stream, seq
        self._staged: list[tuple[Event, bytes, Salted | None]] = []

    @property
    def staged(self) -> list[Event]:
        return [event for event, _, _ in self._staged]

    def add(self, event: Event) -> Event:
        """Stamps an event, in place, as the next of the stream."""
        event.format, event.stream, event.seq, event.previous = FORMAT, self.stream, self.seq + 1, self._head
        event.actor, event.trace_id = event.actor or self._author.actor, self._author.trace_id
        event.user = self._author.user
        event.time.FromMicroseconds(time.time_ns() // 1000)
        self._staged.append((event, *split(event)))
        self.seq, self._head = event.seq, event.hash
        return event

    def statements(self) -> list[Statement]:
        """What commits the staged events, together with the tables that they change."""
        if not self._staged:
            return []
        events, records, contents = zip(*self._staged, strict=True)
        key_id = self._keys.key_id
        macs = [self._keys.mac(key_id, event.hash) for event in events]
        salts = [content and content.salt for content in contents]
        bodies = [content and content.body for content in contents]
        append = (
            _APPEND,
            (self.stream, events[0].seq, key_id, *map(ByteaArray, (records, macs, salts, bodies))),
        )
        return [append, *(statement for event in events for statement in current.changes(event))]

    def committed(self) -> Sequence[Event]:
        """Takes the staged events as written."""
        events, self._staged = self.staged, []
        return events

    async def flush(self, connection: Connection) -> None:
        await execute_all(connection, self.statements())
        self.committed()
