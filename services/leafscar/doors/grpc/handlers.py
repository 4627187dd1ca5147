"""The gRPC door: credentials from a call's metadata, and errors into its trailers."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from grpc_status import rpc_status

from leafscar.doors.gate import Credentials, Gate
from leafscar.doors.rpc import Rpc, rpcs, status_of
from leafscar.errors import LeafscarError

Context = grpc.aio.ServicerContext[Any, Any]


def handlers(service: ServiceDescriptor, servicer: object, gate: Gate) -> grpc.GenericRpcHandler:
    methods = {rpc.method.name: _handler(rpc) for rpc in rpcs(service, servicer, gate)}
    return grpc.method_handlers_generic_handler(service.full_name, methods)


def _handler(rpc: Rpc) -> "grpc.RpcMethodHandler[Any, Any]":
    async def unary(request: Message, context: Context) -> Any:
        try:
            return await rpc.unary(request, _credentials(context))
        except LeafscarError as error:
            await context.abort_with_status(rpc_status.to_status(status_of(error)))

    async def streaming(request: Message, context: Context) -> AsyncIterator[Any]:
        try:
            async with aclosing(rpc.stream(request, _credentials(context))) as responses:
                async for response in responses:
                    yield response
        except LeafscarError as error:
            await context.abort_with_status(rpc_status.to_status(status_of(error)))

    read = message_factory.GetMessageClass(rpc.method.input_type).FromString
    write = message_factory.GetMessageClass(rpc.method.output_type).SerializeToString
    if rpc.method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming, read, write)
    return grpc.unary_unary_rpc_method_handler(unary, read, write)


def _credentials(context: Context) -> Credentials:
    certificate = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
    return Credentials.of(
        ((key, str(text)) for key, text in context.invocation_metadata() or ()), certificate
    )
