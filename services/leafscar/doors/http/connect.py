"""The API over the Connect protocol, whose unary calls are plain JSON over POST."""

import asyncio
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import orjson
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.server import ConnectASGIApplication, Endpoint
from google.protobuf import json_format, message_factory
from google.protobuf.message import Message
from protobuf import wkt
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Message as AsgiMessage
from starlette.types import Receive, Scope, Send

from leafscar.doors.bodies import Body, too_large
from leafscar.doors.http.padding import PaddedRpc, media_type
from leafscar.doors.http.server import ascii_headers, credentials_of
from leafscar.doors.rpc import Rpc, status_of
from leafscar.errors import InvalidArgument, LeafscarError

_ENVELOPE = struct.Struct(">BI")


@dataclass(frozen=True)
class Door:
    """One RPC, as an ASGI app."""

    rpc: Rpc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if mistake := self._mistake(scope):
            return await mistake(scope, receive, send)
        await PaddedRpc(self._serve)({**scope, "headers": ascii_headers(scope)}, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = _Unread(Headers(scope=scope), receive, is_enveloped=self.rpc.method.server_streaming)
        body = Body(unread.read, is_json=media_type(unread.headers).endswith("json"))

        async def unary(*_: object) -> Message:
            with _as_connect_errors():
                return await self.rpc.unary(body, credentials_of(scope))

        async def stream(*_: object) -> AsyncIterator[Message]:
            with _as_connect_errors():
                async with aclosing(self.rpc.stream(body, credentials_of(scope))) as responses:
                    async for response in responses:
                        yield response

        method = self.rpc.method
        info = MethodInfo(
            name=method.name,
            service_name=method.containing_service.full_name,
            input=message_factory.GetMessageClass(method.input_type),
            output=message_factory.GetMessageClass(method.output_type),
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.SERVER_STREAM if method.server_streaming else StreamType.UNARY,
        )
        endpoint = (
            Endpoint.server_stream(info, stream) if method.server_streaming else Endpoint.unary(info, unary)
        )
        call: Any = _Call(
            service=None,
            endpoints=lambda _: {scope["path"]: endpoint},
            compressions=(),
            codecs=(_Json(), google_protobuf_binary_codec()),
        )
        await call(scope, unread.as_if_empty, send)

    def _mistake(self, scope: Scope) -> Response | None:
        """Explains the usual mistakes with curl, which the library would refuse without a reason."""
        kind = media_type(Headers(scope=scope))
        if scope["method"] != "POST":
            return refusal(405, "An RPC is called with POST.", {"Allow": "POST"})
        if self.rpc.method.server_streaming and kind == "application/json":
            return refusal(
                415,
                "This RPC streams, so it needs a Connect client. To search with plain JSON, call RunSearch.",
            )
        if kind in ("", "application/x-www-form-urlencoded", "text/plain"):
            return refusal(415, "Send the header `content-type: application/json`.")
        return None


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """The error response to a request that is not a valid RPC call."""
    return JSONResponse({"code": "unimplemented", "message": message}, status, headers)


@dataclass
class _Unread:
    """The library would read and parse a body before the caller is known. So it is given an empty one."""

    headers: Headers
    receive: Receive
    is_enveloped: bool
    _is_given: bool = False
    _is_read: asyncio.Event = field(default_factory=asyncio.Event)

    async def as_if_empty(self) -> AsgiMessage:
        if not self._is_given:
            self._is_given = True
            return {"type": "http.request", "body": bytes(_ENVELOPE.size if self.is_enveloped else 0)}
        await self._is_read.wait()
        return await self.receive()  # The library now listens for the caller's going away.

    async def read(self, most: int) -> bytes:
        data, declared = bytearray(), self.headers.get("content-length", "0")
        while max(len(data), int(declared)) <= most + _ENVELOPE.size:
            if (message := await self.receive())["type"] != "http.request":
                raise InvalidArgument("The connection was closed before the request had come.")
            data += message.get("body", b"")
            if not message.get("more_body"):
                self._is_read.set()
                return _unwrapped(data) if self.is_enveloped else bytes(data)
        raise too_large(most)


def _unwrapped(data: bytearray) -> bytes:
    if data[: _ENVELOPE.size] != _ENVELOPE.pack(0, max(len(data) - _ENVELOPE.size, 0)):
        raise InvalidArgument("The request of a stream is one message, in one envelope, with no compression.")
    return bytes(memoryview(data)[_ENVELOPE.size :])


class _Call(ConnectASGIApplication[None]):
    """A Connect app for one request, because the library does not give a handler the client's certificate."""

    @property
    def path(self) -> str:
        return ""


class _Json:
    def name(self) -> str:
        return "json"

    def encode(self, message: Message) -> bytes:
        return orjson.dumps(json_format.MessageToDict(message))

    def decode(self, data: bytes | bytearray, message_class: type[Any]) -> Any:
        """This only ever gets the empty body of `_Unread`."""
        return message_class()


@contextmanager
def _as_connect_errors() -> Iterator[None]:
    try:
        yield
    except LeafscarError as error:
        status = status_of(error)
        details = [wkt.Any(type_url=each.type_url, value=each.value) for each in status.details]
        raise ConnectError(
            Code[error.status.replace("CANCELLED", "CANCELED")], status.message, details
        ) from None
