"""The routes of the HTTP port."""

from collections.abc import Callable, Mapping

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from leafscar.doors.http.connect import Door, refusal
from leafscar.doors.http.mcp import Authorization, Mcp
from leafscar.doors.http.padding import PaddedPages
from leafscar.doors.rpc import Rpc


def application(
    rpcs: Mapping[str, Rpc],
    console: ASGIApp,
    url: str,
    authorization: Authorization | None,
    is_ready: Callable[[], bool],
) -> ASGIApp:
    async def healthz(_: Request) -> Response:
        """Anyone may ask, so it gives no cause."""
        text, status = ("ready\n", 200) if is_ready() else ("not ready\n", 503)
        return PlainTextResponse(text, status, {"Cache-Control": "no-store"})

    mcp = Mcp(rpcs, url, authorization)
    api = [Route(path, Door(rpc)) for path, rpc in rpcs.items()]
    unknown = Route("/leafscar.v1.{name:path}", _no_such_rpc, methods=["GET", "POST"])
    return Starlette(
        routes=[Route("/healthz", healthz), *api, unknown, *mcp.routes(), Mount("", PaddedPages(console))],
        lifespan=lambda _: mcp.running(),
    )


async def _no_such_rpc(_: Request) -> Response:
    return refusal(404, "There is no such RPC. A path looks like /leafscar.v1.SearchService/RunSearch.")
