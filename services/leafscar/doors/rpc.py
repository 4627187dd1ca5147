"""An RPC, independent of transport: it passes the gate, calls its servicer, and raises only `LeafscarError`."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import grpc
import structlog
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from leafscar.doors.bodies import Body
from leafscar.doors.gate import CallContext, Credentials, Gate, Rule
from leafscar.errors import LeafscarError, PermissionDenied
from leafscar.governance.access.permissions import Caller

logger = structlog.get_logger()


@dataclass(frozen=True)
class Rpc:
    method: MethodDescriptor
    rule: Rule
    serve: Any
    """The servicer's method, which takes the request and a `CallContext`."""
    gate: Gate

    async def unary(self, given: Message | Body, credentials: Credentials) -> Message:
        async with self._admitted(given, credentials) as (request, call):
            response: Message = await self.serve(request, call)
            return response

    async def stream(self, given: Message | Body, credentials: Credentials) -> AsyncGenerator[Message]:
        async with (
            self._admitted(given, credentials) as (request, call),
            aclosing(self.serve(request, call)) as responses,
        ):
            async for response in responses:
                if self.rule.throughout:
                    await self.gate.admit_again(self.rule, call)
                yield response

    @asynccontextmanager
    async def _admitted(
        self, given: Message | Body, credentials: Credentials
    ) -> AsyncIterator[tuple[Message, CallContext]]:
        name = self.method.name
        try:
            with self.gate.observed(f"{self.method.containing_service.full_name}/{name}"):
                caller = await self.gate.identify(name, credentials)
                async with self._request(caller, given) as request:
                    call = await self.gate.admit(name, self.rule, request, caller, credentials.traceparent)
                    try:
                        yield request, call
                    except PermissionDenied:
                        self.gate.refuse(call.caller.actor, name, call.found)
                        raise
        except LeafscarError:
            raise
        except Exception as error:  # Its message could hold a caller's text, so only its kind goes out.
            logger.exception("an RPC failed on an internal error", method=name)
            raise LeafscarError(
                f"An internal error ({type(error).__name__}). The service's log has more."
            ) from None

    def _request(self, caller: Caller, given: Message | Body) -> AbstractAsyncContextManager[Message]:
        if isinstance(given, Message):
            return nullcontext(given)
        return self.gate.bodies.request(
            caller.actor, given, message_factory.GetMessageClass(self.method.input_type)
        )


def service_of(servicer: object) -> ServiceDescriptor:
    """A servicer's class has the name of the service that it implements."""
    service: ServiceDescriptor = descriptor_pool.Default().FindServiceByName(
        f"leafscar.v1.{type(servicer).__name__}"
    )
    return service


def rpcs(service: ServiceDescriptor, servicer: object, gate: Gate) -> Iterator[Rpc]:
    """Builds the RPCs from the service's descriptor, so that none can bypass the gate or lack a rule."""
    for method in service.methods:
        serve = getattr(servicer, method.name)
        yield Rpc(method, serve.rule, serve, gate)


def by_path(servicers: Iterable[object], gate: Gate) -> dict[str, Rpc]:
    every = (rpc for servicer in servicers for rpc in rpcs(service_of(servicer), servicer, gate))
    return {f"/{rpc.method.containing_service.full_name}/{rpc.method.name}": rpc for rpc in every}


def status_of(error: LeafscarError) -> status_pb2.Status:
    message = str(error).encode(errors="replace")[:1500].decode(errors="ignore")  # Trailers are limited.
    status = status_pb2.Status(code=grpc.StatusCode[error.status].value[0], message=message)
    metadata = {"run": error.run} if error.run else {}
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(domain="leafscar", reason=error.reason, metadata=metadata)
    )
    return status
