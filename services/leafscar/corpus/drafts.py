"""A document on its way in: checked, then cut into passages. All of this is CPU work, with no I/O."""

import json
from bisect import bisect_right
from dataclasses import dataclass, field
from hashlib import sha256

from google.protobuf import json_format

from leafscar.corpus.chunking import split
from leafscar.corpus.folding import fold
from leafscar.harness import tokens
from leafscar.harness.limits import declared, excess
from leafscar.harness.view import passage_text
from leafscar.projections.facets import facets_of
from leafscar.record.format import Salted
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.corpus_pb2 import Document, Section

CHUNK_TOKENS = 512
MAX_ID_CHARACTERS = declared(Document, "id").characters
MAX_TITLE_CHARACTERS = declared(Document, "title").characters
MAX_METADATA_BYTES = declared(Document, "metadata").bytes
MAX_READERS = declared(Document, "readers").items
MAX_WEIGHT_BYTES = 256_000_000
_BYTES_OF_ANY_CHUNK = 1000


@dataclass
class Draft:
    document: Document
    key: str
    digest: bytes
    passages: list[Salted] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """What is embedded: each passage as a model reads it."""
    folded: list[str] = field(default_factory=list)

    def cut(self) -> None:
        document, text = self.document, self.document.text
        sections = [Section(), *document.sections]
        starts = [section.start for section in sections]
        for span in split(text, tokens.count, limit=CHUNK_TOKENS, breaks=starts):
            section = sections[bisect_right(starts, span.start) - 1]
            passage = Passage(
                document=document.id,
                title=document.title,
                text=text[span.start : span.end],
                start=span.start,
                end=span.end,
                page=section.page,
                section=section.heading[:MAX_TITLE_CHARACTERS],
            )
            read = passage_text(passage)
            passage.tokens = span.tokens + tokens.count(read.removesuffix(passage.text))
            self.passages.append(Salted.of(passage))
            self.texts.append(read)
            self.folded.append(fold(read))


def objection(document: Document) -> str:
    """Why a document cannot go in, if it cannot."""
    if cause := excess(document):
        return f"Its {cause}"
    if not document.id:
        return "It has no id."
    if not document.text.strip():
        return "It has no text."
    if not all(reader and "\0" not in reader for reader in document.readers):
        return "The name of one of its readers is empty, or holds a NUL."
    if (starts := [section.start for section in document.sections]) != sorted(starts):
        return "Its sections are not in order."
    try:
        json_format.MessageToDict(document.metadata)
    except (ValueError, json_format.Error):
        return "Its metadata holds a number that is not finite."
    if (size := weight(document)) > MAX_WEIGHT_BYTES:
        return (
            f"Its id, title, metadata and readers go with each of its chunks, which would take {size // 10**6:,} MB, "
            f"and may take {MAX_WEIGHT_BYTES // 10**6} MB. Shorten them, or split the document."
        )
    return ""


def weight(document: Document) -> int:
    """About how many bytes its chunks hold beside their text, in memory and in the indexes."""
    chunks = 1 + len(document.sections) + len(document.text) // (4 * CHUNK_TOKENS)
    repeated = (document.id, document.title, *document.readers, *facets_of(document.metadata))
    return chunks * (_BYTES_OF_ANY_CHUNK + sum(map(len, repeated)))


def digest_of(document: Document) -> bytes:
    """Spelled out, because protobuf does not promise the same bytes from one release to the next."""
    sections = [(section.start, section.page, section.heading) for section in document.sections]
    around = [
        document.title,
        json_format.MessageToDict(document.metadata),
        sorted(document.readers),
        sections,
    ]
    return sha256(json.dumps(around, sort_keys=True).encode() + document.text.encode()).digest()
