"""Finding a person, erasing them, and disposal. Each erasure confirms the plan that a preview showed."""

from collections.abc import AsyncIterable

from starlette.responses import Response

from leafscar.doors.console.downloads import download
from leafscar.doors.console.pages.runs import PAGE
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.audit_pb2 import ExportCertificateRequest


async def find(visit: Visit) -> Response:
    corpus = visit.corpus("records", or_every=True)
    if not (text := visit.text("text")):
        return await visit.show("find.html", corpus=corpus, updates=None)
    request = api.FindTextRequest(corpus=corpus, text=text, partial=bool(visit.text("partial")))
    return visit.stream("find.html", visit.retention.FindText(request), corpus=corpus)


async def preview(visit: Visit) -> Response:
    request = _erasure(visit)
    if not (request.text or request.user):
        return await visit.show("erase.html", corpus=request.corpus, updates=None)
    request.preview = True
    return visit.stream("erase.html", visit.retention.EraseFound(request), corpus=request.corpus)


async def erase(visit: Visit) -> Response:
    request = _erasure(visit)
    request.reason, request.previewed = visit.text("reason"), _confirmed(visit)
    return await _carry_out(visit, visit.retention.EraseFound(request), "Erasure")


async def due(visit: Visit) -> Response:
    request = _disposal(visit)
    holds = await visit.retention.ListHolds(api.ListHoldsRequest(corpus=request.corpus, page_size=1))
    about = {"corpus": request.corpus, "days": holds.retention_days}
    if not holds.retention_days:
        return await visit.show("dispose.html", **about, updates=None)
    request.preview = True
    return visit.stream("dispose.html", visit.retention.Dispose(request), **about)


async def dispose(visit: Visit) -> Response:
    request = _disposal(visit)
    request.reason, request.previewed = visit.text("reason"), _confirmed(visit)
    return await _carry_out(visit, visit.retention.Dispose(request), "Disposal")


async def listing(visit: Visit) -> Response:
    corpus = visit.corpus("records", "audit")
    found = await visit.retention.ListErasures(
        api.ListErasuresRequest(corpus=corpus, page_size=PAGE, page_token=visit.text("page"))
    )
    return await visit.show("erasures.html", corpus=corpus, listing=found)


async def certificate(visit: Visit) -> Response:
    request = ExportCertificateRequest(corpus=visit.text("corpus"), erasure_id=visit.text("erasure"))
    return await download(visit.audit.ExportCertificate(request), f"{request.erasure_id}.certificate.jsonl")


def _erasure(visit: Visit) -> api.EraseFoundRequest:
    request = api.EraseFoundRequest(
        corpus=visit.corpus("records", or_every=True),
        override_retention=visit.text("override"),
        partial=bool(visit.text("partial")),
    )
    setattr(request, "user" if visit.text("what") == "user" else "text", visit.text("text"))
    return request


def _disposal(visit: Visit) -> api.DisposeRequest:
    return api.DisposeRequest(
        corpus=visit.corpus("records"), include_current=visit.text("current") == "dispose"
    )


def _confirmed(visit: Visit) -> str:
    """The fingerprint of the preview that the user confirmed."""
    if not (visit.text("previewed") and visit.text("understood")):
        raise InvalidArgument("Look at the preview, and confirm that you understand it cannot be undone.")
    return visit.text("previewed")


async def _carry_out(
    visit: Visit, updates: AsyncIterable[api.EraseFoundResponse | api.DisposeResponse], what: str
) -> Response:
    """The page is not streamed, because closing the tab must not stop the erasure half way."""
    erasures, stayed, collection = [], 0, visit.text("corpus")
    async for update in updates:
        # An erasure follows its items. Only items name a deleted corpus, and the form may name no corpus at all.
        collection = update.item.corpus or collection
        stayed += bool(update.item.blocked_by)
        if update.HasField("erasure"):
            erasures += [(update.erasure, collection)] if update.erasure.id else []
            collection = visit.text("corpus")
    return await visit.show("erased.html", what=what, erasures=erasures, stayed=stayed)
