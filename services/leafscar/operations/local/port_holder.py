"""Keeps a server's port from other users after that server crashes, while its clients still send to it.

Linux lets a server bind a port beside a socket that is not listening, if both have SO_REUSEADDR. This process
inherits such a socket, and clears the option once the server listens. After that no one can bind the port.
"""

import signal
import socket
import sys
import time


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


if __name__ == "__main__":
    held = socket.socket(fileno=sys.stdin.fileno())
    while not _is_listening(held.getsockname()):
        time.sleep(0.05)
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    signal.pause()
