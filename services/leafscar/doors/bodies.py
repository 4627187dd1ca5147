"""Reads the bodies of requests whose callers are known, so that none costs the others more than its share."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from google.protobuf.message import Message

from leafscar.doors import decoding
from leafscar.errors import DeadlineExceeded, InvalidArgument, ResourceExhausted
from leafscar.limits import LARGEST_REQUEST, most_bytes
from leafscar.operations.turns import Turns
from leafscar.processes import ProcessPool, WorkerDied

READ_SECONDS = 60
_READS_AT_ONCE = 4
_JSON_GROWTH = 3
# Decoding holds the GIL. These take a few hundredths of a second at worst, and the rest go to a process.
_QUICK_JSON, _QUICK_BINARY = 8 << 10, 512 << 10
_SMALL = 64 << 10
_BYTES_OF_A_CALLER, _BYTES_OF_ALL = 2 * LARGEST_REQUEST, 4 * LARGEST_REQUEST


@dataclass(frozen=True)
class Body:
    """A body that has not been read yet."""

    read: Callable[[int], Awaitable[bytes]]
    """Takes the most bytes that are wanted. It may raise `too_large` as soon as it knows of more."""
    is_json: bool = False


def too_large(most: int) -> InvalidArgument:
    return InvalidArgument(f"The request is too large. The limit for this RPC is {most:,} bytes.")


class Bodies:
    def __init__(self) -> None:
        self._reads = WeakValueDictionary[str, asyncio.Semaphore]()
        self._held = Counter[str]()
        self._decoders, self._turns = ProcessPool(1, decoding.limit_memory), Turns(1)

    async def close(self) -> None:
        await asyncio.to_thread(self._decoders.close)

    @asynccontextmanager
    async def request(self, actor: str, body: Body, kind: type[Message]) -> AsyncIterator[Message]:
        """The request, which counts against its caller's share of memory until the block ends."""
        data = await self._read(actor, body, most_bytes(kind.DESCRIPTOR))
        with self._holding(actor, len(data)):
            request = await self._decode(data, kind, is_json=body.is_json)
            del data
            yield request

    async def _read(self, actor: str, body: Body, most: int) -> bytes:
        """gRPC reveals a message's size only once it has all of it, so a caller sends few at a time."""
        most = min(most * _JSON_GROWTH, LARGEST_REQUEST) if body.is_json else most
        reads = self._reads.get(actor) or self._reads.setdefault(actor, asyncio.Semaphore(_READS_AT_ONCE))
        try:
            async with reads, asyncio.timeout(READ_SECONDS):
                data = await body.read(most)
        except TimeoutError:
            raise DeadlineExceeded(f"The request did not arrive within {READ_SECONDS} seconds.") from None
        if len(data) > most:
            raise too_large(most)
        return data

    @contextmanager
    def _holding(self, actor: str, size: int) -> Iterator[None]:
        if size <= _SMALL:
            yield
            return
        if self._held[actor] + size > _BYTES_OF_A_CALLER or self._held.total() + size > _BYTES_OF_ALL:
            raise ResourceExhausted(
                "Too many large requests are under way. Let some end, and send this one again."
            )
        self._held[actor] += size
        try:
            yield
        finally:
            self._held -= Counter({actor: size})  # This drops the callers who hold nothing.

    async def _decode(self, data: bytes, kind: type[Message], *, is_json: bool) -> Message:
        if len(data) <= (_QUICK_JSON if is_json else _QUICK_BINARY):
            return decoding.decode(data, kind, is_json=is_json)
        vet = partial(decoding.vetted, data, kind, is_json=is_json)
        try:
            async with self._turns.turn():
                binary = await asyncio.wrap_future(self._decoders.submit(vet))
        except WorkerDied:
            raise InvalidArgument(
                "The request has too many values to be read. Send several smaller ones."
            ) from None
        return decoding.decode(binary if is_json else data, kind, is_json=False)
