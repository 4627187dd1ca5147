"""The socket. It is bound before anything is served, so that what is served can know its URL."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from leafscar.errors import FailedPrecondition

_ANY_HOST = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Port(NamedTuple):
    socket: socket.socket
    url: str
    """As people reach it, with no slash at the end."""


@contextmanager
def bound(address: str, public_url: str | None, *, tls: bool) -> Iterator[Port]:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listening = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise FailedPrecondition(f"Cannot listen on {address}, for LEAFSCAR_HTTP_LISTEN: {error}.") from None
    with listening:
        own = f"http{'s' * tls}://{_ANY_HOST.get(host, host)}:{listening.getsockname()[1]}"
        yield Port(listening, (public_url or own).rstrip("/"))
