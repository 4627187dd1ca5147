"""Documents: their text, their versions, and who saw each."""

from dataclasses import dataclass
from itertools import groupby

from starlette.responses import Response

from leafscar.doors.console import differences, texts
from leafscar.doors.console.site import PAGE
from leafscar.doors.console.visit import Visit
from leafscar.errors import NotFound
from leafscar.operations.turns import in_thread
from leafscar.v1.audit_pb2 import Exposure, ListExposuresRequest, ListVersionsRequest
from leafscar.v1.common_pb2 import Chunk
from leafscar.v1.corpus_pb2 import DocumentVersion, FindDocumentsRequest, GetDocumentRequest

_ROLES = "audit", "search", "ingest"
_SHOWN, _LEAD = 40_000, 4_000


@dataclass(frozen=True)
class Document:
    """What `document_frame.html` needs."""

    corpus: str
    id: str
    versions: list[DocumentVersion]
    """Oldest first. Only an auditor has them all: anyone else has just the chosen one."""
    chosen: DocumentVersion
    has_history: bool

    @property
    def title(self) -> str:
        return self.chosen.title or next(
            (each.title for each in reversed(self.versions) if each.title), self.id
        )

    def before(self, number: int) -> DocumentVersion | None:
        """That version if it is older than the chosen one, or with 0 the one just before the chosen."""
        older = (each for each in reversed(self.versions) if each.version < self.chosen.version)
        return next((each for each in older if number in (0, each.version)), None)

    def place_of(self, version: int) -> int:
        """Counts this document's versions from 1. Their own numbers are shared with every other document."""
        return sum(each.version <= version for each in self.versions)


async def listing(visit: Visit) -> Response:
    corpus, found = visit.corpus(*_ROLES), None
    with visit.form:
        name, token = visit.form.text("document").strip(), visit.form.text("page")
        found = await visit.documents.FindDocuments(
            FindDocumentsRequest(corpus=corpus, name=name, page_size=PAGE, page_token=token)
        )
    return await visit.show("documents.html", corpus=corpus, listing=found)


async def text(visit: Visit) -> Response:
    """Shows part of the text: from offset `at`, or else around the highlighted range `start` to `end`."""
    start, end = visit.form.number("start"), visit.form.number("end")
    at = visit.form.number("at") if visit.form.text("at") else 0 if end <= _SHOWN else max(start - _LEAD, 0)
    corpus, document_id = visit.corpus(*_ROLES), visit.form.text("document")
    if visit.may("audit", on=corpus):
        document = await _with_history(visit)
        if not _is_legible(visit, document, document.chosen):
            return await visit.show("document.html", document=document, parts=None)
        _, whole = await _read(visit, document.chosen.version, at + _SHOWN + 1)
    else:
        version, whole = await _read(visit, visit.form.number("version"), at + _SHOWN + 1)
        document = Document(corpus, document_id, [version], version, has_history=False)
    shown, start, end = whole[at : at + _SHOWN], max(start - at, 0), max(max(start, end) - at, 0)
    return await visit.show(
        "document.html",
        document=document,
        parts=(shown[:start], shown[start:end], shown[end:]),
        earlier=max(at - _SHOWN, 0) if at else None,
        later=at + _SHOWN if len(whole) > at + _SHOWN else None,
    )


async def changes(visit: Visit) -> Response:
    document = await _with_history(visit)
    before, after = document.before(visit.form.number("after")) or document.before(0), document.chosen
    values, found, is_same, is_too_long = [], None, False, False
    if before and not (before.erased or after.erased):
        values = differences.in_values(before, after)
    if before and _is_legible(visit, document, before) and _is_legible(visit, document, after):
        old, new = [
            (await _read(visit, each.version, differences.MOST_CHARACTERS))[1] for each in (before, after)
        ]
        is_same, is_too_long = old == new, max(len(old), len(new)) >= differences.MOST_CHARACTERS
        found = None if is_too_long else await in_thread(differences.in_text, old, new)
    return await visit.show(
        "changes.html",
        document=document,
        before=before,
        values=values,
        found=found,
        is_same=is_same,
        is_too_long=is_too_long,
    )


async def seen(visit: Visit) -> Response:
    document = await _with_history(visit)
    request = ListExposuresRequest(
        corpus=document.corpus, document_id=document.id, opened=True, page_size=PAGE
    )
    request.version, request.page_token = visit.form.number("version"), visit.form.text("page")
    found = await visit.audit.ListExposures(request)
    rows = [next(alike) for _, alike in groupby(found.exposures, _sitting)]
    return await visit.show("seen.html", document=document, listing=found, rows=rows)


def _sitting(exposure: Exposure) -> object:
    """A long document is fetched in parts. One person's openings of a version within a minute are one row."""
    minute = exposure.create_time.seconds // 60
    return exposure.run or (exposure.caller, exposure.user, list(exposure.versions), minute)


def _is_legible(visit: Visit, document: Document, version: DocumentVersion) -> bool:
    return not (version.erased or version.withheld or visit.is_deleted(document.corpus))


async def _with_history(visit: Visit) -> Document:
    request = ListVersionsRequest(
        corpus=visit.corpus("audit"), document_id=visit.form.text("document"), page_size=1000
    )
    versions: list[DocumentVersion] = []
    while request.page_token or not versions:
        page = await visit.audit.ListVersions(request)
        versions, request.page_token = [*versions, *page.versions], page.next_page_token
    number = visit.form.number("version") or versions[-1].version
    if not (chosen := next((each for each in versions if each.version == number), None)):
        raise NotFound(
            "The document has no such version in this collection. If a search cites that version, it searched "
            "a collection of the same name that has since been deleted, and its record has what it read."
        )
    return Document(request.corpus, request.document_id, versions, chosen, has_history=True)


async def _read(visit: Visit, version: int, characters: int) -> tuple[DocumentVersion, str]:
    """Reads at least this many characters of the version, or all of it if it is shorter."""
    request = GetDocumentRequest(
        corpus=visit.corpus(*_ROLES), document_id=visit.form.text("document"), version=version
    )
    request.page_size, chunks = 1000, list[Chunk]()
    while True:
        try:
            page = await visit.documents.GetDocument(request)
        except NotFound as absent:
            if absent.field and not visit.may("audit", "ingest", on=request.corpus):
                raise NotFound(
                    "No such document is open to you. It may be restricted or erased, or the address may be "
                    "wrong. Only an auditor may know which."
                ) from None
            raise
        chunks += page.chunks
        if not page.next_page_token or chunks[-1].passage.end >= characters:
            return page.document, texts.text_of(chunks)
        request.version, request.page_token = page.document.version, page.next_page_token
