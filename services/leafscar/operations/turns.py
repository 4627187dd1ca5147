"""Callers, and the users of one app, take turns at whatever a replica has only so much of.

The party whose work a task does is in its context, so the code that waits for a turn needs no word of callers.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import NamedTuple, ParamSpec, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 8
_WORK_OF_A_USER, _WORK_OF_A_CALLER = 1, 8
_BURST, _NAP_SECONDS = 16, 0.01


class Party(NamedTuple):
    caller: str
    user: str = ""


SERVICE = Party("the service")
party = ContextVar("party", default=SERVICE)


class Turns:
    """A semaphore that gives each free place to the caller who holds the fewest, and to its user who does.

    Those who hold equally few go round in a ring. With `keeps_room`, one user gets at most half of the places, and one
    caller three quarters, so that a newcomer does not wait for slow work to end.
    """

    def __init__(self, places: int, *, keeps_room: bool = False) -> None:
        self._free = places
        self._most_for_user = max(places // 2, 1) if keeps_room else places
        self._most_for_caller = max(places * 3 // 4, 1) if keeps_room else places
        self._callers, self._users = Counter[str](), Counter[Party]()
        self._waiting: dict[str, dict[Party, deque[asyncio.Future[None]]]] = {}

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self.acquire(who := party.get())
        try:
            yield
        finally:
            self.release(who)

    async def acquire(self, who: Party) -> None:
        if self._free and self._may_take(who):  # Then nobody who waits may take it.
            return self._take(who)
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(who.caller, {}).setdefault(who, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # The turn came at the same moment.
                self.release(who)
            raise

    def release(self, who: Party) -> None:
        self._free += 1
        _count_down(self._callers, who.caller)
        _count_down(self._users, who)
        while self._free and (chosen := self._next()):
            if not (turn := self._dequeue(chosen)).cancelled():
                self._take(chosen)
                turn.set_result(None)

    async def run(self, threads: Executor, work: Callable[[], T]) -> T:
        """Runs `work` in a thread. A thread cannot be cancelled, so the turn lasts until the work has ended."""
        await self.acquire(who := party.get())
        try:
            future = asyncio.get_running_loop().run_in_executor(threads, copy_context().run, work)
        except RuntimeError:  # The threads have been shut down.
            self.release(who)
            raise
        future.add_done_callback(lambda _: self.release(who))
        return await asyncio.shield(future)

    def _may_take(self, who: Party) -> bool:
        has_room = (
            self._callers[who.caller] < self._most_for_caller and self._users[who] < self._most_for_user
        )
        return has_room or who is SERVICE

    def _take(self, who: Party) -> None:
        self._free -= 1
        self._callers[who.caller] += 1
        self._users[who] += 1

    def _next(self) -> Party | None:
        for caller in sorted(self._waiting, key=self._callers.__getitem__):
            who = min(self._waiting[caller], key=self._users.__getitem__)
            if self._may_take(who):
                return who
        return None

    def _dequeue(self, who: Party) -> asyncio.Future[None]:
        """Takes the party's first waiter, and moves the party and its caller to the back of their rings."""
        users = self._waiting.pop(who.caller)
        turn = (queue := users.pop(who)).popleft()
        if queue:
            users[who] = queue
        if users:
            self._waiting[who.caller] = users
        return turn


class Pace:
    """Keeps the event loop's rounds short, by starting a party's work no faster than the loop gets through it.

    A search takes hundreds of rounds, and each round gives every piece of work that is under way its go. Work that only
    waits for a slow server leaves the loop idle, so any amount of that may start.
    """

    def __init__(self) -> None:
        self._queues = WeakValueDictionary[Party, _Queue]()
        self._callers, self._users = Counter[str](), Counter[Party]()

    @asynccontextmanager
    async def work(self) -> AsyncIterator[None]:
        if self._has_much(who := party.get()) or who in self._queues:
            await self._wait(who)
        self._callers[who.caller] += 1
        self._users[who] += 1
        try:
            yield
        finally:
            _count_down(self._callers, who.caller)
            _count_down(self._users, who)

    async def _wait(self, who: Party) -> None:
        """It also waits out the party's burst, because others' calls are accepted only after all of that."""
        queue = self._queues.setdefault(who, _Queue())
        queue.length += 1
        try:
            async with queue:
                before = queue.length
                while self._has_much(who) or queue.length > max(before, _BURST):
                    before = queue.length
                    if not await _is_busy():
                        return
        finally:
            queue.length -= 1

    def _has_much(self, who: Party) -> bool:
        return self._users[who] >= _WORK_OF_A_USER or self._callers[who.caller] >= _WORK_OF_A_CALLER


class _Queue(asyncio.Lock):
    length = 0


async def _is_busy() -> bool:
    began, used = time.monotonic(), time.thread_time()
    await asyncio.sleep(_NAP_SECONDS)
    return time.thread_time() - used > _NAP_SECONDS / 4 or time.monotonic() - began > 1.2 * _NAP_SECONDS


async def unhurried(items: Iterable[T]) -> AsyncIterator[T]:
    """For a long loop that never waits: lets other tasks run after each millisecond."""
    since = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - since > 0.001:
            await asyncio.sleep(0)
            since = time.monotonic()


async def one_ahead(items: AsyncIterator[T]) -> AsyncGenerator[T]:
    """Makes the next item while the caller works on this one. Use it in `aclosing`."""
    coming = asyncio.ensure_future(anext(items, None))
    try:
        while (item := await coming) is not None:
            coming = asyncio.ensure_future(anext(items, None))
            yield item
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)


def _count_down(counts: Counter[T], key: T) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


_threads = ThreadPoolExecutor(_THREADS, "work")
_thread_turns = WeakKeyDictionary[asyncio.AbstractEventLoop, Turns]()


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """`asyncio.to_thread`, for work that a request causes."""
    if (turns := _thread_turns.get(loop := asyncio.get_running_loop())) is None:
        turns = _thread_turns[loop] = Turns(_THREADS, keeps_room=True)
    return await turns.run(_threads, partial(function, *args, **kwargs))
