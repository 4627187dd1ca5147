"""Operations that make runs."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, TypeVar

from benchmarks.faults import texts
from benchmarks.faults.callers import Caller, Refusals
from benchmarks.faults.told import Told
from leafscar.errors import Erased, PermissionDenied, RunFailed
from leafscar.v1 import search_pb2 as api
from leafscar.v1.common_pb2 import RUN_STATE_COMPLETED

T = TypeVar("T")

_POLICIES = {"context-1": 3, "builtin": 1, "single-pass": 6}
_ENDED: Refusals = (RunFailed, Erased)  # The checker reads from the ledger why a run failed.
_IDLE_SECONDS = 4


class _Parent(NamedTuple):
    caller: Caller
    run: str
    pruned: list[str]


@dataclass(frozen=True)
class Searches:
    told: Told
    corpora: Sequence[str]
    staff: Sequence[Caller]
    """They may always search."""
    guests: Sequence[Caller]
    _parents: deque[_Parent] = field(default_factory=lambda: deque(maxlen=4))

    async def search(self, request_id: str, dice: Random) -> None:
        await self._follow(dice.choice(self.staff), self._request(request_id, dice))

    async def search_twice(self, request_id: str, dice: Random) -> None:
        caller, request = dice.choice(self.staff), self._request(request_id, dice)
        await _both(self._follow(caller, request), self._follow(caller, request))

    async def hang_up(self, request_id: str, dice: Random) -> None:
        """Leaves at the first event, and never comes back."""
        await self._follow(dice.choice(self.staff), self._request(request_id, dice), hang_up=True)

    async def search_as_guest(self, request_id: str, dice: Random) -> None:
        """The grant may come or go while the run is under way."""
        request = self._request(request_id, dice)
        await self._follow(dice.choice(self.guests), request, refusals=(*_ENDED, PermissionDenied))

    async def search_during(self, silence: Awaitable[None], request_id: str, dice: Random) -> None:
        """One search by the model, sent as a stream and as a unary call. Neither can end before `silence` does."""
        caller, request = dice.choice(self.staff), self._request(request_id, dice)
        request.policy = "context-1"

        async def unary() -> None:
            outcome = await caller.send("search_service.RunSearch", request, refusals=_ENDED)
            if outcome.reply:
                self.told.runs[request_id].add(outcome.reply.run.name)
                self._ended(outcome.reply.run)

        await _both(silence, self._follow(caller, request), unary())

    async def fork(self, request_id: str, dice: Random) -> None:
        """Plays a recent run's last turn again, with a pruned chunk restored."""
        if not self._parents:
            search = self._request(f"{request_id}-parent", dice)
            search.policy = "context-1"
            await self._follow(dice.choice(self.staff), search)
        if self._parents:
            parent = dice.choice(self._parents)
            restore = [dice.choice(parent.pruned)]
            await self._follow(
                parent.caller, api.ForkRunRequest(run=parent.run, restore=restore, request_id=request_id)
            )

    async def drive(self, request_id: str, dice: Random, idle_seconds: float = 0) -> None:
        """Opens a run, sends one call twice at once, and closes the run with reasoning that quotes it."""
        caller, query = dice.choice(self.staff), texts.query(dice)
        request = api.OpenRunRequest(corpus=dice.choice(self.corpora), query=query, request_id=request_id)
        run = (await caller.send("search_service.OpenRun", request)).reply.run.name
        self.told.runs[request_id].add(run)
        await asyncio.sleep(idle_seconds)

        call = api.ExecuteToolRequest(run=run, call_id="1", tool="search_corpus", arguments={"query": query})
        twins = await _both(
            *(caller.send("search_service.ExecuteTool", call, refusals=_ENDED) for _ in range(2))
        )
        replies = [twin.reply for twin in twins if not twin.refusal]
        for result in (reply.result for reply in replies):
            self.told.results[run].add((result.call_id, tuple(chunk.id for chunk in result.shown)))
        if replies:
            answer = [{"id": chunk.id} for chunk in replies[0].result.shown[:2]]
            close = api.CloseRunRequest(run=run, answer=answer, reasoning=texts.quoting(replies[0].text))
            if closed := (await caller.send("search_service.CloseRun", close, refusals=_ENDED)).reply:
                self._ended(closed.run)

    async def drive_slowly(self, request_id: str, dice: Random) -> None:
        """No replica should touch a run while it waits for its caller."""
        await self.drive(request_id, dice, _IDLE_SECONDS)

    def _request(self, request_id: str, dice: Random) -> api.SearchRequest:
        [policy] = dice.choices(list(_POLICIES), list(_POLICIES.values()))
        return api.SearchRequest(
            corpus=dice.choice(self.corpora), query=texts.query(dice), policy=policy, request_id=request_id
        )

    async def _follow(
        self,
        caller: Caller,
        request: api.SearchRequest | api.ForkRunRequest,
        *,
        hang_up: bool = False,
        refusals: Refusals = _ENDED,
    ) -> None:
        request_id, pruned = request.request_id, set[str]()

        def listen(update: api.SearchResponse | api.ForkRunResponse) -> bool:
            self.told.runs[request_id].add(update.run.name or update.event.stream)
            if update.HasField("event"):
                self.told.events[update.event.stream, update.event.seq].add(update.event.hash)
                pruned.update(update.event.chunks_pruned.chunks)
                pruned.difference_update(update.event.chunks_restored.chunks)  # A read can undo a prune.
            else:
                self._ended(run := update.run)
                whole = run.state == RUN_STATE_COMPLETED and not run.cut_short
                if whole and pruned and run.policy == "context-1" and caller in self.staff:
                    self._parents.append(_Parent(caller, run.name, sorted(pruned)))
            return hang_up

        method = "Search" if isinstance(request, api.SearchRequest) else "ForkRun"
        _, refusal, _ = await caller.send(
            f"search_service.{method}", request, refusals=refusals, listen=listen
        )
        if refusal and refusal.run not in ("", getattr(request, "run", "")):  # A fork's may name its parent.
            self.told.runs[request_id].add(refusal.run)
        elif refusal and request_id not in self.told.runs:
            self.told.in_doubt.add(request_id)

    def _ended(self, run: api.Run) -> None:
        self.told.endings[run.name].add(tuple(result.chunk_id for result in run.results))


async def _both(*twins: Awaitable[T]) -> list[T]:
    """As `gather`, but neither is left running when the other raises."""
    tasks = list(map(asyncio.ensure_future, twins))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
