"""A document on its way in: checked, then cut into passages. All of this is CPU work, with no I/O."""

import json
from bisect import bisect_right
from dataclasses import dataclass, field
from hashlib import sha256

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Value

from leafscar.corpus.chunking import split
from leafscar.harness import tokens
from leafscar.harness.view import passage_text
from leafscar.ledger.format import Salted
from leafscar.readers.limits import MAX_METADATA_DEPTH
from leafscar.retrieval.patterns import fold
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.corpus_pb2 import Document, Section

CHUNK_TOKENS = 512
MAX_ID_CHARACTERS = 4096
MAX_TITLE_CHARACTERS = 1000
MAX_METADATA_BYTES = 64_000
MAX_READERS = 1000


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
    starts = [section.start for section in document.sections]
    if not 0 < len(document.id) <= MAX_ID_CHARACTERS:
        return f"Its id must have from 1 to {MAX_ID_CHARACTERS} characters."
    if not document.text.strip():
        return "It has no text."
    if len(document.title) > MAX_TITLE_CHARACTERS:
        return f"Its title has more than {MAX_TITLE_CHARACTERS} characters."
    if document.metadata.ByteSize() > MAX_METADATA_BYTES:
        return f"Its metadata is larger than {MAX_METADATA_BYTES} bytes."
    if any(_depth(value) >= MAX_METADATA_DEPTH for value in document.metadata.fields.values()):
        return f"Its metadata is nested more than {MAX_METADATA_DEPTH} deep. Flatten it."
    if len(document.readers) > MAX_READERS or not all(
        0 < len(r) < 256 and "\0" not in r for r in document.readers
    ):
        return f"It may name up to {MAX_READERS} readers, each of 1 to 255 characters."
    if starts != sorted(starts):
        return "Its sections are not in order."
    try:
        json_format.MessageToDict(document.metadata)
    except (ValueError, json_format.Error):
        return "Its metadata holds a number that is not finite."
    return ""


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


def _depth(value: Value) -> int:
    children = [*value.struct_value.fields.values(), *value.list_value.values]
    return 1 + max(map(_depth, children)) if children else 0
