"""Sends a request to one replica after another, under the same id, until its outcome is known."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from operator import attrgetter
from random import Random
from typing import Any, NamedTuple, Self

from google.protobuf.message import Message

from benchmarks.faults.texts import markers_in
from benchmarks.faults.told import Span, Told
from leafscar.client import AsyncClient
from leafscar.errors import DeadlineExceeded, LeafscarError, Unavailable

ATTEMPT_SECONDS = 8  # After this, a caller takes its replica for frozen and tries another.
_GIVE_UP_SECONDS = 300
_MOST_ALARMS = 6  # An alarm does not say what became of the request, so it too is tried again.

Refusals = tuple[type[LeafscarError], ...]


class NoOutcome(Exception):
    """The operation cannot go on. `Told` already says why."""


class Outcome(NamedTuple):
    reply: Any
    """The last message, or None after a refusal."""
    refusal: LeafscarError | None
    span: Span


class Caller(AsyncExitStack):
    """One identity's connections to some replicas."""

    def __init__(self, addresses: Sequence[str], token: str, told: Told, dice: Random) -> None:
        super().__init__()
        self._addresses, self._token, self._told, self._dice = addresses, token, told, dice

    async def __aenter__(self) -> Self:
        self._clients = [
            await self.enter_async_context(AsyncClient(address, token=self._token))
            for address in self._addresses
        ]
        return self

    async def send(
        self,
        method: str,
        request: Message,
        *,
        refusals: Refusals = (),
        listen: Callable[[Any], bool | None] = lambda _: None,
        seconds: float = ATTEMPT_SECONDS,
    ) -> Outcome:
        """`method` is a path on the client, and `refusals` are the errors that the request may rightly get.

        `listen` hears each message of a stream, and returns true to hang up.
        """
        name = f"{method} {getattr(request, 'request_id', '') or getattr(request, 'run', '')}".strip()
        sent, attempts, alarms = time.monotonic(), 0, 0
        first = self._dice.randrange(len(self._clients))
        while time.monotonic() < sent + _GIVE_UP_SECONDS:
            rpc = attrgetter(method)(self._clients[(first + attempts) % len(self._clients)])
            attempts += 1
            try:
                reply = await self._hear(rpc(request, timeout=seconds), listen)
                return Outcome(reply, None, Span(sent, time.monotonic()))
            except refusals as refusal:
                return Outcome(None, refusal, Span(sent, time.monotonic()))
            except (Unavailable, DeadlineExceeded) as error:
                last = error
                self._told.retries += 1
            except LeafscarError as error:
                last = error
                self._told.alarms.append(f"{name} got {error.status}: {error}")
                if (alarms := alarms + 1) == _MOST_ALARMS:
                    break
            await asyncio.sleep(min(0.05 * attempts, 0.5))
        self._told.unanswered.append(f"{name} got no answer but: {last}")
        raise NoOutcome from last

    async def _hear(self, call: Any, listen: Callable[[Any], bool | None]) -> Any:
        began = time.monotonic()
        if isinstance(call, Awaitable):
            return self._read(await call, began)
        message = None
        try:
            async for message in call:
                if listen(self._read(message, began)):
                    break
        finally:
            await call.aclose()
        return message

    def _read(self, message: Message, began: float) -> Message:
        shown = self._told.shown
        for word in markers_in(message.SerializeToString().decode("latin-1")):
            shown[word] = max(shown.get(word, began), began)
        return message
