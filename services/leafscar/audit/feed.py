"""The log as a feed: each event's record once, in order, from a cursor."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from leafscar.errors import FailedPrecondition
from leafscar.ledger import Ledger, log, scan
from leafscar.ledger.checkpoints.checkpointer import LOG_STREAM
from leafscar.ledger.postgres import Connection, rows
from leafscar.ledger.stored import StoredEvent
from leafscar.v1.audit_pb2 import LoggedEvent, TailLogRequest, TailLogResponse

_POLL_SECONDS = 0.5
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Feed:
    ledger: Ledger

    async def tail(self, request: TailLogRequest) -> AsyncIterator[TailLogResponse]:
        async with self.ledger.database.session() as connection:
            epoch, start = await self._place(connection, request)
            while True:
                size = await log.size(connection)
                async for page in scan.logged(connection, range(start, size)):
                    for piece in await self._pieces(connection, page):
                        yield TailLogResponse(events=piece, epoch=epoch)
                if not request.follow:
                    return
                start = size
                await asyncio.sleep(_POLL_SECONDS)

    async def _place(self, connection: Connection, request: TailLogRequest) -> tuple[int, int]:
        """The log's epoch, and the first position that the caller lacks."""
        recoveries = [event.log_recovered for event in await self.ledger.events(connection, LOG_STREAM)]
        epoch, start = recoveries[-1].epoch if recoveries else 1, request.after + request.HasField("after")
        if 0 < request.epoch < epoch:
            start = min(start, recoveries[-1].agreed_sizes[request.epoch - 1])
        if request.epoch > epoch:
            raise FailedPrecondition(f"The log has no epoch {request.epoch}. It is in epoch {epoch}.")
        if start > (size := await log.size(connection)):
            hint = "" if request.epoch else " After a restore, give the cursor's epoch too."
            raise FailedPrecondition(f"The log has no such position: its last is {size - 1}.{hint}")
        return epoch, start

    async def _pieces(
        self, connection: Connection, page: list[tuple[int, StoredEvent]]
    ) -> list[list[LoggedEvent]]:
        actors = [row.open(self.ledger.keys).actor for _, row in page]
        query = "SELECT actor, name FROM callers WHERE actor = ANY (%s)"
        names: dict[str, str] = dict(await rows(connection, query, (list(set(actors)),)))
        pieces: list[list[LoggedEvent]] = [[]]
        size = 0
        for (position, row), actor in zip(page, actors, strict=True):
            event = LoggedEvent(position=position, record=row.as_json(), caller=names.get(actor, actor))
            if (size := size + event.ByteSize()) > _MOST_BYTES and pieces[-1]:
                pieces.append([])
                size = event.ByteSize()
            pieces[-1].append(event)
        return pieces
