"""Waits for the events of runs that are queued, or that another replica drives. LISTEN would not pass a pooler."""

import asyncio
from collections import Counter
from contextvars import Context

from leafscar.ledger import Ledger, stored
from leafscar.v1.events_pb2 import Event

_SECONDS = 0.1


class Poller:
    """However many callers wait, one query at a time asks for them all."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._wanted = Counter[stored.Place]()
        self._round: asyncio.Task[set[stored.Place]] | None = None

    async def after(self, run: str, seq: int) -> list[Event]:
        """The run's events after `seq`, once there are any."""
        place = run, seq + 1
        self._wanted[place] += 1
        try:
            while not (events := await self._read(run, seq)):
                while place not in await asyncio.shield(self._next_round()):
                    pass
            return events
        finally:
            self._wanted[place] -= 1
            if not self._wanted[place]:
                del self._wanted[place]

    async def _read(self, run: str, seq: int) -> list[Event]:
        async with self._ledger.database.connection() as connection:
            return await self._ledger.events(connection, run, after=seq)

    def _next_round(self) -> asyncio.Task[set[stored.Place]]:
        if not self._round or self._round.done():
            self._round = asyncio.create_task(self._ask(), context=Context())  # It is no one party's work.
        return self._round

    async def _ask(self) -> set[stored.Place]:
        await asyncio.sleep(_SECONDS)
        if not self._wanted:
            return set()
        async with self._ledger.database.connection() as connection:
            return set(await stored.at(connection, list(self._wanted)))
