"""Documents: their text, their versions, and who saw each."""

import asyncio
from typing import Any

from google.protobuf.json_format import MessageToDict
from starlette.responses import Response

from leafscar.doors.console import texts
from leafscar.doors.console.pages.runs import PAGE
from leafscar.doors.console.visit import Visit
from leafscar.errors import InvalidArgument, NotFound
from leafscar.v1.audit_pb2 import ListExposuresRequest, ListVersionsRequest
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.corpus_pb2 import DocumentVersion, GetDocumentRequest, ListDocumentsRequest

ROLES = "audit", "search", "ingest"

_SHOWN, _LEAD = 40_000, 4_000
_MOST_COMPARED = 2_000_000
_MOST_CHANGES = 500


async def listing(visit: Visit) -> Response:
    corpus = visit.corpus(*ROLES)
    request = ListDocumentsRequest(corpus=corpus, page_size=PAGE, page_token=visit.text("page"))
    return await visit.show(
        "documents.html", corpus=corpus, listing=await visit.documents.ListDocuments(request)
    )


async def text(visit: Visit) -> Response:
    """Shows part of the text: from offset `at`, or else around the highlighted range `start` to `end`."""
    about, start, end = await _about(visit), visit.number("start"), visit.number("end")
    at = visit.number("at") if visit.text("at") else 0 if end <= _SHOWN else max(start - _LEAD, 0)
    try:
        version, whole = await _read(visit, about["chosen"], at + _SHOWN + 1)
    except NotFound:
        if not about["versions"]:
            raise
        return await visit.show("document.html", **about, version=None)
    shown, start, end = whole[at : at + _SHOWN], max(start - at, 0), max(max(start, end) - at, 0)
    return await visit.show(
        "document.html",
        **about,
        version=version,
        metadata=MessageToDict(version.metadata),
        parts=(shown[:start], shown[start:end], shown[end:]),
        earlier=max(at - _SHOWN, 0) if at else None,
        later=at + _SHOWN if len(whole) > at + _SHOWN else None,
    )


async def changes(visit: Visit) -> Response:
    about = await _about(visit)
    earlier = [
        each.version for each in about["versions"] if each.version < about["chosen"] and not each.erased
    ]
    erased = any(each.erased for each in about["versions"] if each.version == about["chosen"])
    if erased or not earlier:
        return await visit.show("changes.html", **about, before=None, erased=erased)
    (before, old), (after, new) = [
        await _read(visit, each, _MOST_COMPARED) for each in (earlier[-1], about["chosen"])
    ]
    if max(len(old), len(new)) >= _MOST_COMPARED:
        raise InvalidArgument(f"The console compares versions of up to {_MOST_COMPARED:,} characters.")
    places = await asyncio.to_thread(lambda: list(texts.changes(old, new)))
    also = [name for name in ("title", "metadata") if getattr(before, name) != getattr(after, name)]
    return await visit.show(
        "changes.html", **about, before=before, places=places[:_MOST_CHANGES], count=len(places), also=also
    )


async def seen(visit: Visit) -> Response:
    about = await _about(visit)
    request = ListExposuresRequest(
        corpus=about["corpus"], document_id=about["document"], version=about["chosen"]
    )
    request.page_size, request.page_token = PAGE, visit.text("page")
    return await visit.show("seen.html", **about, listing=await visit.audit.ListExposures(request))


async def _about(visit: Visit) -> dict[str, Any]:
    """What `document_frame.html` needs. Only an auditor has the list of versions."""
    request = ListVersionsRequest(
        corpus=visit.corpus(*ROLES), document_id=visit.text("document"), page_size=1000
    )
    versions: list[DocumentVersion] = []
    while visit.may("audit", on=request.corpus) and (request.page_token or not versions):
        page = await visit.audit.ListVersions(request)
        versions, request.page_token = [*versions, *page.versions], page.next_page_token
    chosen = visit.number("version") or (versions[-1].version if versions else 0)
    if versions and chosen not in {each.version for each in versions}:
        raise NotFound(
            f"This document has no version {chosen} in {request.corpus}. If a run cites that version, it searched "
            "a collection of the same name that has since been deleted, and its record has what it read."
        )
    return {"corpus": request.corpus, "document": request.document_id, "versions": versions, "chosen": chosen}


async def _read(visit: Visit, version: int, characters: int) -> tuple[DocumentVersion, str]:
    """Reads at least this many characters of the version, or all of it if it is shorter."""
    request = GetDocumentRequest(
        corpus=visit.corpus(*ROLES), document_id=visit.text("document"), version=version
    )
    request.page_size, chunks = 500, list[Chunk]()
    while True:
        page = await visit.documents.GetDocument(request)
        chunks += page.chunks
        if not page.next_page_token or chunks[-1].passage.end >= characters:
            return page.document, texts.text_of(chunks)
        request.version, request.page_token = page.document.version, page.next_page_token
