"""The HTTP socket. It is bound before the app is built, so that the app can know its own URL."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from leafscar.errors import FailedPrecondition

_ANY_HOST = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Port(NamedTuple):
    socket: socket.socket
    url: str
    """The public URL, with no trailing slash."""


@contextmanager
def bound(address: str, public_url: str | None, *, tls: bool, shared: bool = False) -> Iterator[Port]:
    with listening(address, "http_listen", shared=shared) as ours:
        host = address.rpartition(":")[0]
        own = f"http{'s' if tls else ''}://{_ANY_HOST.get(host, host)}:{ours.getsockname()[1]}"
        yield Port(ours, (public_url or own).rstrip("/"))


def listening(address: str, setting: str, *, shared: bool = False) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server(
            (host.strip("[]"), int(port)), family=family, backlog=2048, reuse_port=shared
        )
    except (OSError, OverflowError, ValueError) as error:
        raise FailedPrecondition(
            f"Cannot listen on {address}, for LEAFSCAR_{setting.upper()}: {error}."
        ) from None
