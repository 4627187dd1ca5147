"""Channels for the generated stubs, which add credentials to each call and raise our errors."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from copy import copy
from typing import Any, Self

import grpc

from leafscar import errors
from leafscar.client import tokens
from leafscar.client.deadline import timed_out
from leafscar.client.target import Interrupted, Target, Unreachable

# A silent stream then carries empty messages, so that no proxy takes it for idle. They go no further than this module.
_HEARTBEATS = ("leafscar-heartbeat", "2")
# gRPC gives these no status of their own: a stream that was reset, and a gateway's error page.
_BY_A_PROXY = re.compile(r"RST_STREAM|Stream removed|http2 header with status: 50[234]")


class _Shareable:
    _target: Target
    _is_borrowed = False

    def for_user(self, user: str, groups: Iterable[str]) -> Self:
        """A channel on the same connection that names a user on each call. Closing it leaves this channel open."""
        other = copy(self)
        other._target, other._is_borrowed = self._target.for_user(user, groups), True
        return other


class BlockingChannel(_Shareable):
    def __init__(self, target: Target) -> None:
        self._target = target
        address, options = target.address, target.options()
        self._channel = (
            grpc.secure_channel(address, target.tls, options)
            if target.tls
            else grpc.insecure_channel(address, options)
        )

    def unary_unary(self, method: str, **codec: Any) -> Callable[..., Any]:
        send = self._channel.unary_unary(method, **codec)

        def call(request: Any, **options: Any) -> Any:
            with _our_errors(self._target):
                return send(request, metadata=self._metadata(), **options)

        return call

    def unary_stream(self, method: str, **codec: Any) -> Callable[..., Any]:
        send = self._channel.unary_stream(method, **codec)

        def call(request: Any, **options: Any) -> Iterator[Any]:
            stream = send(request, metadata=(*self._metadata(), _HEARTBEATS), **options)
            try:
                with _our_errors(self._target):
                    yield from (response for response in stream if response.ListFields())
            finally:
                stream.cancel()

        return call

    def close(self) -> None:
        if not self._is_borrowed:
            self._channel.close()

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return self._target.metadata(tokens.current(self._target.token))


class AsyncChannel(_Shareable):
    def __init__(self, target: Target) -> None:
        self._target = target
        address, options = target.address, target.options()
        self._channel = (
            grpc.aio.secure_channel(address, target.tls, options)
            if target.tls
            else grpc.aio.insecure_channel(address, options)
        )

    def unary_unary(self, method: str, **codec: Any) -> Callable[..., Any]:
        send: Any = self._channel.unary_unary(method, **codec)

        async def call(request: Any, **options: Any) -> Any:
            with _our_errors(self._target):
                return await send(request, metadata=await self._metadata(), **options)

        return call

    def unary_stream(self, method: str, **codec: Any) -> Callable[..., Any]:
        send: Any = self._channel.unary_stream(method, **codec)

        async def call(request: Any, **options: Any) -> AsyncIterator[Any]:
            stream = send(request, metadata=(*await self._metadata(), _HEARTBEATS), **options)
            try:
                with _our_errors(self._target):
                    async for response in stream:
                        if response.ListFields():
                            yield response
            finally:
                stream.cancel()

        return call

    async def close(self) -> None:
        if not self._is_borrowed:
            await self._channel.close(None)

    async def _metadata(self) -> tuple[tuple[str, str], ...]:
        return self._target.metadata(await tokens.current_async(self._target.token))


class NeverSuspending:
    """A blocking channel with the interface of an asynchronous one. Its awaitables complete without suspending."""

    def __init__(self, channel: BlockingChannel) -> None:
        self._channel = channel

    def unary_unary(self, method: str, **codec: Any) -> Callable[..., Any]:
        send = self._channel.unary_unary(method, **codec)

        async def call(request: Any, **options: Any) -> Any:
            return send(request, **options)

        return call

    def unary_stream(self, method: str, **codec: Any) -> Callable[..., Any]:
        send = self._channel.unary_stream(method, **codec)

        async def call(request: Any, **options: Any) -> AsyncIterator[Any]:
            with closing(send(request, **options)) as stream:
                for response in stream:
                    yield response

        return call


@contextmanager
def _our_errors(target: Target) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise _from_service(error) or _from_transport(error, target) from None


def _from_service(error: Any) -> errors.LeafscarError | None:
    from google.rpc import error_details_pb2, status_pb2

    for key, value in error.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            status, info = status_pb2.Status.FromString(value), error_details_pb2.ErrorInfo()
            if any(detail.Unpack(info) for detail in status.details) and info.domain == "leafscar":
                return errors.by_reason(info.reason)(status.message, run=info.metadata.get("run", ""))
    return None


def _from_transport(error: Any, target: Target) -> errors.LeafscarError:
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return timed_out()
    if not target.local and _BY_A_PROXY.search(str(error.details())):
        return Interrupted(
            f"The call to {target.address} was cut off, perhaps by a proxy ({error.details()})."
        )
    # A replica that stops cancels the calls that it still has open.
    if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return errors.by_reason(error.code().name)(f"{target.address}: {error.details()}")
    if target.local:
        return Unreachable(f"The local stack does not answer at {target.address}. Run `leafscar up`.")
    cause = str(error.details()).rpartition("last error: ")[2]
    return Unreachable(
        f"Cannot reach a service at {target.address} {'with' if target.tls else 'without'} TLS ({cause}). "
        "Check the address and the certificates."
    )
