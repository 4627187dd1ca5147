"""Runs a server in a network namespace that has only loopback, and relays one port to it from outside.

    unshare --map-root-user --net python isolated.py LISTENING_FD PORT COMMAND...

The listening socket is inherited, so it stays in the namespace in which it was bound.
"""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress


async def pour(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


async def main(listening, port, *command):
    async def relay(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
        except OSError:
            return writer.close()
        await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = await asyncio.create_subprocess_exec(*command)
    async with await asyncio.start_server(relay, sock=socket.socket(fileno=int(listening))):
        return await server.wait()


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
