"""Accounts for one open file, as documents and as causes. It needs no path, and all that it yields pickles."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, jsonl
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

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


Found = tuple[str, Document] | Unreadable
"""A document with its source, or a cause."""


def read_file(source: str, name: str, file: BinaryIO, reading: Reading) -> Iterator[Found]:
    """`source` is what a message calls the file. `name` is its id, and the start of its members' ids."""
    try:
        if formats.extension(name) in formats.JSON_LINES:
            yield from _records(source, file, reading)
        elif formats.holds_many(name):
            yield from _members(source, name, file, reading)
        else:
            draft = formats.read(name, file, reading)
            yield source, draft.finish(name, default_title=PurePosixPath(name).stem)
            yield from (Unreadable(source, gap, name, partial=True) for gap in draft.gaps)
            yield from (Unreadable(source, each, name, partial=True, notice=True) for each in draft.notices)
    except InvalidArgument as error:
        yield refusal(source, name, str(error))


def refusal(source: str, name: str, cause: str) -> Unreadable:
    """Of a whole file. The ids in one that holds many documents are not known."""
    return Unreadable(source, cause, "" if formats.holds_many(name) else name)


def _members(source: str, name: str, file: BinaryIO, reading: Reading) -> Iterator[Found]:
    for member in formats.members(name, file, reading):
        place = f"{source}/{member.name}", f"{name}/{member.name}"
        try:
            content = member.open()
        except InvalidArgument as error:
            yield refusal(*place, str(error))
        else:
            yield from read_file(*place, content, member.reading)


def _records(source: str, file: BinaryIO, reading: Reading) -> Iterator[Found]:
    for number, line in jsonl.lines(file, reading.encoding):
        document_id = ""
        try:
            record = jsonl.parse(line)
            document_id = jsonl.id_of(record)
            yield f"{source}:{number}", jsonl.to_document(record)
        except InvalidArgument as error:
            yield Unreadable(f"{source}:{number}", str(error), document_id)
