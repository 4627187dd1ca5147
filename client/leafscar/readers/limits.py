"""How large a file may be. Each limit is checked before the work that it bounds."""

import zipfile
from typing import BinaryIO

from leafscar.errors import InvalidArgument

MB = 1_000_000
MAX_FILE_BYTES = 1000 * MB  # JSONL is streamed, so there the limit is on a line.
MAX_TEXT_BYTES = 100 * MB
MAX_UNPACKED_BYTES = 1000 * MB
MAX_READING_BYTES = 4000 * MB  # The memory of the process that reads a file.
MAX_READING_SECONDS = 300  # They start again after each page of OCR.
MAX_OCR_SECONDS = 900
MAX_PDF_PAGES = 20_000
MAX_PAGE_CHARACTERS = 50_000  # A page with more is read in the order in which it was drawn.
MAX_METADATA_DEPTH = 20
MAX_MAIL_DEPTH = 10

_OLE = b"\xd0\xcf\x11\xe0"


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidArgument(f"{what} is over the limit of {limit // MB:,} MB. Split it into several.")


def check_package(file: BinaryIO) -> None:
    """Refuses an Office file that is encrypted or would unpack to too much.

    `zipfile` stops at the size that an entry declares, so the declared sizes can be trusted.
    """
    if file.read(len(_OLE)) == _OLE:
        raise InvalidArgument(
            "It is encrypted, or in the old binary Office format. Save it as .docx or .xlsx with no password."
        )
    with zipfile.ZipFile(file) as package:
        check_size("Unpacked, it", sum(entry.file_size for entry in package.infolist()), MAX_UNPACKED_BYTES)
    file.seek(0)
