"""Stateless MCP over Streamable HTTP. Each request carries its user's own token."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NamedTuple, cast

from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from leafscar.client.operations import Operations
from leafscar.client.runtime import Runtime
from leafscar.doors.http.server import credentials_of
from leafscar.doors.in_process import InProcessChannel
from leafscar.doors.rpc import Rpc
from leafscar.errors import InvalidArgument, LeafscarError, Unauthenticated
from leafscar.mcp.server import Call, server_over
from leafscar.v1.access_pb2 import WhoAmIRequest

PATH = "/mcp"
_METADATA = "/.well-known/oauth-protected-resource"
_PATIENCE_SECONDS = 3
_MOST_BYTES = 512 << 10


class Authorization(NamedTuple):
    """Where a client gets a token, and the scopes to ask for. Roles decide what the token allows, not scopes."""

    issuer: str
    scopes: Sequence[str]


class Mcp:
    def __init__(self, rpcs: Mapping[str, Rpc], url: str, authorization: Authorization | None) -> None:
        self._rpcs, self._url, self._authorization = rpcs, url, authorization
        self._server = server_over(self._client_for)
        security = TransportSecuritySettings(validate_host=False, allowed_origins=[url])
        self._app = self._server.streamable_http_app(
            streamable_http_path=PATH,
            stateless_http=True,
            max_request_body_size=_MOST_BYTES,
            transport_security=security,
        )

    def routes(self) -> list[Route]:
        described = [Route(path, self._metadata) for path in (_METADATA, _METADATA + PATH)]
        return [Route(PATH, self), Route(f"{PATH}/", self), *(described if self._authorization else ())]

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._server.session_manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Authenticates first, so that the HTTP status tells a client to sign in before it calls any tool."""
        try:
            await self._rpcs["/leafscar.v1.AccessService/WhoAmI"].unary(
                WhoAmIRequest(), credentials_of(scope)
            )
        except LeafscarError as error:
            return await self._refusal(error)(scope, receive, send)
        await self._app({**scope, "path": PATH}, receive, send)

    def _client_for(self, call: Call) -> AbstractAsyncContextManager[Operations]:
        request = cast(Request, call.request_context.request)
        return nullcontext(
            Operations(
                InProcessChannel(self._rpcs, credentials_of(request.scope)), Runtime(_PATIENCE_SECONDS)
            )
        )

    async def _metadata(self, _: Request) -> Response:
        """The protected resource metadata of RFC 9728."""
        assert self._authorization
        return JSONResponse(
            {
                "resource": self._url + PATH,
                "authorization_servers": [self._authorization.issuer],
                "scopes_supported": self._authorization.scopes,
                "bearer_methods_supported": ["header"],
            }
        )

    def _refusal(self, error: LeafscarError) -> Response:
        if not isinstance(error, Unauthenticated):
            return JSONResponse(
                {"error_description": str(error)}, 400 if isinstance(error, InvalidArgument) else 503
            )
        challenge = "Bearer"
        if self._authorization:
            scopes = " ".join(self._authorization.scopes)
            challenge += f' resource_metadata="{self._url}{_METADATA}{PATH}", scope="{scopes}"'
        body = {"error": "invalid_token", "error_description": str(error)}
        return JSONResponse(body, 401, {"WWW-Authenticate": challenge})
