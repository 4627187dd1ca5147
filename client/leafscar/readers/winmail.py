"""winmail.dat, in which Outlook wraps a message's formatted body and its files. The format is [MS-OXTNEF]."""

import io
import struct
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import compressed_rtf

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, limits
from leafscar.readers.decoding import code_page
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.reading import USUAL, Reading

_SIGNATURE = b"\x78\x9f\x3e\x22"
# The ids of attributes, and of the properties that two of them list.
_BODY, _DATA, _TITLE, _NEXT_FILE, _CODE_PAGE, _LISTS = (
    0x800C,
    0x800F,
    0x8010,
    0x9002,
    0x9007,
    (0x9003, 0x9005),
)
_TEXT, _RTF, _HTML, _CONTENT, _LONG_NAME = 0x1000, 0x1009, 0x1013, 0x3701, 0x3707
_OBJECT, _NARROW, _WIDE, _BINARY, _MANY = 0x0D, 0x1E, 0x1F, 0x102, 0x1000
_SIZES = {0x05: 8, 0x06: 8, 0x07: 8, 0x14: 8, 0x40: 8, 0x48: 16}  # Any other fixed type takes 4 bytes.

_Values = dict[int, bytes]
"""By their ids, with text in UTF-8."""


def read_winmail(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    message, *files = _parts(limits.read_binary(file))
    draft = Draft()
    if _HTML in message:
        draft.extend(formats.read("body.html", io.BytesIO(message[_HTML]), reading))
    elif _RTF in message:
        draft.extend(formats.read("body.rtf", io.BytesIO(compressed_rtf.decompress(message[_RTF])), reading))
    else:
        draft.paragraph(message.get(_TEXT, message.get(_BODY, b"")).decode(errors="replace"))
    for values in files:
        name = one_line(values.get(_LONG_NAME, values.get(_TITLE, b"")).decode(errors="replace"))
        content = values.get(_CONTENT) or values.get(_DATA, b"")
        read_as = "message.tnef" if content.startswith(_SIGNATURE) else name
        member = formats.Member(read_as, partial(io.BytesIO, content), reading.within())
        formats.attach(draft, f"Attachment {name}", member)
    return draft


def _parts(data: bytes) -> list[_Values]:
    """The message, and then each file."""
    if not data.startswith(_SIGNATURE):
        raise InvalidArgument("It is not what Outlook wraps a message in. Check that its name is right.")
    parts: list[_Values] = [{}]
    stream, codec = io.BytesIO(data[6:]), "cp1252"
    while len(head := stream.read(9)) == 9:
        level, key, _, size = struct.unpack("<BHHI", head)
        value = _exactly(stream, size + 2)[:-2]  # A checksum follows.
        if key == _NEXT_FILE:
            parts.append({})
            limits.check_count(len(parts), limits.MAX_MAIL_PARTS, "attached files")
        values = parts[0] if level == 1 else parts[-1]
        if key == _CODE_PAGE:
            codec = code_page(int.from_bytes(value[:4], "little")) or codec
        elif key in _LISTS:
            values.update(_properties(io.BytesIO(value), codec))
        else:
            values[key] = _as_utf_8(value, codec) if key in (_BODY, _TITLE) else value
    return parts


def _properties(stream: BinaryIO, codec: str) -> Iterator[tuple[int, bytes]]:
    def number() -> int:
        return int.from_bytes(_exactly(stream, 4), "little")

    def padded(size: int) -> bytes:
        value = _exactly(stream, size)
        stream.read(-size % 4)
        return value

    for _ in range(number()):
        key, kind = divmod(number(), 0x10000)
        if key >= 0x8000:  # It has a GUID, and then a number or a name.
            padded(16)
            padded(number() if number() else 4)
        base = kind & ~_MANY
        is_sized = base in (_OBJECT, _NARROW, _WIDE, _BINARY)
        for _ in range(number() if is_sized or kind & _MANY else 1):
            value = padded(number() if is_sized else _SIZES.get(base, 4))
            if base in (_NARROW, _WIDE):
                value = _as_utf_8(value, codec if base == _NARROW else "utf-16-le")
            yield key, value[16:] if base == _OBJECT else value


def _as_utf_8(text: bytes, codec: str) -> bytes:
    return text.decode(codec, "replace").rstrip("\0").encode()


def _exactly(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data
