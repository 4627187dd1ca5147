"""uvicorn, on the replica's own event loop, with the same TLS as gRPC has."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp, Scope

from leafscar.doors.gate import Credentials
from leafscar.doors.grpc.listener import MAX_METADATA_BYTES, Tls
from leafscar.doors.http.port import Port
from leafscar.listening import CERTIFICATE, Protocol

# The load balancer must be the one to close an idle connection, or it may send a request on a closed one.
# Google's wait the longest, for 600 s.
_KEEP_ALIVE_SECONDS = 620
_PRINTABLE = bytes(range(0x20, 0x7F))


def credentials_of(scope: Scope) -> Credentials:
    """Credentials from the headers and the TLS handshake. Only the console accepts a cookie."""
    headers = ((name.decode(), value.decode()) for name, value in ascii_headers(scope))
    return Credentials.of(headers, scope["state"].get(CERTIFICATE))


def ascii_headers(scope: Scope) -> list[tuple[bytes, bytes]]:
    """Percent-encodes non-ASCII bytes, so a name in raw UTF-8 is accepted and a name in Latin-1 is refused."""
    return [
        (name, value if value.isascii() else quote(value, _PRINTABLE).encode())
        for name, value in scope["headers"]
    ]


@asynccontextmanager
async def serving(app: ASGIApp, port: Port, tls: Tls) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        http=Protocol,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # A URL can hold a name that was looked for.
        server_header=False,
        proxy_headers=False,
        h11_max_incomplete_event_size=MAX_METADATA_BYTES,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=2,
        ssl_certfile=tls.cert_file,
        ssl_keyfile=tls.key_file,
        ssl_ca_certs=str(tls.client_ca_file) if tls.client_ca_file else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if tls.client_ca_file else ssl.CERT_NONE,
    )
    config.load()
    server = _Server(config)
    task = asyncio.create_task(server.serve([port.socket]))
    try:
        yield
    finally:
        server.should_exit = True
        await task


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the replica, which must hand over its runs before it stops."""
        yield
