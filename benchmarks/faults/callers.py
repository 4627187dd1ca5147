"""Callers that retry on any replica, and write down all that they are told."""

import asyncio
import time
from collections import defaultdict
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from leafscar.errors import DeadlineExceeded, RunCancelled, RunFailed, Unavailable
from leafscar.v1 import search_pb2 as api

CORPUS = "bank"
_ATTEMPT_SECONDS = 8  # After this, a caller takes its replica for frozen and tries another.
_GIVE_UP_SECONDS = 300


_Sets = partial(defaultdict, set)


@dataclass
class Told:
    """Each is a set of the different things that were said. There should be one in each."""

    runs: dict = field(default_factory=_Sets)
    """By request id: the run's name."""
    events: dict = field(default_factory=_Sets)
    """By stream and seq: the hash."""
    endings: dict = field(default_factory=_Sets)
    """By run: the chunk ids of its results."""
    results: dict = field(default_factory=_Sets)
    """By run and the caller's call id: our call id, and the chunk ids shown."""
    retries: int = 0
    unanswered: list = field(default_factory=list)


class Callers:
    def __init__(self, clients, random):
        self._clients, self._random = clients, random
        self.told = Told()

    async def search(self, request_id, query, policy, *, hang_up=False):
        """With `hang_up`, it leaves at the first event and never comes back."""
        request = api.SearchRequest(corpus=CORPUS, query=query, policy=policy, request_id=request_id)

        async def attempt(service):
            try:
                async with aclosing(service.Search(request, timeout=_ATTEMPT_SECONDS)) as updates:
                    async for update in updates:
                        self._note(request_id, update)
                        if hang_up:
                            return
            except (RunFailed, RunCancelled) as ended:
                self.told.runs[request_id].add(ended.run)

        await self._retry(request_id, attempt)

    async def drive(self, request_id, query):
        """Opens a run, sends one call twice at once, and closes the run."""
        opened = await self._send(
            request_id, "OpenRun", api.OpenRunRequest(corpus=CORPUS, query=query, request_id=request_id)
        )
        self.told.runs[request_id].add(run := opened.run.name)
        call = api.ExecuteToolRequest(
            run=run, call_id="first", tool="search_corpus", arguments={"query": query}
        )
        twins = await asyncio.gather(*(self._send(request_id, "ExecuteTool", call) for _ in range(2)))
        for result in (twin.result for twin in twins if twin):
            self.told.results[run, "first"].add((result.call_id, tuple(chunk.id for chunk in result.shown)))
        if all(twins):
            answer = [{"id": chunk.id} for chunk in twins[0].result.shown[:2]]
            closed = await self._send(request_id, "CloseRun", api.CloseRunRequest(run=run, answer=answer))
            self._ended(closed.run)

    def _note(self, request_id, update):
        self.told.runs[request_id].add(update.run.name or update.event.stream)
        if update.HasField("event"):
            self.told.events[update.event.stream, update.event.seq].add(update.event.hash)
        else:
            self._ended(update.run)

    def _ended(self, run):
        self.told.endings[run.name].add(tuple(result.chunk_id for result in run.results))

    async def _send(self, request_id, method, request):
        async def attempt(service):
            try:
                return await getattr(service, method)(request, timeout=_ATTEMPT_SECONDS)
            except RunFailed:
                return None

        return await self._retry(request_id, attempt)

    async def _retry(self, request_id, attempt):
        give_up = time.monotonic() + _GIVE_UP_SECONDS
        while time.monotonic() < give_up:
            try:
                return await attempt(self._random.choice(self._clients).search_service)
            except (Unavailable, DeadlineExceeded):
                self.told.retries += 1
                await asyncio.sleep(0.2)
        self.told.unanswered.append(request_id)
        return None
