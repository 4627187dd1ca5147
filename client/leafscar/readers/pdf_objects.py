"""All that a PDF page draws, in order. A page may have an object for each letter, so PDFium is asked in bulk."""

import ctypes
from array import array
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from typing import Any

from pypdfium2 import PdfMatrix, raw

from leafscar.readers.layout import Box

Colour = tuple[int, int, int, int]
"""Red, green, blue and opacity, from 0 to 255."""

_DEEPEST_FORM = 15
_ADDRESS, _INT = ctypes.c_void_p, ctypes.c_int


def _by_address(function: Any, result: Any, *arguments: Any) -> Any:
    """The same function with plain integers for its pointers, which makes a call several times as fast."""
    return ctypes.PYFUNCTYPE(result, *arguments)(ctypes.cast(function, _ADDRESS).value or 0)


_ON_PAGE = _by_address(raw.FPDFPage_GetObject, _ADDRESS, _ADDRESS, _INT)
_IN_FORM = _by_address(raw.FPDFFormObj_GetObject, _ADDRESS, _ADDRESS, ctypes.c_ulong)
_KIND = _by_address(raw.FPDFPageObj_GetType, _INT, _ADDRESS)
_MODE = _by_address(raw.FPDFTextObj_GetTextRenderMode, _INT, _ADDRESS)
_MARKS = _by_address(raw.FPDFPageObj_CountMarks, _INT, _ADDRESS)
_MARK = _by_address(raw.FPDFPageObj_GetMark, _ADDRESS, _ADDRESS, ctypes.c_ulong)
_MARK_NAME = _by_address(raw.FPDFPageObjMark_GetName, _INT, _ADDRESS, _ADDRESS, ctypes.c_ulong, _ADDRESS)
_LAYER = "OC\0".encode("utf-16-le")
_BOUNDS = _by_address(raw.FPDFPageObj_GetBounds, _INT, *[_ADDRESS] * 5)
_FILL = _by_address(raw.FPDFPageObj_GetFillColor, _INT, *[_ADDRESS] * 5)


class Objects:
    """An object is known by its index, and lies over those before it. Forms are opened out."""

    def __init__(self, page: Any) -> None:
        self.addresses: list[int] = []
        self.kinds = bytearray()
        self.edges: tuple[list[float], ...] = [], [], [], []
        """The left, bottom, right and top of each."""
        self._placings: list[PdfMatrix | None] = []
        count, address = raw.FPDFPage_CountObjects(page), ctypes.cast(page.raw, _ADDRESS).value
        self._add(list(map(_ON_PAGE, repeat(address), range(count))), None, 0)

    def of_kind(self, kind: int) -> list[int]:
        return _indexes(self.kinds, kind)

    def thing(self, at: int) -> Any:
        """As PDFium's own functions take it."""
        return ctypes.cast(self.addresses[at], raw.FPDF_PAGEOBJECT)

    def box(self, at: int) -> Box:
        lefts, bottoms, rights, tops = self.edges
        return Box(lefts[at], bottoms[at], rights[at], tops[at])

    def matrix(self, at: int) -> PdfMatrix:
        return _matrix(self.thing(at), self._placings[at])

    def fills(self, indexes: Sequence[int]) -> list[Colour]:
        """Black where an object has no colour of its own."""
        channels = array("I", (0, 0, 0, 255)) * len(indexes)
        return list(
            zip(*_four_of_each(_FILL, list(map(self.addresses.__getitem__, indexes)), channels), strict=True)
        )

    def modes(self, texts: Sequence[int]) -> list[int]:
        """How each is painted."""
        return list(map(_MODE, map(self.addresses.__getitem__, texts)))

    def on_layers(self, indexes: Sequence[int]) -> Iterator[int]:
        """Those in optional content, which may be switched off."""
        addresses = [self.addresses[at] for at in indexes]
        name, size = ctypes.create_string_buffer(len(_LAYER)), ctypes.c_ulong()
        counts = list(map(_MARKS, addresses))
        for at, address, count in compress(zip(indexes, addresses, counts, strict=True), counts):
            for mark in map(_MARK, repeat(address), range(count)):
                _MARK_NAME(mark, name, len(_LAYER), ctypes.addressof(size))
                if size.value == len(_LAYER) and name.raw == _LAYER:
                    yield at

    def is_clipped(self, at: int) -> bool:
        """Whether it is drawn through a clipping path, which may leave none of it."""
        return bool(raw.FPDFClipPath_CountPaths(raw.FPDFPageObj_GetClipPath(self.thing(at))) > 0)

    def _add(self, addresses: list[int], placing: PdfMatrix | None, depth: int) -> None:
        kinds, start = bytearray(map(_KIND, addresses)), 0
        for end in (*_indexes(kinds, raw.FPDF_PAGEOBJ_FORM), len(kinds)):
            edges = _four_of_each(_BOUNDS, addresses[start:end], array("f", (0, 0, 0, 0)) * (end - start))
            for held, more in zip(self.edges, _placed(edges, placing), strict=True):
                held.extend(more)
            self.addresses += addresses[start:end]
            self.kinds += kinds[start:end]
            self._placings += [placing] * (end - start)
            if end < len(kinds) and depth < _DEEPEST_FORM:
                form = ctypes.cast(addresses[end], raw.FPDF_PAGEOBJECT)
                inner = map(_IN_FORM, repeat(addresses[end]), range(raw.FPDFFormObj_CountObjects(form)))
                self._add(list(inner), _matrix(form, placing), depth + 1)
            start = end + 1


def _indexes(kinds: bytearray, kind: int) -> list[int]:
    marked = kinds.translate(bytes(kind) + b"\1" + bytes(255 - kind))
    return list(compress(range(len(kinds)), marked)) if kind in kinds else []


def _four_of_each(get: Any, addresses: Sequence[int], values: "array[Any]") -> list[Sequence[Any]]:
    """Calls a function that writes four values for each object. `values` has room for them all."""
    start, size = values.buffer_info()[0], values.itemsize
    places = (range(start + n * size, start + len(values) * size, 4 * size) for n in range(4))
    sum(map(get, addresses, *places))
    return [values[n::4] for n in range(4)]


def _placed(edges: list[Sequence[float]], placing: PdfMatrix | None) -> Sequence[Sequence[float]]:
    if not placing or not edges[0]:
        return edges
    a, b, c, d, e, f = placing.get()
    if b or c:
        return list(zip(*map(placing.on_rect, *edges), strict=True))
    left, right = ([a * x + e for x in side] for side in edges[0::2][:: 1 if a > 0 else -1])
    bottom, top = ([d * y + f for y in side] for side in edges[1::2][:: 1 if d > 0 else -1])
    return left, bottom, right, top


def _matrix(thing: Any, placing: PdfMatrix | None) -> PdfMatrix:
    raw.FPDFPageObj_GetMatrix(thing, found := raw.FS_MATRIX())
    return PdfMatrix.from_raw(found).multiply(placing) if placing else PdfMatrix.from_raw(found)
