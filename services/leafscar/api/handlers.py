"""Makes gRPC handlers from a service's descriptor, so that no RPC can bypass the gate."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from leafscar.api.gate import Credentials, Gate, Pass
from leafscar.errors import LeafscarError, PermissionDenied

Context = grpc.aio.ServicerContext[Any, Any]

log = structlog.get_logger()


def handlers(service: ServiceDescriptor, servicer: object, gate: Gate) -> grpc.GenericRpcHandler:
    """A servicer's methods take the request and a `Pass`, and raise `LeafscarError`."""
    methods = {
        method.name: _handler(method, getattr(servicer, method.name), gate) for method in service.methods
    }
    return grpc.method_handlers_generic_handler(service.full_name, methods)


def _handler(method: MethodDescriptor, serve: Any, gate: Gate) -> "grpc.RpcMethodHandler[Any, Any]":
    rule = serve.rule

    @asynccontextmanager
    async def admitted(request: Message, context: Context) -> AsyncIterator[Pass]:
        try:
            with gate.telemetry.request(f"{method.containing_service.full_name}/{method.name}"):
                pass_ = await gate.admit(method.name, rule, request, _credentials(context))
                try:
                    yield pass_
                except PermissionDenied:
                    gate.refuse(pass_.caller.actor, method.name, pass_.found)
                    raise
        except LeafscarError as error:
            await context.abort_with_status(rpc_status.to_status(_status(error)))
        except Exception as error:  # Its message could hold a caller's text, so only its kind goes out.
            log.exception("an RPC failed on an internal error", method=method.name)
            internal = LeafscarError(
                f"An internal error ({type(error).__name__}). The service's log has more."
            )
            await context.abort_with_status(rpc_status.to_status(_status(internal)))

    async def unary(request: Message, context: Context) -> Any:
        async with admitted(request, context) as pass_:
            return await serve(request, pass_)

    async def streaming(request: Message, context: Context) -> AsyncIterator[Any]:
        async with admitted(request, context) as pass_, aclosing(serve(request, pass_)) as responses:
            async for response in responses:
                if rule.throughout:
                    await gate.admit_again(rule, pass_)
                yield response

    read = message_factory.GetMessageClass(method.input_type).FromString
    write = message_factory.GetMessageClass(method.output_type).SerializeToString
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming, read, write)
    return grpc.unary_unary_rpc_method_handler(unary, read, write)


def _credentials(context: Context) -> Credentials:
    metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
    certificate = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
    return Credentials(metadata.get("authorization", ""), certificate, metadata.get("traceparent", ""))


def _status(error: LeafscarError) -> status_pb2.Status:
    message = str(error).encode(errors="replace")[:1500].decode(errors="ignore")  # Trailers are limited.
    status = status_pb2.Status(code=grpc.StatusCode[error.status].value[0], message=message)
    metadata = {"run": error.run} if error.run else {}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(domain="leafscar", reason=error.reason, metadata=metadata)
    )
    return status
