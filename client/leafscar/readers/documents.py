"""Accounts for one file, as documents and as causes."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import file_digest
from pathlib import Path
from typing import BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, jsonl, limits
from leafscar.readers.reading import Reading
from leafscar.v1.corpus_pb2 import Document


@dataclass(frozen=True)
class Unreadable:
    """Something that did not go in."""

    source: str
    """A path, or `path:line`."""
    cause: str
    document_id: str = ""
    """Empty where it is not known, and then any document may be the one that is missing."""
    partial: bool = False
    """The document did go in, without the pages or attachments that `cause` names."""
    notice: bool = False
    """It is left out by design, as a hidden sheet is. That is worth reporting, and is no failure."""
    lacks_readers: bool = False
    """A manifest left doubt about who may read it."""
    labelled: Document | None = field(default=None, compare=False, repr=False)
    """The origin, readers and walls that it would have had."""

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


Found = tuple[str, Document] | Unreadable
"""A document with its source, or a cause."""


@dataclass(frozen=True)
class Single:
    """A file that is one document, and has yet to be read. It pickles, and so does what it gives."""

    source: str
    """What a message calls it."""
    name: str
    """Its id."""
    content: Path | bytes
    reading: Reading
    sha256: str = ""
    """Of the content, when it was handed over."""
    extension: str = ""

    def read(self) -> list[Found]:
        source, name = self.source, self.name
        try:
            with self._open() as file:
                draft = formats.read(name + self.extension, file, self.reading)
            document = draft.finish(name, default_title=formats.stem(name))
            document.file_fields.extend(sorted(document.metadata.fields))
            left_out = [*draft.gaps, *draft.notices]
            document.ocr_skipped = not self.reading.ocr and any("--ocr" in each for each in left_out)
            if self.sha256 and self.sha256 != digest_of(self.content)[0]:
                raise InvalidArgument("It changed while it was being read. Ingest it again.")
        except (InvalidArgument, MemoryError) as error:
            is_too_large = isinstance(error.__cause__ or error, MemoryError)
            return [Unreadable(source, _out_of_memory() if is_too_large else str(error), name)]
        except OSError as error:
            return [Unreadable(source, f"It cannot be read: {error.strerror}.", name)]
        return [
            (source, document),
            *(Unreadable(source, gap, name, partial=True) for gap in draft.gaps),
            *(Unreadable(source, each, name, partial=True, notice=True) for each in draft.notices),
        ]

    def _open(self) -> io.BufferedReader | io.BytesIO:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)


def digest_of(content: Path | bytes) -> tuple[str, int]:
    """The SHA-256 in hex, and the size."""
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        return file_digest(file, "sha256").hexdigest(), file.seek(0, io.SEEK_END)


def _out_of_memory() -> str:
    most = limits.MAX_READING_BYTES // limits.MB
    return f"Reading it takes over the limit of {most:,} MB of memory. Split it into several."


def contents(source: str, name: str, file: BinaryIO, reading: Reading) -> Iterator[Found | Single]:
    """Of a file that holds many documents. `name` is the start of its members' ids."""
    try:
        if formats.extension(name) in formats.JSON_LINES:
            yield from _records(source, file, reading)
        else:
            yield from _members(source, name, file, reading)
    except InvalidArgument as error:
        yield refusal(source, name, str(error))


def refusal(source: str, name: str, cause: str) -> Unreadable:
    """Of a whole file. The ids in one that holds many documents are not known."""
    return Unreadable(source, cause, "" if formats.holds_many(name) else name)


def _members(source: str, name: str, file: BinaryIO, reading: Reading) -> Iterator[Found | Single]:
    for member in formats.members(name, file, reading):
        place = f"{source}/{member.name}", f"{name}/{member.name}"
        try:
            content = member.open()
        except InvalidArgument as error:
            yield refusal(*place, str(error))
            continue
        if formats.holds_many(member.name):
            yield from contents(*place, content, member.reading)
        else:
            yield Single(*place, content.read(), member.reading)


def _records(source: str, file: BinaryIO, reading: Reading) -> Iterator[Found]:
    for number, line in jsonl.lines(file, reading.encoding):
        document_id = ""
        try:
            record = jsonl.parse(line)
            fields = jsonl.known_fields(record)
            document_id = jsonl.id_of(fields)
            jsonl.check_other_fields(record)
            document = jsonl.to_document(fields)
            document.file_fields.extend(sorted(document.metadata.fields))
            document.origin.line, document.origin.names_readers = True, bool(document.readers)
            yield f"{source}:{number}", document
        except InvalidArgument as error:
            yield Unreadable(f"{source}:{number}", str(error), document_id)
