"""A run's committed events, for those who watch it on the replica that drives it."""

import asyncio
from collections.abc import Sequence

from leafscar.harness.state import Run
from leafscar.v1.events_pb2 import Event


class Feed:
    """Watchers pull events, so a slow watcher blocks nobody."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.run: Run | None = None
        """The run's state after those events."""
        self.closed = False
        """Set once the worker has released the run."""
        self._ending: Run | None = None
        self._news, self._ends, self._over = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def expect(self, run: Run) -> None:
        """Takes the state that is about to be committed."""
        if run.end:
            self._ending = run
            self._ends.set()

    def publish(self, events: Sequence[Event], run: Run) -> None:
        self.events += events
        self.run = run
        self._announce()

    def close(self) -> None:
        self.closed = True
        self._announce()

    async def after(self, seq: int) -> list[Event]:
        """Waits for events after `seq`. Returns none if the feed closes first."""
        while len(self.events) <= seq and not self.closed:
            await self._news.wait()
        return self.events[seq:]

    async def ending(self) -> Run | None:
        """Waits for the run's end, which is not yet committed and may never be. None if the feed closes first."""
        await self._ends.wait()
        return self._ending

    async def until_over(self) -> None:
        """Waits until the run's end is committed, or the feed is closed."""
        await self._over.wait()

    def _announce(self) -> None:
        if self.closed or (self.run and self.run.end):
            self._ends.set()
            self._over.set()
        self._news.set()
        self._news = asyncio.Event()
