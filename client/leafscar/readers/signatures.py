"""What a file is, by how it begins, where its name does not say."""

import re
from typing import BinaryIO

import anydoc

from leafscar.readers import limits

_BINARY = (b"%PDF-", b"PK\x03\x04", b"{\\rtf", limits.OLE)
_TEXTUAL = {
    ".mht": re.compile(rb"\s*mime-version:", re.IGNORECASE),
    ".xml": re.compile(rb"\s*<\?xml[^>]*>\s*(?:<\?mso-application|<Workbook)"),  # That of Office 2003.
    ".html": re.compile(rb"\s*(?:<[?!][^>]*>\s*)*+<(?:html|head|meta|body|style|table)\b", re.IGNORECASE),
}
_IF_TEXT = {".xls": ".csv", ".doc": ".txt", ".rtf": ".txt"}
_MESSAGE_STREAM = "__substg1.0_".encode("utf-16-le")


def real_extension(file: BinaryIO, claimed: str) -> str:
    """The claimed one, unless the content shows another."""
    head = file.read(4096)
    file.seek(0)
    if head.startswith(_BINARY):
        data = file.read()
        file.seek(0)
        return _binary_extension(data) or claimed
    narrow = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # Tags show in any form of Unicode.
    found = next((extension for extension, start in _TEXTUAL.items() if start.match(narrow)), None)
    is_text = not re.search(rb"[\x01-\x08]", head) or head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return found or (_IF_TEXT.get(claimed, claimed) if is_text else claimed)


def _binary_extension(data: bytes) -> str:
    found, is_ole = anydoc.format_from_bytes(data), data.startswith(limits.OLE)
    if found:
        return ".xls" if found == "xlsx" and is_ole else f".{found}"
    if is_ole:
        return ".msg" if _MESSAGE_STREAM in data else ""
    return ".zip"
