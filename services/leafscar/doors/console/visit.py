"""One request by someone who has signed in."""

import hmac
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import grpc
import structlog
from google.protobuf.message import Message
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from leafscar.doors.console.forms import Form
from leafscar.doors.console.site import TEMPLATES, Site, go_to, html, url
from leafscar.doors.gate import Credentials
from leafscar.doors.in_process import InProcessChannel
from leafscar.errors import InvalidArgument, LeafscarError, NotFound, PermissionDenied, Unauthenticated
from leafscar.harness.names import word
from leafscar.v1 import (
    access_pb2_grpc,
    audit_pb2_grpc,
    backtest_pb2_grpc,
    corpus_pb2_grpc,
    maintenance_pb2_grpc,
    retention_pb2_grpc,
    review_pb2_grpc,
    search_pb2_grpc,
)
from leafscar.v1.access_pb2 import WhoAmIRequest, WhoAmIResponse
from leafscar.v1.audit_pb2 import GetLedgerStateRequest, GetLedgerStateResponse
from leafscar.v1.common_pb2 import Role

T = TypeVar("T")
View = Callable[["Visit"], Awaitable[Response]]

EVERY = "*"
_MOST_FORM_BYTES, _MOST_FIELDS = 4 << 20, 50_000  # An erasure's form can name 20,000 items twice.
_OUR_FAULT = "Something went wrong on our side"
_ERROR_PAGES = {
    "INVALID_ARGUMENT": (400, "That cannot be done as asked"),
    "PERMISSION_DENIED": (403, "You do not have access to this"),
    "NOT_FOUND": (404, "That is not here"),
    "ERASED": (410, "That was erased"),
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
        self.form = Form(request.query_params)
        self.me, self.ledger = WhoAmIResponse(), GetLedgerStateResponse()
        channel = cast(
            grpc.aio.Channel, InProcessChannel(site.rpcs, Credentials(f"Bearer {self.token}", None, ""))
        )
        self.access = access_pb2_grpc.AccessServiceStub(channel)
        self.audit = audit_pb2_grpc.AuditServiceStub(channel)
        self.documents = corpus_pb2_grpc.CorpusServiceStub(channel)
        self.maintenance = maintenance_pb2_grpc.MaintenanceServiceStub(channel)
        self.retention = retention_pb2_grpc.RetentionServiceStub(channel)
        self.backtests = backtest_pb2_grpc.BacktestServiceStub(channel)
        self.review = review_pb2_grpc.ReviewServiceStub(channel)
        self.search = search_pb2_grpc.SearchServiceStub(channel)

    @property
    def run(self) -> str:
        return f"runs/{self.request.path_params['run']}"

    def corpora(self, *roles: str, deleted: bool = False) -> list[str]:
        """The corpora on which the user has one of these roles. This only fills menus: the gate enforces access."""
        standings = *self.me.standings, *(self.me.deleted if deleted else ())
        return [each.corpus for each in standings if {word(Role, role) for role in each.roles} & set(roles)]

    def named(self, corpus: str) -> str:
        """A deleted corpus goes by its resource name, which would mean nothing to a reader."""
        return next(
            (f"{each.former_name} (deleted)" for each in self.me.deleted if each.corpus == corpus), corpus
        )

    def is_deleted(self, corpus: str) -> bool:
        """Whether a name, or a resource name, leads to a deleted corpus."""
        is_live = any(each.corpus == corpus for each in self.me.standings)
        return not is_live and any(corpus in (each.corpus, each.former_name) for each in self.me.deleted)

    def may(self, *roles: str, on: str | None = None) -> bool:
        """Whether the user has one of the roles on that corpus, on every corpus if `on` is empty, or else on any."""
        held = set(self.corpora(*roles, deleted=True))
        held |= {
            each.former_name
            for each in self.me.deleted
            if each.corpus in held and self.is_deleted(each.former_name)
        }
        return bool(held if on is None else held & {on, EVERY})

    def needs(self, *roles: str) -> None:
        if not self.may(*roles):
            raise PermissionDenied(f"This needs the {' or '.join(roles)} role. An admin can grant it.")

    def corpus(self, *roles: str, or_every: bool = False) -> str:
        """The chosen corpus, or else the first that the user can use. Empty for every corpus."""
        if chosen := self.form.text("corpus"):
            return chosen
        self.needs(*roles)
        held = self.corpora(*roles, deleted=bool({"audit", "records"} & set(roles)))
        if not (offered := [name for name in held if name != EVERY or or_every]):
            raise NotFound("There is no collection yet. Make one with `leafscar ingest`.")
        return offered[0].strip(EVERY)

    def here(self, path: str = "", **changes: object) -> str:
        """This page's URL, or another path with the same parameters, without the page token."""
        return url(path or self.request.url.path, **{**self.request.query_params, "page": "", **changes})

    def request_id_for(self, request: Message) -> str:
        """A second click sends the same id. Going back and changing the form sends another."""
        return f"{self.form.text('request')} {self.site.secret('form', str(request))}"

    async def show(self, template: str, status: int = 200, /, **context: Any) -> Response:
        return await html(template, self._status(status), visit=self, form=self.form, **context)

    def stream(self, template: str, updates: AsyncIterable[Any], /, **context: Any) -> Response:
        """Streams the page as `updates` arrive, so it needs no script. An error arrives as the last update."""

        async def pieces() -> AsyncIterator[str]:
            async with aclosing(_or_error(updates)) as guarded:
                async for piece in TEMPLATES.get_template(template).generate_async(
                    context, visit=self, form=self.form, updates=guarded
                ):
                    yield piece

        return StreamingResponse(
            pieces(), self._status(200), headers={"X-Accel-Buffering": "no"}, media_type="text/html"
        )

    async def read_form(self, most_bytes: int = _MOST_FORM_BYTES, *, files: int = 0) -> None:
        headers = self.request.headers
        if not (size := headers.get("content-length", "")).isdecimal() or int(size) > most_bytes:
            raise InvalidArgument(f"That is over {most_bytes >> 20:,} MB, which is the limit.")
        try:
            self.form = Form(await self.request.form(max_files=files, max_fields=_MOST_FIELDS))
        except HTTPException as error:
            raise InvalidArgument(f"The form cannot be read. {error.detail}") from None
        is_ours = headers.get("sec-fetch-site", "same-origin") == "same-origin"
        if not (is_ours and hmac.compare_digest(self.form.text("csrf").encode(), self.csrf.encode())):
            raise PermissionDenied(
                "That form did not come from this console, or is from an earlier sign-in. Try again."
            )

    def _status(self, otherwise: int) -> int:
        return self.form.mistake.status if self.form.mistake and otherwise == 200 else otherwise


async def serve(site: Site, view: View, request: Request) -> Response:
    visit = Visit(site, request)
    try:
        visit.me = await visit.access.WhoAmI(WhoAmIRequest())
        visit.ledger = await visit.audit.GetLedgerState(GetLedgerStateRequest())
        if request.method == "POST" and not getattr(view, "takes_a_file", False):
            await visit.read_form()
        return await view(visit)
    except Unauthenticated:
        wanted = urlsplit(str(request.url))._replace(scheme="", netloc="").geturl()
        if request.method == "POST":  # The form cannot be sent again, so go back to the page that it was on.
            wanted = urlsplit(request.headers.get("referer", ""))._replace(scheme="", netloc="").geturl()
        return go_to("/sign-in", next=wanted if wanted != "/" else "", unsent=request.method == "POST")
    except LeafscarError as error:
        status, heading = _ERROR_PAGES.get(error.reason) or _ERROR_PAGES.get(error.status, (500, _OUR_FAULT))
        return await visit.show("trouble.html", status, heading=heading, error=error)
    except Exception:
        logger.exception("a page failed on an internal error", view=view.__qualname__)
        return await visit.show(
            "trouble.html", 500, heading=_OUR_FAULT, error=LeafscarError("The service's log has more.")
        )
    finally:
        await request.close()


async def not_found(visit: Visit) -> Response:
    raise NotFound("The console has no page at this address.")


def closing(stream: AsyncIterable[T]) -> aclosing[AsyncGenerator[T, None]]:
    """For an RPC's stream that may be left before its end."""
    return aclosing(cast(AsyncGenerator[T, None], stream))


async def begun(stream: AsyncIterable[T]) -> AsyncIterator[T]:
    """Waits for a stream's first update, so that a refusal is raised here and not half way down a page."""
    rest = aiter(stream)
    first = await anext(rest, None)

    async def whole() -> AsyncIterator[T]:
        async with closing(rest):
            if first is not None:
                yield first
            async for update in rest:
                yield update

    return whole()


def takes_a_file(view: View) -> View:
    """Marks a view that reads its own form, once it has checked who sends it."""
    view.__dict__["takes_a_file"] = True
    return view


async def _or_error(updates: AsyncIterable[T]) -> AsyncGenerator[tuple[T | None, LeafscarError | None], None]:
    try:
        async with closing(updates) as stream:
            async for update in stream:
                yield update, None
    except LeafscarError as error:
        yield None, error
