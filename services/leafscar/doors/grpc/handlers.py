"""The gRPC door: credentials from a call's metadata, heartbeats, and errors into its trailers."""

from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from grpc_status import rpc_status

from leafscar.doors import heartbeat
from leafscar.doors.bodies import Body
from leafscar.doors.gate import Credentials, Gate
from leafscar.doors.heartbeat import Heartbeat
from leafscar.doors.rpc import Rpc, rpcs, status_of
from leafscar.errors import InvalidArgument, LeafscarError
from leafscar.limits import LARGEST_REQUEST

Context = grpc.aio.ServicerContext[Any, Any]


def handlers(service: ServiceDescriptor, servicer: object, gate: Gate) -> grpc.GenericRpcHandler:
    methods = {rpc.method.name: _handler(rpc) for rpc in rpcs(service, servicer, gate)}
    return grpc.method_handlers_generic_handler(service.full_name, methods)


def _handler(rpc: Rpc) -> "grpc.RpcMethodHandler[Any, Any]":
    response_class = message_factory.GetMessageClass(rpc.method.output_type)

    async def unary(_: object, context: Context) -> Any:
        try:
            async with Heartbeat(_Reply(context).begin, heartbeat.SECONDS):
                return await rpc.unary(_body(context), _credentials(context))
        except LeafscarError as error:
            await context.abort_with_status(rpc_status.to_status(status_of(error)))

    async def streaming(_: object, context: Context) -> None:
        reply, asked = _Reply(context), heartbeat.asked_for(dict(_headers(context)).get(heartbeat.HEADER))
        beat = partial(reply.write, response_class()) if asked else reply.begin
        try:
            async with (
                Heartbeat(beat, asked or heartbeat.SECONDS) as beating,
                aclosing(rpc.stream(_body(context), _credentials(context))) as responses,
            ):
                async for response in responses:
                    async with beating.paused:
                        await reply.write(response)
        except LeafscarError as error:
            await context.abort_with_status(rpc_status.to_status(status_of(error)))

    # gRPC reads a unary request before it calls the handler. Taken as a stream, it waits until the caller is known.
    write = response_class.SerializeToString
    if rpc.method.server_streaming:
        return grpc.stream_stream_rpc_method_handler(streaming, None, write)
    return grpc.stream_unary_rpc_method_handler(unary, None, write)


@dataclass
class _Reply:
    context: Context
    begun: bool = False

    async def begin(self) -> None:
        """Sends the headers early. Until it has those, nginx does not count the server's pings as a sign of life."""
        if not self.begun:
            self.begun = True
            await self.context.send_initial_metadata(())

    async def write(self, response: Message) -> None:
        self.begun = True
        await self.context.write(response)


def _body(context: Context) -> Body:
    async def read(_: int) -> bytes:
        if not isinstance(data := await context.read(), bytes):
            raise InvalidArgument(f"The call has no request, or one of over {LARGEST_REQUEST:,} bytes.")
        return data

    return Body(read)


def _headers(context: Context) -> list[tuple[str, str]]:
    return [(key, str(text)) for key, text in context.invocation_metadata() or ()]


def _credentials(context: Context) -> Credentials:
    certificate = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
    return Credentials.of(_headers(context), certificate)
