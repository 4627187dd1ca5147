"""What uvicorn's connections lack: the client's certificate, and an end to those that stall."""

import asyncio
import socket
import ssl
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

CERTIFICATE = "client_certificate"
STALL_SECONDS = 15
_LEAST_BYTES = 16 << 10
"""A request that is on its way must bring this much in each `STALL_SECONDS`, or else be complete."""
_UNREAD_MS = 300_000


class Protocol(H11Protocol):
    _watch: asyncio.TimerHandle | None = None
    _arrived = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if (session := transport.get_extra_info("ssl_object")) and (
            der := session.getpeercert(binary_form=True)
        ):
            self.app_state = self.app_state | {CERTIFICATE: ssl.DER_cert_to_PEM_cert(der).encode()}
        if option := getattr(
            socket, "TCP_USER_TIMEOUT", None
        ):  # Linux then drops a peer that reads no reply.
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, option, _UNREAD_MS)
        self._watch_on()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch_off()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._arrived += len(data)
        super().data_received(data)
        self._keep_watch()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._keep_watch()

    def _keep_watch(self) -> None:
        state = self.conn.their_state
        is_kept_alive = self.timeout_keep_alive_task and not self.conn.trailing_data[0]
        if not (state is h11.SEND_BODY or (state is h11.IDLE and not is_kept_alive)):
            self._watch_off()
        elif not self._watch:
            self._watch_on()

    def _watch_on(self) -> None:
        self._arrived, self._watch = 0, self.loop.call_later(STALL_SECONDS, self._look)

    def _watch_off(self) -> None:
        if self._watch:
            self._watch.cancel()
        self._watch = None

    def _look(self) -> None:
        if self._arrived >= _LEAST_BYTES or self.flow.read_paused:  # If it is paused, the wait is ours.
            self._watch_on()
        else:
            self.transport.abort()
