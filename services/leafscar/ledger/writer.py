"""Appending to one stream."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection, execute_all
from leafscar.ledger.postgres.arrays import ByteaArray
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
    """Stages events after a known head. If the stream has grown since, Postgres refuses them."""

    def __init__(self, keys: Keyring, stream: str, author: Author, seq: int = 0, head: bytes = b"") -> None:
        self._keys, self._author, self._head = keys, author, head
        self.stream, self.seq = stream, seq
        self.staged: list[Event] = []
        self._parts: list[tuple[bytes, bytes, Salted | None]] = []
        """Each staged event's hash, record and content."""

    def add(self, event: Event) -> Event:
        """Stamps an event, in place, as the next of the stream."""
        event.format, event.stream, event.seq, event.previous = FORMAT, self.stream, self.seq + 1, self._head
        event.actor, event.trace_id = event.actor or self._author.actor, self._author.trace_id
        event.user, stamp = self._author.user, event.time
        stamp.seconds, stamp.nanos = divmod(time.time_ns() // 1000 * 1000, 10**9)
        record, content = split(event)
        self.seq, self._head = self.seq + 1, event.hash
        self.staged.append(event)
        self._parts.append((self._head, record, content))
        return event

    def encoded(self) -> tuple[int, list[Sequence[bytes | None]]]:
        """The key's id and, for each staged event, its record, its MAC, and the salt and body of its content."""
        key_id, mac = self._keys.key_id, self._keys.mac
        return key_id, [
            (record, mac(key_id, hash_), *(text or (None, None))) for hash_, record, text in self._parts
        ]

    def committed(self) -> Sequence[Event]:
        """Marks the staged events as written, and returns them."""
        events, self.staged, self._parts = self.staged, [], []
        return events

    async def flush(self, connection: Connection) -> None:
        """Writes the staged events, and what they change in the tables, within the caller's transaction."""
        if events := self.staged:
            key_id, encoded = self.encoded()
            append = (
                _APPEND,
                (self.stream, events[0].seq, key_id, *map(ByteaArray, zip(*encoded, strict=True))),
            )
            await execute_all(connection, [append, *current.changes_of_all(events)])
            self.committed()
