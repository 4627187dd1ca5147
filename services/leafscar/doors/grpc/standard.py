"""gRPC's health and reflection services, which anyone may call."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from leafscar.doors.grpc.handlers import Context

M = TypeVar("M", bound=Message)

_MOST_BYTES, _READS_AT_ONCE = 4096, 4
_MOMENT_SECONDS = 0.02


def handlers(servicer: Any, names: Sequence[str]) -> list[grpc.GenericRpcHandler]:
    reads = _Reads()
    reflector = reflection.aio.ReflectionServicer(
        sorted([*names, health.SERVICE_NAME, reflection.SERVICE_NAME])
    )

    async def check(_: object, context: Context) -> Any:
        async for request in reads.of(context, health_pb2.HealthCheckRequest):
            return await servicer.Check(request, context)

    async def watch(_: object, context: Context) -> None:
        async for request in reads.of(context, health_pb2.HealthCheckRequest):
            await servicer.Watch(request, context)

    async def reflect(_: object, context: Context) -> None:
        requests = reads.of(context, reflection_pb2.ServerReflectionRequest)
        async for response in reflector.ServerReflectionInfo(requests, context):
            await context.write(response)

    health_methods: dict[str, Any] = {
        "Check": grpc.stream_unary_rpc_method_handler(check, None, _written),
        "Watch": grpc.stream_stream_rpc_method_handler(watch, None, _written),
    }
    reflecting: Any = grpc.stream_stream_rpc_method_handler(reflect, None, _written)
    return [
        grpc.method_handlers_generic_handler(health.SERVICE_NAME, health_methods),
        grpc.method_handlers_generic_handler(reflection.SERVICE_NAME, {"ServerReflectionInfo": reflecting}),
    ]


class _Reads:
    """A read takes as much memory as its sender likes, up to the largest request. So few are open at once, and the
    oldest gives way after a moment: a real probe's request has come with its headers, and is read by then."""

    def __init__(self) -> None:
        self._open: list[asyncio.Task[Any]] = []
        self._opening = asyncio.Lock()

    async def of(self, context: Context, kind: type[M]) -> AsyncIterator[M]:
        while isinstance(data := await self._read(context), bytes):
            if len(data) > _MOST_BYTES:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"The limit is {_MOST_BYTES:,} bytes.")
            yield kind.FromString(data)

    async def _read(self, context: Context) -> object:
        async with self._opening:
            if len(self._open) >= _READS_AT_ONCE:
                await asyncio.wait([oldest := self._open[0]], timeout=_MOMENT_SECONDS)
                oldest.cancel()
                await asyncio.wait([oldest])
            self._open.append(read := asyncio.create_task(context.read()))
            read.add_done_callback(self._open.remove)
        await asyncio.wait([read])
        if read.cancelled():
            await context.abort(grpc.StatusCode.UNAVAILABLE, "Too many calls are waiting. Try again.")
        return read.result()


def _written(response: Message) -> bytes:
    return response.SerializeToString()
