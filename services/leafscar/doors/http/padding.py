"""Heartbeats over HTTP: bytes that mean nothing, sent in a reply's body while the reply has nothing to say."""

from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from leafscar.doors import heartbeat
from leafscar.doors.heartbeat import Heartbeat

# An error that comes sooner keeps its HTTP status. This outlasts the wait for Postgres, but no usual idle timeout.
_STATUS_SECONDS = 15
_JSON = "application/json"
_EMPTY_MESSAGES = {"application/connect+json": b"\0\0\0\0\2{}", "application/connect+proto": b"\0\0\0\0\0"}


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


@dataclass(frozen=True)
class PaddedRpc:
    """A slow unary reply in JSON begins with spaces. A stream gets empty messages, if its caller asks for them."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        kind, seconds, delay = media_type(headers), heartbeat.asked_for(headers.get(heartbeat.HEADER)), 0
        if kind == _JSON and seconds is None:
            seconds, delay = heartbeat.SECONDS, _STATUS_SECONDS
        if not (seconds and (filler := b" " if kind == _JSON else _EMPTY_MESSAGES.get(kind))):
            return await self.app(scope, receive, send)
        await _Reply(send, kind, filler).of(self.app, scope, receive, seconds, delay)


@dataclass(frozen=True)
class PaddedPages:
    """A page that is streamed gets line breaks while it waits for its next update."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await _Reply(send, "text/html", b"\n", may_begin=False).of(
            self.app, scope, receive, heartbeat.SECONDS
        )


@dataclass
class _Reply:
    send: Send
    kind: str
    filler: bytes
    may_begin: bool = True
    """Whether a beat may begin the reply, with status 200, before the app has."""
    _received: bool = False
    """Whether all of the request has come. A proxy stops sending it once the reply begins."""
    _begun: bool = False
    _open: bool = False
    """Whether the body is under way, and of the kind that the filler suits."""
    _failed_late: bool = False

    async def of(
        self, app: ASGIApp, scope: Scope, receive: Receive, seconds: float, delay: float = 0
    ) -> None:
        async def listen() -> Message:
            message = await receive()
            self._received = not message.get("more_body")
            return message

        async def send(message: Message) -> None:
            async with beating.paused:
                await self._pass_on(message)

        async with Heartbeat(self._beat, seconds, delay=delay) as beating:
            await app(scope, listen, send)

    async def _beat(self) -> None:
        if self.may_begin and self._received and not self._begun:
            headers = [(b"content-type", self.kind.encode())]
            await self._pass_on({"type": "http.response.start", "status": 200, "headers": headers})
        if self._open:
            await self._write(self.filler)

    async def _pass_on(self, message: Message) -> None:
        if message["type"] != "http.response.start":
            self._open = self._open and message.get("more_body", False)
            await (self._write(message["body"]) if self._failed_late else self.send(message))
        elif not self._begun:
            headers = Headers(raw=list(message["headers"]))
            self._begun = True
            self._open = media_type(headers) == self.kind and "content-length" not in headers
            unbuffered = [(b"x-accel-buffering", b"no")] if self._open and self.may_begin else []
            await self.send({**message, "headers": headers.raw + unbuffered})
        elif message["status"] != 200:
            # Too late for the status. So that nobody takes it for a result, the body is not JSON and is never ended.
            self._failed_late = True
            await self._write(b"Error %d: " % message["status"])

    async def _write(self, data: bytes) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": True})
