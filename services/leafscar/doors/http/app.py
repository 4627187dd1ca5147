"""The routes of the HTTP port."""

from collections.abc import Mapping

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from leafscar.doors.http.connect import Door, refusal
from leafscar.doors.http.mcp import Mcp
from leafscar.doors.rpc import Rpc


def application(rpcs: Mapping[str, Rpc], console: ASGIApp, url: str, issuer: str | None) -> ASGIApp:
    mcp = Mcp(rpcs, url, issuer)
    api = [Route(path, Door(rpc)) for path, rpc in rpcs.items()]
    unknown = Route("/leafscar.v1.{name:path}", _no_such_rpc, methods=["GET", "POST"])
    return Starlette(
        routes=[*api, unknown, *mcp.routes(), Mount("", console)], lifespan=lambda _: mcp.running()
    )


async def _no_such_rpc(_: Request) -> Response:
    return refusal(404, "There is no such RPC. A path looks like /leafscar.v1.SearchService/RunSearch.")
