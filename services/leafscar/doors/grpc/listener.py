"""The gRPC server: its port, TLS, health and reflection."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2

from leafscar.doors import heartbeat
from leafscar.doors.gate import Gate
from leafscar.doors.grpc import completions, standard
from leafscar.doors.grpc.handlers import handlers
from leafscar.doors.rpc import service_of
from leafscar.errors import FailedPrecondition
from leafscar.limits import LARGEST_REQUEST

MAX_METADATA_BYTES = 128 << 10
LIVENESS = "liveness"
"""A health service that stays SERVING while Postgres is down or the service is halted. A restart would not help."""

_PING_TIMEOUT_MS = 120_000  # A caller that is only slow keeps its connection.
_OPTIONS = (
    ("grpc.max_receive_message_length", LARGEST_REQUEST),
    ("grpc.server_handshake_timeout_ms", 15_000),
    # Else gRPC widens the windows of a fast connection, and takes in megabytes that nobody has asked for.
    ("grpc.http2.bdp_probe", 0),
    # Between these two, gRPC refuses calls at random. A token with 1,000 groups takes 52 KB.
    ("grpc.max_metadata_size", MAX_METADATA_BYTES),
    ("grpc.absolute_max_metadata_size", MAX_METADATA_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
)


class Tls(NamedTuple):
    cert_file: Path | None
    key_file: Path | None
    client_ca_file: Path | None


class Listener:
    def __init__(
        self, address: str, tls: Tls, servicers: Sequence[object], gate: Gate, *, shared: bool = False
    ) -> None:
        """Unless the port is `shared`, a second service fails to bind it, instead of taking half of the calls."""
        self.address, self._tls = address, tls
        # Sent while a connection has a call. They are the only heartbeat that a unary call can have.
        pings = "grpc.keepalive_time_ms", round(heartbeat.SECONDS * 1000)
        with completions.drained():
            self._server = grpc.aio.server(options=[*_OPTIONS, pings, ("grpc.so_reuseport", int(shared))])
        self.ready = False
        self._health = health.aio.HealthServicer()
        self._names = [service_of(servicer).full_name for servicer in servicers]
        self._server.add_generic_rpc_handlers([handlers(service_of(each), each, gate) for each in servicers])
        self._server.add_generic_rpc_handlers(standard.handlers(self._health, self._names))

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        self.address = f"{self.address.rpartition(':')[0]}:{self._bind()}"
        await self.set_health(LIVENESS, True)
        await self._server.start()
        try:
            yield
        finally:
            await self._health.enter_graceful_shutdown()
            await self._server.stop(grace=2)

    async def set_ready(self, ready: bool) -> None:
        self.ready = ready
        for name in ("", *self._names):
            await self.set_health(name, ready)

    async def set_health(self, name: str, good: bool) -> None:
        status = health_pb2.HealthCheckResponse
        await self._health.set(name, status.SERVING if good else status.NOT_SERVING)

    def _bind(self) -> int:
        try:
            if not (self._tls.cert_file and self._tls.key_file):
                return self._server.add_insecure_port(self.address)
            pair = self._tls.key_file.read_bytes(), self._tls.cert_file.read_bytes()
            authority = self._tls.client_ca_file.read_bytes() if self._tls.client_ca_file else None
            credentials = grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))
            return self._server.add_secure_port(self.address, credentials)
        except OSError as error:
            raise FailedPrecondition(f"Cannot read {error.filename}: {error.strerror}.") from None
        except RuntimeError:
            raise FailedPrecondition(
                f"Cannot listen on {self.address}: the port is taken, or the TLS key and certificate do not match."
            ) from None
