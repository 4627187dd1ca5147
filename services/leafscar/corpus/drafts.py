"""A document being ingested: validated, then split into passages. All of this is CPU work, with no I/O."""

import json
import re
import time
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Self

from google.protobuf import json_format

from leafscar.corpus import originals
from leafscar.corpus.text.clauses import LONG_CHUNKS, split_clauses
from leafscar.corpus.text.context import embedded
from leafscar.corpus.text.folding import fold
from leafscar.harness import tokens
from leafscar.harness.view import passage_text
from leafscar.ledger.projections.facets import facets_of
from leafscar.ledger.projections.spelling import WALL, walls_of
from leafscar.limits import declared, excess
from leafscar.record.format import Salted, salts
from leafscar.v1.common_pb2 import Passage
from leafscar.v1.corpus_pb2 import Document, Section

MAX_TITLE_CHARACTERS = declared(Document, "title").characters
MAX_WEIGHT_BYTES = 256_000_000
_BYTES_OF_ANY_CHUNK = 1000
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SEVERAL_PEOPLE = re.compile(r"[^\w:](?:user|group):", re.IGNORECASE)
_ACCESS_FIELD = re.compile(
    r"(?P<readers>readers)|(?P<denied>den(y|ied)(.?(groups|users))?)|reader|acls?|permissions"
    r"|(allow(ed)?|access|read(er)?|security).?(groups|users|roles)|(visible|restricted).?to",
    re.IGNORECASE,
)


@dataclass
class Draft:
    document: Document
    key: str
    digest: bytes
    text_key: str = ""
    """Computed only for a document that differs from its stored version."""
    passages: list[Salted] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """The text to embed for each passage."""
    folded: list[str] = field(default_factory=list)

    def cut(self, chunk_tokens: int, unknown_gaps: Collection[int] = ()) -> None:
        """`unknown_gaps` are the offsets before which the white space is unknown. No chunk crosses one."""
        document, text = self.document, self.document.text
        sections = [Section(), *document.sections]
        starts = [section.start for section in sections]
        pieces = list(split_clauses(text, _count, limit=chunk_tokens, breaks=[*starts, *unknown_gaps]))
        last_end, count_once = 0, cache(_count)
        for (span, table), salt in zip(pieces, salts(len(pieces)), strict=True):
            section = sections[bisect_right(starts, span.start) - 1]
            passage = Passage(
                document=document.id,
                title=document.title,
                text=text[span.start : span.end],
                start=span.start,
                end=span.end,
                page=section.page,
                section=section.heading[:MAX_TITLE_CHARACTERS],
                parents=section.parents,
                ocr=section.ocr,
                table_header=table.header if table and span.start > table.start + len(table.header) else "",
                table=bool(table and table.is_of_figures),
                gap=text[last_end : span.start] if span.start not in unknown_gaps else None,
                excerpt=len(pieces) >= LONG_CHUNKS,
            )
            read, last_end = passage_text(passage), span.end
            passage.tokens = span.tokens + count_once(read.removesuffix(passage.text))
            self.passages.append(Salted.of(passage, salt))
            self.texts.append(embedded(passage))
            self.folded.append(fold(read))

    @classmethod
    def again(cls, passages: Sequence[Passage], chunk_tokens: int) -> Self:
        """Chunks a stored version again."""
        document, unknown_gaps = reassembled(passages)
        draft = cls(document, key="", digest=b"")
        draft.cut(chunk_tokens, unknown_gaps)
        return draft


def reassembled(passages: Sequence[Passage]) -> tuple[Document, set[int]]:
    """A stored version's text and sections, and the offsets before which its white space is unknown."""
    document = Document(id=passages[0].document, title=passages[0].title)
    parts, unknown, last = [], set(), Passage()
    for passage in passages:
        if not passage.HasField("gap") and passage.start > last.end:
            unknown.add(passage.start)
        parts += [passage.gap or "\n" * (passage.start - last.end), passage.text]
        if _place(passage) != _place(last):
            document.sections.add(
                start=passage.start,
                page=passage.page,
                heading=passage.section,
                parents=passage.parents,
                ocr=passage.ocr,
            )
        last = passage
    document.text = "".join(parts)
    return document, unknown


