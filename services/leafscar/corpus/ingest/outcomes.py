"""The possible outcomes for a document in an ingest, and the messages for its caller."""

from dataclasses import dataclass

from leafscar.corpus.drafts import Draft
from leafscar.corpus.originals import Original
from leafscar.corpus.sources import is_file
from leafscar.v1 import service_facts_pb2 as facts
from leafscar.v1.corpus_pb2 import Document, IngestOutcome


@dataclass(frozen=True)
class Decision:
    ingested: facts.Ingested.ValueType
    cause: str = ""
    notice: str = ""
    other_source: bool = False
    owner: facts.Owner | None = None
    """The owner to record: of a new version, or of an unchanged one that is claimed."""
    merged: Draft | None = None
    """The document with the metadata that it keeps, if it keeps any."""
    original: Original | None = None
    """The file to record."""
    keeps_version: bool = False
    """The document is updated only in that another file now gives its text, or it has gained a URL."""

    @property
    def lacks_readers(self) -> bool:
        return self.ingested == facts.INGESTED_RESTRICTED and self is not LOWERS_WALL

    @property
    def is_new_version(self) -> bool:
        return self.ingested in (facts.INGESTED_ADDED, facts.INGESTED_UPDATED) and not self.keeps_version


def _restricted(why: str) -> Decision:
    remedy = "Name its readers, as with --readers, or open it with --allow-public."
    return Decision(facts.INGESTED_RESTRICTED, f"{why} {remedy}")


ERASED = Decision(
    facts.INGESTED_ERASED,
    "It was erased, under this id or another. An admin can let it back in with --allow-erased.",
)
PERHAPS_ERASED = Decision(
    facts.INGESTED_ERASED,
    "Its id without the prefix was erased, and it may be the same file. If not, an admin can pass --allow-erased.",
)
HAS_READERS = _restricted("It has readers, or had when it was deleted or a restore lost it.")
FILE_HAS_READERS = _restricted("Its file has readers under another id, and under this one would be public.")
ORIGINAL_HAS_READERS = _restricted(
    "A file with the same name and text has readers, and this copy would be public."
)
SOURCE_HAS_READERS = _restricted(
    "The other documents of its source or its folder have readers, and it would be public."
)
LOWERS_WALL = Decision(
    facts.INGESTED_RESTRICTED,
    "Someone who is denied it, its file or the other documents of its source could read it. "
    "Name them again, as with --denied, or lower the wall with --allow-public.",
)
LINE_HAD_READERS = Decision(
    facts.INGESTED_RESTRICTED,
    "Its line or its row in a manifest named its readers before, and --readers would open it to others. "
    "Name them there again, or open it with --allow-public.",
)
OTHER_SOURCE = Decision(
    facts.INGESTED_OTHER_SOURCE,
    "A document with this id came from another source: another folder or file, or the API. "
    "Keep both with --prefix, or replace it with --allow-takeover.",
    other_source=True,
)
UNKNOWN_SOURCE = Decision(
    facts.INGESTED_OTHER_SOURCE,
    "An earlier release stored a document with this id, and did not record its source. "
    "If it is this one, ingest once with --allow-takeover and without --sync. Otherwise keep both with --prefix.",
    other_source=True,
)
FILE_HAS_OTHER_READERS = Decision(
    facts.INGESTED_OTHER_SOURCE,
    "Its file was given other readers, alone or from another folder. To give it these, use --allow-takeover.",
    other_source=True,
)
FOLDER_HAS_OTHER_READERS = Decision(
    facts.INGESTED_OTHER_SOURCE,
    "It lies in a folder that was ingested with other readers. To give it these, use --allow-takeover.",
)
COPY = Decision(
    facts.INGESTED_UNCHANGED,
    notice="Another source has the same document, and keeps it. To make it this one's, use --allow-takeover.",
    other_source=True,
)
NEEDS_OCR = Decision(
    facts.INGESTED_NEEDS_OCR,
    "Its stored version has text from OCR, which a new one would lose, so that version stays. Use --ocr.",
)

TAKEN_OVER = "It replaces a document that came from another source."
OPENED = "It loses its readers, and is open to all who may search the corpus."
WALL_LOWERED = "Someone who was denied it no longer is."
KEEPS_OCR = "It is unchanged, and keeps the text that OCR read before."


def explained(ingested: facts.Ingested.ValueType, document: Document, decision: Decision) -> IngestOutcome:
    """`ingested` is the recorded outcome. For a repeated request, today's decision may differ from it."""
    outcome = IngestOutcome(ingested=ingested)
    if is_file(document) and not document.id.isascii():
        outcome.id = document.id
    if ingested == decision.ingested:
        outcome.cause, outcome.notice = decision.cause, decision.notice
        outcome.other_source = decision.other_source
    elif ingested not in (facts.INGESTED_ADDED, facts.INGESTED_UPDATED, facts.INGESTED_UNCHANGED):
        outcome.cause = "It was refused when this request was first sent. Send it with a new request id."
    return outcome
