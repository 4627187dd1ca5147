"""What the caller of an ingest is told of each document, and when one folder's is kept from another's place."""

from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.corpus_pb2 import Document, DocumentVersion, IngestOutcome

_ERASED = "It was erased, under this id or another. An admin can let it back in with --allow-erased."
_RESTRICTED = (
    "It has readers, or had when it was deleted. "
    "Name them again with --readers, or open it with --allow-public."
)
_TAKEN = (
    "A document with this id came from another folder, and has other readers. "
    "Keep both with --prefix, or replace it with {}."
)
_REPLACES = "It replaces a document that came from another folder. To keep both, give each folder a --prefix."
_OPENS = "It loses its readers, and is open to all who may search the corpus."


def takes_over(document: Document, held: DocumentVersion) -> bool:
    """Whether it puts other readers in the place of another folder's, as one matter's engagement letter might."""
    ours, theirs = set(document.readers), set(held.readers)
    has_origins = document.HasField("origin") and held.HasField("origin")
    return bool(ours and theirs) and ours != theirs and has_origins and document.origin != held.origin


def explained(
    ingested: facts.Ingested.ValueType, document: Document, held: DocumentVersion | None, objection: str
) -> IngestOutcome:
    outcome = IngestOutcome(ingested=ingested, cause=objection)
    is_from_elsewhere = held is not None and _is_from_elsewhere(document, held)
    match ingested:
        case facts.INGESTED_ERASED:
            outcome.cause = _ERASED
        case facts.INGESTED_RESTRICTED if is_from_elsewhere or document.readers:
            outcome.cause = _TAKEN.format("--allow-takeover" if document.readers else "--allow-public")
        case facts.INGESTED_RESTRICTED:
            outcome.cause = _RESTRICTED
        case facts.INGESTED_UPDATED if held:
            opens = bool(held.readers) and not document.readers
            outcome.notice = " ".join([_REPLACES] * is_from_elsewhere + [_OPENS] * opens)
    return outcome


def _is_from_elsewhere(document: Document, held: DocumentVersion) -> bool:
    ours, theirs = document.origin.file, held.origin.file
    return bool(ours and theirs) and ours != theirs
