"""Finding a person, erasing them, and disposal. Each erasure confirms the plan that a preview showed."""

from collections.abc import AsyncIterable, Callable
from functools import partial

from starlette.responses import Response

from leafscar.doors.console.downloads import download
from leafscar.doors.console.site import PAGE, go_to, url
from leafscar.doors.console.visit import Visit, begun
from leafscar.errors import FailedPrecondition, InvalidArgument, LeafscarError, Unavailable
from leafscar.governance.retention.plan import PlanChanged
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.audit_pb2 import ExportCertificateRequest

Update = api.EraseFoundResponse | api.DisposeResponse

_ASKED = "corpus", "what", "text", "override", "partial", "leave_out"
_LONGEST_URL = 4000


async def find(visit: Visit) -> Response:
    corpus = visit.corpus("records", or_every=True)
    if text := visit.form.text("text"):
        with visit.form:
            request = api.FindTextRequest(corpus=corpus, text=text, partial=bool(visit.form.text("partial")))
            return visit.stream("find.html", await begun(visit.retention.FindText(request)), corpus=corpus)
    return await visit.show("find.html", corpus=corpus, updates=None)


async def preview(visit: Visit) -> Response:
    request = _erasure(visit)
    if request.text or request.user:
        with visit.form:
            request.preview = True
            updates = await begun(visit.retention.EraseFound(request))
            return visit.stream("erase.html", updates, corpus=request.corpus)
    return await visit.show("erase.html", corpus=request.corpus, updates=None)


async def erase(visit: Visit) -> Response:
    """If the items that are left out are not those of the preview, it previews again."""
    request, fields = _erasure(visit), visit.form.fields
    with visit.form:
        if fields.get("again"):
            asked = {name: fields.getlist(name) for name in _ASKED}
            fits = len(url("", **asked)) < _LONGEST_URL and not visit.form.text("reason")
            return go_to("/requests/erase", **asked) if fits else await preview(visit)
        if set(request.leave_out) != set(fields.getlist("left_out")):
            raise FailedPrecondition(
                "Nothing was erased yet. You changed what is left out, so check the new preview."
            )
        request.reason, request.previewed = confirmed(visit)
        return await _carry_out(visit, request, partial(visit.retention.EraseFound, request))
    return await preview(visit)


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
    with visit.form:
        request.reason, request.previewed = confirmed(visit)
        return await _carry_out(visit, request, partial(visit.retention.Dispose, request))
    return await due(visit)


async def listing(visit: Visit) -> Response:
    """With `previewed`, the outcome of one request."""
    request = api.ListErasuresRequest(corpus=visit.corpus("records", "audit", or_every=True), page_size=PAGE)
    request.previewed, request.page_token = visit.form.text("previewed"), visit.form.text("page")
    return await visit.show(
        "erasures.html", corpus=request.corpus, listing=await visit.retention.ListErasures(request)
    )


async def certificate(visit: Visit) -> Response:
    request = ExportCertificateRequest(
        corpus=visit.form.text("corpus"), erasure_id=visit.form.text("erasure")
    )
    return await download(visit.audit.ExportCertificate(request), f"{request.erasure_id}.certificate.jsonl")


def _erasure(visit: Visit) -> api.EraseFoundRequest:
    request = api.EraseFoundRequest(
        corpus=visit.corpus("records", or_every=True),
        override_retention=visit.form.text("override"),
        partial=bool(visit.form.text("partial")),
        leave_out=visit.form.fields.getlist("leave_out"),
    )
    setattr(request, "user" if visit.form.text("what") == "user" else "text", visit.form.text("text"))
    return request


def _disposal(visit: Visit) -> api.DisposeRequest:
    return api.DisposeRequest(
        corpus=visit.corpus("records"), include_current=visit.form.text("current") == "dispose"
    )


def confirmed(visit: Visit) -> tuple[str, str]:
    """The reason, and the fingerprint of the preview that the user confirmed."""
    reason = visit.form.required("reason", "Give a reason for the record.")
    visit.form.required("understood", "Confirm that you understand that this cannot be undone.")
    return reason, visit.form.required("previewed", "Look at the preview first.")


async def _carry_out(
    visit: Visit,
    request: api.EraseFoundRequest | api.DisposeRequest,
    send: Callable[[], AsyncIterable[Update]],
) -> Response:
    """The page is not streamed, because closing the tab must not stop the erasure half way."""
    outcome = partial(go_to, "/requests/erasures", corpus=request.corpus, previewed=request.previewed)

    async def has_erased() -> bool:
        asked = api.ListErasuresRequest(corpus=request.corpus, previewed=request.previewed, page_size=1)
        return bool((await visit.retention.ListErasures(asked)).erasures)

    if await has_erased():
        return outcome(again="yes")
    stayed = 0
    try:
        async for update in send():
            stayed += bool(update.item.blocked_by or update.item.left_out)
    except LeafscarError as error:
        if await has_erased():
            raise Unavailable(
                f"This stopped part of the way. Past erasures lists what is gone. {error}"
            ) from None
        if isinstance(error, PlanChanged):
            raise PlanChanged(
                "Nothing was erased: the list has changed since your preview. Check it again."
            ) from None
        raise
    if not await has_erased():
        raise InvalidArgument("Nothing was erased, because nothing on the list can be.")
    return outcome(stayed=stayed)
