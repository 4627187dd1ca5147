"""Tells which pictures on a PDF page hold text that the page itself lacks, and draws them for OCR."""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from pypdfium2 import PdfBitmap, raw

from leafscar.readers.layout import Box, Page
from leafscar.readers.pdf_marks import Marks, Placed

_STAMP = 80  # A scan may have this many characters of real text, and any number in its margins.
_MARGIN, _SMALLEST = 0.12, 0.03  # Of a page's height; of its area.
CURVES_OF_TEXT = 100
_DPI, _MOST_PIXELS = 300, 40_000_000
_SAMPLED_ROWS = 120
_INK = bytes(shade < 150 for shade in range(256))


def is_scan(marks: Marks, page: Page, box: Box) -> bool:
    """Whether pictures or outlines are all that it has, but for a stamp."""
    if not page.rows:
        return cover(marks.pictures, box) > 0.25 or marks.curves > CURVES_OF_TEXT
    if cover(marks.pictures, box) <= 0.5:
        return False
    margin = _MARGIN * (page.box.top - page.box.bottom)
    inner = [row for row in page.rows if page.box.bottom + margin < row[0].y < page.box.top - margin]
    is_stamp = len(page.rows) <= 5 or sum(len(cell.text) for row in inner for cell in row) < _STAMP
    if not is_stamp or (
        inner and _is_colourful(marks.objects.thing(marks.pictures[0].at))
    ):  # As a cover or a slide is.
        return False
    return not any(_is_transcribed(marks, each) for each in marks.pictures)


def has_pictured_text(marks: Marks, box: Box) -> bool:
    """A page's strips count together, since some scanners cut a page into many."""
    large = [each for each in marks.pictures if cover([each], box) > _SMALLEST]
    return any(
        not _is_transcribed(marks, each) and looks_like_text(marks.objects.thing(each.at)) for each in large
    )


def drawn(page: Any, without: Sequence[Any]) -> tuple[bytes, int]:
    """The page in grey as a PGM file, less those objects, and its dots to the inch."""
    for thing in without:
        raw.FPDFPageObj_SetIsActive(thing, False)
    width, height = page.get_size()
    scale = min(_DPI / 72, math.sqrt(_MOST_PIXELS / (width * height)))
    with closing(page.render(scale, grayscale=True, draw_annots=False, may_draw_forms=False)) as bitmap:
        header = b"P5 %d %d 255\n" % (bitmap.width, bitmap.height)
        return header + b"".join(_rows(bitmap, 1)), round(scale * 72)


def cover(pictures: Sequence[Placed], page: Box) -> float:
    def area(box: Box) -> float:
        return (box.right - box.left) * (box.top - box.bottom)

    return sum(area(box) for _, box in pictures) / max(area(page), 1)


def _is_transcribed(marks: Marks, picture: Placed) -> bool:
    """Whether earlier OCR has left text there, which is invisible or lies under the picture."""
    left, bottom, right, top = picture.box
    for at, mode in zip(marks.texts, marks.objects.modes(marks.texts), strict=True):
        is_invisible = mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        if is_invisible or at < picture.at:
            box, margin = marks.objects.box(at), 0 if is_invisible else _MARGIN * (top - bottom)
            if left < (box.left + box.right) / 2 < right and bottom + margin < box.top < top - margin:
                return True
    return False


def looks_like_text(picture: Any) -> bool:
    """Mostly paper, with lines that cross many strokes of ink. A photograph or a logo is neither."""
    rows = [row.translate(_INK) for row in _sample(picture)[0]]
    is_paper = sum(row.count(1) for row in rows) * 4 < sum(map(len, rows))
    return is_paper and sum(row.count(b"\0\1") >= 20 for row in rows) >= 4


def _is_colourful(picture: Any) -> bool:
    channels = [b"".join(rows)[::7] for rows in _sample(picture)]
    return sum(max(pixel) - min(pixel) > 50 for pixel in zip(*channels, strict=True)) * 2 > len(channels[0])


def _sample(picture: Any) -> list[list[bytes]]:
    """Some rows of each colour."""
    if not (found := raw.FPDFImageObj_GetBitmap(picture)):
        return [[]]
    bitmap = PdfBitmap.from_raw(found)  # It is freed with its buffer.
    rows, colours = _rows(bitmap, max(1, bitmap.height // _SAMPLED_ROWS)), bitmap.n_channels
    return [[row[colour::colours] for row in rows] for colour in range(min(colours, 3))]


def _rows(bitmap: Any, step: int) -> list[bytes]:
    pixels, length = memoryview(bitmap.buffer).cast("B"), bitmap.width * bitmap.n_channels
    starts = range(0, bitmap.height * bitmap.stride, bitmap.stride * step)
    return [bytes(pixels[start : start + length]) for start in starts]
