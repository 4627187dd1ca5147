"""Stands between a replica and the real Postgres, and knows its protocol well enough to lose one statement."""

import asyncio
import io
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from psycopg.conninfo import conninfo_to_dict

_PARSE, _BIND, _SYNC, _QUERY = b"P", b"B", b"S", b"Q"
_ERROR, _READY = b"E", b"Z"


class Cut(ConnectionError):
    """Raised by a handler, it closes the statement's connection at both ends."""


@asynccontextmanager
async def postgres_relay(url):
    """Its `intercept` maps a piece of SQL to an async handler, which is given each `Statement` that holds it.
    Unless the handler fails it or raises `Cut`, it then runs if it has not, and its reply is passed on."""
    target, intercept, connections = conninfo_to_dict(url), {}, []

    async def serve(reader, writer):
        far = await asyncio.open_unix_connection(f"{target['host']}/.s.PGSQL.{target['port']}")
        connections.append(connection := _Connection((reader, writer), far, intercept))
        await connection.serve()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"{target['user']}@127.0.0.1:{server.sockets[0].getsockname()[1]}/{target['dbname']}"
        try:
            yield SimpleNamespace(
                url=f"postgresql://{address}?sslmode=disable&gssencmode=disable", intercept=intercept
            )
        finally:
            for connection in connections:
                connection.close()


class Statement:
    """One that Postgres has not yet heard of."""

    def __init__(self, request, parameters, send):
        self._request, self.parameters, self._send = request, parameters, send
        self.reply = []

    async def run(self):
        """Whether it succeeded. The replica hears nothing yet."""
        self.reply = self.reply or await self._send(self._request)
        return not any(message.startswith(_ERROR) for message in self.reply)

    async def fail(self):
        """Whether or not it has run, the replica hears that Postgres is away. The connection stays open."""
        *_, ready = self.reply or await self._send([_framed(_SYNC, b"")])
        self.reply = [_framed(_ERROR, b"SERROR\0C57P03\0MThe relay lost it.\0\0"), ready]


class _Connection:
    def __init__(self, near, far, intercept):
        (self._from_replica, self._to_replica), (self._from_postgres, self._to_postgres) = near, far
        self._intercept, self._prepared, self._held = intercept, {}, None
        self._pumps = []

    async def serve(self):
        self._pumps = [asyncio.create_task(pump()) for pump in (self._pass_requests, self._pass_replies)]
        ended, _ = await asyncio.wait(self._pumps, return_when=asyncio.FIRST_COMPLETED)
        self.close()
        for pump in ended:
            with suppress(ConnectionError, EOFError, asyncio.CancelledError):
                pump.result()

    def close(self):
        for pump in self._pumps:
            pump.cancel()
        self._to_replica.close()
        self._to_postgres.close()

    async def _pass_requests(self):
        self._to_postgres.write(await _sized(self._from_replica))  # The first message has no type.
        while True:
            message = await _message(self._from_replica)
            query, parameters = self._statement_in(message)
            if handler := next((each for sql, each in self._intercept.items() if sql in query), None):
                await self._hand_to(handler, message, parameters)
            else:
                self._to_postgres.write(message)

    async def _pass_replies(self):
        while True:
            message = await _message(self._from_postgres)
            if self._held:
                self._held.put_nowait(message)
            else:
                self._to_replica.write(message)

    async def _hand_to(self, handler, first, parameters):
        request = [first]
        while not request[-1].startswith((_SYNC, _QUERY)):
            request.append(await _message(self._from_replica))

        async def send(messages):
            self._held, reply = asyncio.Queue(), []
            self._to_postgres.writelines(messages)
            while not (reply and reply[-1].startswith(_READY)):
                reply.append(await self._held.get())
            self._held = None
            return reply

        await handler(statement := Statement(request, parameters, send))
        await statement.run()
        self._to_replica.writelines(statement.reply)

    def _statement_in(self, message):
        """The SQL that a message runs, if any, and its parameters."""
        kind, body = message[:1], message[5:]
        if kind == _PARSE:
            name, query, _ = body.split(b"\0", 2)
            self._prepared[name] = query.decode()
        elif kind == _BIND:
            _, name, rest = body.split(b"\0", 2)
            return self._prepared[name], _parameters(io.BytesIO(rest))
        return body.decode() if kind == _QUERY else "", []


def _parameters(bind):
    def number(size):
        return int.from_bytes(bind.read(size), signed=True)

    bind.read(2 * number(2))  # Their formats.
    return [None if (size := number(4)) < 0 else bind.read(size) for _ in range(number(2))]


def _framed(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


async def _message(reader):
    return await reader.readexactly(1) + await _sized(reader)


async def _sized(reader):
    size = await reader.readexactly(4)
    return size + await reader.readexactly(int.from_bytes(size) - 4)
