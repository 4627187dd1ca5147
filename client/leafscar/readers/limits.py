"""How large a file may be. Each limit is checked before the work that it bounds."""

import zipfile
from typing import BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.limits import declared
from leafscar.v1.corpus_pb2 import Document

MB = 1_000_000
MAX_FILE_BYTES = 1000 * MB  # JSONL is streamed, so there the limit is on a line.
MAX_TEXT_BYTES = declared(Document, "text").bytes
MAX_UNPACKED_BYTES = 1000 * MB
MAX_READING_BYTES = 4000 * MB  # The memory of the process that reads a file.
MAX_READING_SECONDS = 300  # They start again after each page of OCR.
MAX_OCR_SECONDS = 900
MAX_PDF_PAGES = 20_000
MAX_PAGE_CHARACTERS = 50_000  # A page with more is read in the order in which it was drawn.
MAX_METADATA_DEPTH = 20
MAX_MAIL_DEPTH = 10
MAX_MARKUP_BYTES = 100 * MB  # HTML, and XML that is parsed whole.
MAX_NODES = 2_000_000  # Its tags and attributes, each of which takes some 200 bytes of memory.
MAX_STREAMED_TAGS = 10_000_000  # Those of a workbook, which is read a row at a time.
MAX_BINARY_BYTES = 200 * MB  # DOC, XLS, PPT, RTF and MSG, which their libraries hold several times over.
MAX_RTF_WORDS = 5_000_000
MAX_RTF_DEPTH = 1000
MAX_CALENDAR_LINES = 200_000
MAX_MAIL_PARTS = 50_000
MAX_FILTERS = 1000
MAX_COLUMNS = 16_384
MAX_REPEATED_CELLS = 2_000_000
MAX_STYLE_SHEET_BYTES = 2 * MB
MAX_STYLE_MATCHES = 20_000_000  # Rules that bear on the text, times the elements that each may select.

ENCRYPTED = "It is encrypted. Save it with no password."
OLE = b"\xd0\xcf\x11\xe0"


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidArgument(f"{what} is over the limit of {limit // MB:,} MB. Split it into several.")


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InvalidArgument(f"It is over the limit of {limit:,} {what}. Split it into several.")


def read_binary(file: BinaryIO) -> bytes:
    data = file.read(MAX_BINARY_BYTES + 1)
    check_size("The file", len(data), MAX_BINARY_BYTES)
    return data


class Unpacked:
    """Counts what one file unpacks to, with all the archives within it."""

    def __init__(self) -> None:
        self._bytes = 0

    def count(self, size: int) -> None:
        check_size("Unpacked, it", self._bytes + size, MAX_UNPACKED_BYTES)
        self._bytes += size


class Markup:
    """Counts the HTML or XML of one file that is about to be parsed."""

    def __init__(self) -> None:
        self._bytes = self._nodes = 0

    def expect(self, size: int) -> None:
        check_size("Its markup", self._bytes + size, MAX_MARKUP_BYTES)

    def count(self, data: bytes) -> bytes:
        self.expect(len(data))
        self._bytes += len(data)
        self._nodes += tags_in(data) + data.count(b'="') + data.count(b"='")
        check_count(self._nodes, MAX_NODES, "tags and attributes")
        return data


def tags_in(markup: bytes) -> int:
    return markup.count(b"<") - markup.count(b"</")


def check_package(file: BinaryIO) -> None:
    """Refuses an Office file that is encrypted or would unpack to too much.

    `zipfile` stops at the size that an entry declares, so the declared sizes can be trusted.
    """
    if file.read(len(OLE)) == OLE:
        raise InvalidArgument(
            "It is encrypted, or an old binary Office file under a new extension. Save it with no password."
        )
    with zipfile.ZipFile(file) as package:
        check_size("Unpacked, it", sum(entry.file_size for entry in package.infolist()), MAX_UNPACKED_BYTES)
    file.seek(0)
