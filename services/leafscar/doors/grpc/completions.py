"""Keeps gRPC's completions from queueing up behind a busy event loop.

grpcio's poller thread writes a byte to a socket for each completion, but the loop reads only one in each round. Once
the socket is full, at about 280, the thread blocks, and each round gets a single completion. A new call then waits
behind every message of every stream, and is dropped after 30 seconds.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socket import MSG_PEEK, socket


@contextmanager
def drained() -> Iterator[None]:
    """Wraps a loop's first use of `grpc.aio`, in which gRPC registers that socket's reader."""
    loop = asyncio.get_running_loop()
    add_reader = loop.add_reader

    def add_draining_reader(bell: socket, handle_all: Callable[[], object]) -> None:
        def read() -> None:
            with suppress(BlockingIOError):
                if surplus := len(bell.recv(1024, MSG_PEEK)) - 1:  # gRPC reads the last.
                    bell.recv(surplus)
            handle_all()

        add_reader(bell, read)

    vars(loop)["add_reader"] = add_draining_reader
    try:
        yield
    finally:
        del vars(loop)["add_reader"]
