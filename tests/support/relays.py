"""Stand between a replica and a real server, so that a test can watch the connection or spoil it."""

import asyncio
import ctypes
import socket
import struct
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

_SO_ATTACH_FILTER = 26
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # In BPF: return 0.


@asynccontextmanager
async def relay(url):
    """A way to a server that a test can cut, with `cut(True)`, and mend.

    After `point_at(url)`, new connections go elsewhere. After `vanish()`, Linux drops each packet that is sent to it.
    """
    writers, state = set(), SimpleNamespace(is_cut=False, target=urlsplit(url))

    async def pour(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        if state.is_cut:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection(state.target.hostname, state.target.port)
        writers.update((writer, far_writer))
        await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))

    def cut(is_cut):
        state.is_cut = is_cut
        for writer in writers:
            writer.close()

    def point_at(url):
        state.target = urlsplit(url)

    def vanish():
        program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL))
        for each in (*server.sockets, *(w.get_extra_info("socket") for w in writers if not w.is_closing())):
            each.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}", port=port, cut=cut, point_at=point_at, vanish=vanish
        )
        cut(True)


@asynccontextmanager
async def opensearch_relay(url):
    """Its `intercept` maps the last part of a path, such as `_bulk`, to a function of the request's body.
    If that returns a status and some JSON, they are the answer, and OpenSearch hears nothing."""
    target, intercept = URL(url), {}

    async def serve(request):
        body = await request.content.read()
        if (handler := intercept.get(request.url.name)) and (answer := handler(body)):
            return web.json_response(answer[1], status=answer[0])
        address, headers = target.with_user(None).join(request.rel_url), request.headers
        async with session.request(request.method, address, data=body, headers=headers) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    async with aiohttp.ClientSession() as session, RawTestServer(serve) as server:
        yield SimpleNamespace(
            url=str(target.with_host(server.host).with_port(server.port)), intercept=intercept
        )
