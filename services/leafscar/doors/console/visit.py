"""One request by someone who has signed in."""

import hmac
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import grpc
import structlog
from google.protobuf.timestamp_pb2 import Timestamp
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from leafscar.doors.console.site import TEMPLATES, Site, go_to, html, url
from leafscar.doors.gate import Credentials
from leafscar.doors.in_process import InProcessChannel
from leafscar.errors import InvalidArgument, LeafscarError, NotFound, PermissionDenied, Unauthenticated
from leafscar.harness.names import word
from leafscar.selectors import parse_labels, parse_time
from leafscar.v1 import (
    access_pb2_grpc,
    audit_pb2_grpc,
    corpus_pb2_grpc,
    maintenance_pb2_grpc,
    retention_pb2_grpc,
    review_pb2_grpc,
    search_pb2_grpc,
)
from leafscar.v1.access_pb2 import WhoAmIRequest, WhoAmIResponse
from leafscar.v1.common_pb2 import Role

T = TypeVar("T")
View = Callable[["Visit"], Awaitable[Response]]

EVERY = "*"
_MOST_FORM_BYTES = 1 << 20
_OUR_FAULT = "Something went wrong on our side"
_ERROR_PAGES = {
    "INVALID_ARGUMENT": (400, "That cannot be done as asked"),
    "PERMISSION_DENIED": (403, "You do not have access to this"),
    "NOT_FOUND": (404, "That is not here"),
    "FAILED_PRECONDITION": (409, "That cannot be done now"),
    "RESOURCE_EXHAUSTED": (429, "The service is busy"),
    "DATA_LOSS": (500, "The record does not verify"),
    "UNAVAILABLE": (503, "The service cannot answer just now"),
}

logger = structlog.get_logger()


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site, self.request, self.token = site, request, request.cookies.get(site.cookie(), "")
        self.csrf = site.secret("csrf", self.token)
        self.fields: ImmutableMultiDict[str, Any] = request.query_params
        self.me = WhoAmIResponse()
        channel = cast(
            grpc.aio.Channel, InProcessChannel(site.rpcs, Credentials(f"Bearer {self.token}", None, ""))
        )
        self.access = access_pb2_grpc.AccessServiceStub(channel)
        self.audit = audit_pb2_grpc.AuditServiceStub(channel)
        self.documents = corpus_pb2_grpc.CorpusServiceStub(channel)
        self.maintenance = maintenance_pb2_grpc.MaintenanceServiceStub(channel)
        self.retention = retention_pb2_grpc.RetentionServiceStub(channel)
        self.review = review_pb2_grpc.ReviewServiceStub(channel)
        self.search = search_pb2_grpc.SearchServiceStub(channel)

    def text(self, name: str) -> str:
        """A field of the form, or else of the URL. A document's id can end in a space, so that is left as it is."""
        given = str(self.fields.get(name, "")).replace("\r\n", "\n")
        return given if name == "document" else given.strip()

    def number(self, name: str) -> int:
        """A whole number from the path, or else from a field."""
        given = self.request.path_params.get(name) or self.text(name) or "0"
        if not given.isdecimal() or len(given) > 9:
            raise InvalidArgument(f"`{name}` must be a whole number, of up to nine digits.")
        return int(given)

    def day(self, name: str, *, end: bool = False) -> Timestamp | None:
        """The start of the day in that field, in UTC, or with `end` its end."""
        if not (given := self.text(name)):
            return None
        stamp = Timestamp()
        stamp.FromDatetime(parse_time(given, end=end))
        return stamp

    def labels(self) -> dict[str, str]:
        return parse_labels(filter(None, [self.text("label")]))

    @property
    def run(self) -> str:
        return f"runs/{self.request.path_params['run']}"

    def corpora(self, *roles: str) -> list[str]:
        """The corpora on which the user has one of these roles. This only fills menus: the gate enforces access."""
        return [
            each.corpus
            for each in self.me.standings
            if {word(Role, role) for role in each.roles} & set(roles)
        ]

    def may(self, *roles: str, on: str = "") -> bool:
        held = self.corpora(*roles)
        return bool({on, EVERY} & set(held)) if on else bool(held)

    def corpus(self, *roles: str, or_every: bool = False) -> str:
        """The chosen corpus, or else the first that the user can use. Empty for every corpus."""
        if chosen := self.text("corpus"):
            return chosen
        if not (held := self.corpora(*roles)):
            raise PermissionDenied(f"This needs the {' or '.join(roles)} role. An admin can grant it.")
        if not (offered := [name for name in held if name != EVERY or or_every]):
            raise NotFound("There is no collection yet. Make one with `leafscar ingest`.")
        return offered[0].strip(EVERY)

    def here(self, path: str = "", **changes: object) -> str:
        """This page's URL, or another path with the same parameters, without the page token."""
        return url(path or self.request.url.path, **{**self.request.query_params, "page": "", **changes})

    async def show(self, template: str, status: int = 200, /, **context: Any) -> Response:
        return await html(template, status, visit=self, **context)

    def stream(self, template: str, updates: AsyncIterable[Any], /, **context: Any) -> Response:
        """Streams the page as `updates` arrive, so it needs no script. An error arrives as the last update."""

        async def pieces() -> AsyncIterator[str]:
            async with aclosing(_or_error(updates)) as guarded:
                async for piece in TEMPLATES.get_template(template).generate_async(
                    context, visit=self, updates=guarded
                ):
                    yield piece

        return StreamingResponse(pieces(), headers={"X-Accel-Buffering": "no"}, media_type="text/html")

    async def check_form(self) -> None:
        headers = self.request.headers
        if not (size := headers.get("content-length", "")).isdecimal() or int(size) > _MOST_FORM_BYTES:
            raise InvalidArgument(f"A form may have at most {_MOST_FORM_BYTES >> 20} MB.")
        self.fields = await self.request.form(max_files=0)
        is_ours = headers.get("sec-fetch-site", "same-origin") == "same-origin"
        if not (is_ours and hmac.compare_digest(self.text("csrf").encode(), self.csrf.encode())):
            raise PermissionDenied(
                "That form did not come from this console, or is from an earlier sign-in. Try again."
            )


async def serve(site: Site, view: View, request: Request) -> Response:
    visit = Visit(site, request)
    try:
        visit.me = await visit.access.WhoAmI(WhoAmIRequest())
        if request.method == "POST":
            await visit.check_form()
        return await view(visit)
    except Unauthenticated:
        wanted = urlsplit(str(request.url))._replace(scheme="", netloc="").geturl()
        return go_to("/sign-in", next=wanted if request.method == "GET" and wanted != "/" else "")
    except LeafscarError as error:
        status, heading = _ERROR_PAGES.get(error.status, (500, _OUR_FAULT))
        return await visit.show("trouble.html", status, heading=heading, error=error)
    except Exception:
        logger.exception("a page failed on an internal error", view=view.__qualname__)
        return await visit.show("trouble.html", 500, heading=_OUR_FAULT, error="The service's log has more.")


async def not_found(visit: Visit) -> Response:
    raise NotFound("The console has no page at this address.")


def closing(stream: AsyncIterable[T]) -> aclosing[AsyncGenerator[T, None]]:
    """For an RPC's stream that may be left before its end."""
    return aclosing(cast(AsyncGenerator[T, None], stream))


async def _or_error(updates: AsyncIterable[T]) -> AsyncGenerator[tuple[T | None, LeafscarError | None], None]:
    try:
        async with closing(updates) as stream:
            async for update in stream:
                yield update, None
    except LeafscarError as error:
        yield None, error
