"""The comments in a PPT, which office-oxide leaves out. The records are those of [MS-PPT]."""

import struct
from collections.abc import Iterator

from leafscar.readers.draft import comment

_PERSIST_DIRECTORY, _USER_EDIT, _SLIDE_LIST, _SLIDE_ENTRY, _STRING = 6002, 4085, 4080, 1011, 4026
_WAY_TO_COMMENTS = 5000, 5002, 5003, 12000  # A slide's tags, a binary one, its data, and each comment in it.
_AUTHOR, _TEXT = 0, 1


def comments_by_slide(stream: bytes) -> dict[int, list[str]]:
    """From the `PowerPoint Document` stream. Each save may append to it, and the last directory holds."""
    data, places = memoryview(stream), dict[int, int]()
    for _, directory in _records(data, _PERSIST_DIRECTORY):
        numbers = (number for (number,) in struct.iter_unpack("<I", directory))
        for entry in numbers:
            count, first = divmod(entry, 1 << 20)
            places.update(zip(range(first, first + count), numbers, strict=False))

    def persisted(reference: memoryview) -> memoryview:
        start = places.get(int.from_bytes(reference[:4], "little"), len(data))
        return next((body for _, body in _records(data[start:])), data[:0])

    edits = [edit for _, edit in _records(data, _USER_EDIT)]
    lists = _records(persisted(edits[-1][16:]), _SLIDE_LIST) if edits else ()
    entries = (entry for kind, each in lists if kind == 0 for _, entry in _records(each, _SLIDE_ENTRY))
    return {number: list(_comments(persisted(entry))) for number, entry in enumerate(entries, 1)}


def _comments(slide: memoryview) -> Iterator[str]:
    found = [slide]
    for kind in _WAY_TO_COMMENTS:
        found = [body for parent in found for _, body in _records(parent, kind)]
    for each in found:
        strings = {role: bytes(text).decode("utf-16-le", "replace") for role, text in _records(each, _STRING)}
        yield comment(strings.get(_TEXT, ""), strings.get(_AUTHOR, ""))


def _records(data: memoryview, wanted: int | None = None) -> Iterator[tuple[int, memoryview]]:
    """The instance and the body of each, or of those of one type."""
    at = 0
    while at + 8 <= len(data):
        flags, kind, size = struct.unpack_from("<HHI", data, at)
        if wanted in (None, kind):
            yield flags >> 4, data[at + 8 : at + 8 + size]
        at += 8 + size