def _count(text: str) -> int:
    # A thread that drops the GIL often, and only for a moment, takes it back before the event loop has woken.
    time.sleep(0)
    return tokens.count(text)


def _place(passage: Passage) -> tuple[object, ...]:
    return passage.page, passage.section, passage.parents, passage.ocr


def objection(document: Document, chunk_tokens: int) -> str:
    """Why a document cannot be ingested. Empty if it can."""
    if cause := excess(document):
        return f"Its {cause}"
    if not document.id:
        return "It has no id."
    if not document.text.strip():
        return "It has no text."
    if "\0" in document.origin.folder + document.origin.file + document.origin.container:
        return "Its origin holds a NUL."
    if (starts := [section.start for section in document.sections]) != sorted(starts):
        return "Its sections are not in order."
    try:
        json_format.MessageToDict(document.metadata)
    except (ValueError, json_format.Error):
        return "Its metadata holds a number that is not finite."
    if cause := _problem_with_readers(document) or originals.objection(document.source):
        return cause
    if not re.fullmatch("[0-9a-f]*", document.fingerprint):
        return "Its fingerprint must be lower-case hex."
    if (size := weight(document, chunk_tokens)) > MAX_WEIGHT_BYTES:
        return (
            f"Its id, title, metadata and readers go with each of its chunks, which would take {size // 10**6:,} MB, "
            f"and may take {MAX_WEIGHT_BYTES // 10**6} MB. Shorten them, or split the document."
        )
    return ""


def _problem_with_readers(document: Document) -> str:
    readers = list(document.readers)
    for field_name, names in (("readers", readers), ("denied", document.denied)):
        if WALL in walls_of(names) or any(map(_CONTROL.search, names)):
            return f"A name among its {field_name} is empty, or holds a NUL or another control character."
        if several := next((name for name in names if _SEVERAL_PEOPLE.search(name.strip())), None):
            return (
                f"Among its {field_name}, {several[:100]!r} would be one name. Give each person separately."
            )
        if len(names) > 1 and all(len(name) == 1 for name in names):
            return (
                f"Its {field_name} are single letters, so a string was probably given for a list. "
                f"Write {field_name}=[{''.join(names)[:100]!r}]."
            )
    for key, value in json_format.MessageToDict(document.metadata).items():
        if not (match := _ACCESS_FIELD.fullmatch(key.strip())):
            continue
        is_copy = value in (readers, *readers)
        if not readers or match["denied"] or (match["readers"] and not is_copy):
            return (
                f"Its metadata has {key!r}, but metadata restricts nobody. "
                "Use `readers` and `denied`, or --readers and --denied, or rename that key."
            )
    return ""


def weight(document: Document, chunk_tokens: int) -> int:
    """About how many bytes a document's chunks take in addition to their text, in memory and in the indexes."""
    chunks = 1 + len(document.sections) + len(document.text) // (4 * chunk_tokens)
    repeated = (
        document.id,
        document.title,
        *document.readers,
        *document.denied,
        *facets_of(document.metadata),
    )
    headings = max((section.ByteSize() for section in document.sections), default=0)
    return chunks * (_BYTES_OF_ANY_CHUNK + sum(map(len, repeated)) + headings)


def digest_of(document: Document) -> bytes:
    """Hashes the fields explicitly, because protobuf does not promise the same bytes from one release to the next."""
    sections = [
        (section.start, section.page, section.heading, *section.parents, *([True] if section.ocr else []))
        for section in document.sections
    ]
    around = [
        document.title,
        json_format.MessageToDict(document.metadata),
        sorted(document.readers),
        sections,
        *([sorted(document.denied)] if document.denied else []),
    ]
    return sha256(json.dumps(around, sort_keys=True).encode() + document.text.encode()).digest()
