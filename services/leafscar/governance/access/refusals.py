"""Records refused requests in batches, so that a flood of them cannot flood the ledger."""

import asyncio
import time
from collections import Counter

from leafscar.governance.access.grants import STREAM
from leafscar.ledger import Author, Ledger
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import AccessRefused

_MOST_KINDS = 50
_OTHERS = ("", "", "")


class Refusals:
    """Counts refusals, and writes at most one event of bounded size in each interval."""

    def __init__(self, ledger: Ledger, interval_seconds: float) -> None:
        self._ledger, self._interval = ledger, interval_seconds
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._quiet_until, self._flushing = 0.0, asyncio.Lock()

    def note(self, actor: str, method: str, corpus: str) -> None:
        kind = actor, method, corpus
        self._counts[kind if kind in self._counts or len(self._counts) < _MOST_KINDS else _OTHERS] += 1

    async def flush_when_due(self) -> None:
        if time.monotonic() >= self._quiet_until:
            await self.flush()

    async def flush(self) -> None:
        async with self._flushing:  # Else the same counts could be written twice.
            await self._write()

    async def _write(self) -> None:
        if not (counts := self._counts.copy()):
            return
        refusals = [
            AccessRefused.Refusal(actor=actor, method=method, corpus=corpus, count=count)
            for (actor, method, corpus), count in counts.items()
        ]
        await self._ledger.append(STREAM, Author(), Event(access_refused=AccessRefused(refusals=refusals)))
        self._counts -= counts
        self._quiet_until = time.monotonic() + self._interval
