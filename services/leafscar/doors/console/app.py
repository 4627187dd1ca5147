"""Every page of the console, by its path."""

from collections.abc import Mapping
from functools import partial

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from leafscar.doors.console.intake import Intake
from leafscar.doors.console.pages import (
    adding,
    answers,
    backtests,
    check,
    conversation,
    documents,
    erasure,
    holds,
    overview,
    review,
    run,
    runs,
    search,
)
from leafscar.doors.console.signing_in import Issuer, SignIn, sign_out
from leafscar.doors.console.site import Site
from leafscar.doors.console.visit import View, not_found, serve
from leafscar.doors.rpc import Rpc
from leafscar.governance.access.sessions import Sessions
from leafscar.ledger import Keyring

VIEWS: Mapping[str, View] = {
    "GET /": runs.first_page,
    "GET /runs": runs.first_page,
    "GET /export": runs.export,
    "GET /export/check": runs.check_export,
    "GET /runs/{run}": run.story,
    "GET /runs/{run}/turns/{turn}": run.context,
    "GET /runs/{run}/why": run.why,
    "GET /runs/{run}/compare": run.compare,
    "GET /runs/{run}/bundle": run.bundle,
    "POST /runs/{run}/undo": run.undo,
    "GET /runs/{run}/conversation": conversation.thread,
    "GET /runs/{run}/conversation/erase": conversation.preview,
    "POST /runs/{run}/conversation/erase": conversation.erase,
    "GET /search": search.form,
    "POST /search": search.start,
    "GET /search/{run}": search.watch,
    "POST /search/{run}/cancel": search.cancel,
    "GET /documents": documents.listing,
    "GET /documents/add": adding.form,
    "POST /documents/add": adding.upload,
    "GET /documents/view": documents.text,
    "GET /documents/changes": documents.changes,
    "GET /documents/seen": documents.seen,
    "GET /review": review.suspects,
    "GET /review/sample": review.sample,
    "POST /review/sample": review.draw,
    "POST /review/judge": review.judge,
    "GET /review/answers": answers.queue,
    "POST /review/answers": answers.draw,
    "GET /review/answers/view": answers.one,
    "POST /review/answers/view": answers.assess,
    "GET /review/backtests": backtests.listing,
    "GET /review/backtests/view": backtests.one,
    "POST /review/backtests/view": backtests.approve,
    "GET /review/backtests/page": backtests.page,
    "GET /requests": erasure.find,
    "GET /requests/erase": erasure.preview,
    "POST /requests/erase": erasure.erase,
    "GET /requests/dispose": erasure.due,
    "POST /requests/dispose": erasure.dispose,
    "GET /requests/erasures": erasure.listing,
    "GET /requests/certificate": erasure.certificate,
    "GET /requests/holds": holds.listing,
    "GET /requests/holds/view": holds.one,
    "GET /requests/holds/new": holds.new,
    "POST /requests/holds/new": holds.place,
    "GET /requests/retention": holds.retention,
    "POST /requests/retention": holds.set_retention,
    "POST /requests/holds/release": holds.release,
    "GET /requests/stale": runs.stale,
    "GET /requests/package": runs.package,
    "GET /requests/check": check.form,
    "POST /requests/check": check.upload,
    "GET /overview": overview.overview,
    "POST /overview/verify": overview.verify,
    "POST /sign-out": sign_out,
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # Else a browser would keep text past its erasure.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def console(
    rpcs: Mapping[str, Rpc],
    sessions: Sessions,
    keys: Keyring,
    url: str,
    issuer: Issuer | None,
    intake: Intake | None,
) -> ASGIApp:
    site = Site(rpcs, sessions, keys, url, intake)
    sign_in = SignIn(site, issuer)
    pages = [
        Route(path, partial(serve, site, view), methods=[method])
        for (method, path), view in ((key.split(), view) for key, view in VIEWS.items())
    ]
    files = StaticFiles(packages=[("leafscar.doors.console", "static"), ("leafscar.report", "static")])
    rest = Route("/{path:path}", partial(serve, site, not_found))
    routes = [*sign_in.routes(), *pages, Mount("/static", files), rest]
    return Starlette(routes=routes, middleware=[Middleware(_Guarded), sign_in.memory()])


class _Guarded:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._app(scope, receive, with_headers)
