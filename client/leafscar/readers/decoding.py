"""Bytes to text, for files that do not say, or do not say truly, how they are encoded."""

import codecs
import re
from contextlib import suppress

from leafscar.errors import InvalidArgument
from leafscar.readers.draft import well_formed

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 1 << 16
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_WESTERN_MARKS = "\xa0«»€…‘’“”„•–—°§£".encode("cp1252")
# Windows-1252 often goes by the first three names. Bytes that come this far are not UTF-16.
_UNTRUSTED = ("ascii", "iso8859-1", "utf-8", "utf-16", "utf-16-le", "utf-16-be")


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by the byte-order mark or by a zero in every other byte."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(2, len(head) // 6) and min(even, odd) * 10 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def decode(data: bytes, declared: str | None = None) -> str:
    """The text, with no byte-order mark and with `\\n` for every line ending."""
    if encoding := wide_encoding(data[:_SAMPLE]):
        text = data.decode(encoding, "replace")
    elif len(_CONTROL.findall(data[:_SAMPLE].decode("latin-1"))) > 8 + min(len(data), _SAMPLE) // 20:
        raise InvalidArgument("It is binary data, not text. Check that its extension is right.")
    else:
        text = decode_narrow(data, declared)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def decode_narrow(data: bytes, declared: str | None = None) -> str:
    """UTF-8 if it is valid, which other text all but never is; else as declared; else by its look."""
    with suppress(UnicodeDecodeError):
        if not (declared and data.isascii()):  # ISO-2022-JP and UTF-7 look like ASCII.
            return well_formed(data.decode("utf-8", "surrogatepass"))
    with suppress(LookupError, ValueError):
        if declared and codecs.lookup(declared).name not in _UNTRUSTED:
            return data.decode(declared)
    text = data.decode("utf-8", "surrogateescape")
    high = re.findall(rb"[\x80-\xff]+", data)[:_SAMPLE]
    # In western text, letters beyond ASCII stand alone or in pairs. In other scripts they make whole words.
    words = [
        run
        for run in high
        if len(run.translate(None, _WESTERN_MARKS)) > 2
        and _STRAY_BYTE.search(run.decode("utf-8", "surrogateescape"))
    ]
    if sum(map(len, words)) * 3 <= sum(map(len, high)):
        return _STRAY_BYTE.sub(lambda stray: _windows_1252(ord(stray[0]) - 0xDC00), text)
    return _detected(data)


def _windows_1252(byte: int) -> str:
    return bytes([byte]).decode("cp1252", "replace")


def _detected(data: bytes) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(data).best()
    if match is None:
        raise InvalidArgument("Its text encoding is not recognised. Save it as UTF-8.")
    return str(match)
