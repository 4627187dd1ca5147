"""What a PDF page has beside its text: lines, pictures, notes and the answers in a form."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from pypdfium2 import PdfMatrix, raw

from leafscar.readers.draft import one_line
from leafscar.readers.layout import Box

_THIN = 3  # Points.
_DEEPEST_FORM, _MOST_SEGMENTS = 15, 2000
_NO_NOTES = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)  # A popup shows the text of its parent.
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW


@dataclass
class Marks:
    strokes: list[Box] = field(default_factory=list)
    """Straight lines, level or upright. One may rule a table, or strike out a word."""
    pictures: list[tuple[Any, Box]] = field(default_factory=list)
    texts: list[tuple[Any, PdfMatrix | None, int]] = field(default_factory=list)
    """Each object of text, with what places it and the number of pictures that were drawn before it."""
    curves: int = 0
    notes: list[str] = field(default_factory=list)


def marks_on(pdf: Any, page: Any) -> Marks:
    marks = Marks()
    _walk(
        marks,
        (raw.FPDFPage_GetObject(page.raw, at) for at in range(raw.FPDFPage_CountObjects(page))),
        None,
        0,
    )
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
            _annotate(marks, annotation, pdf.formenv)
        raw.FPDFPage_CloseAnnot(annotation)
    marks.notes = list(dict.fromkeys(marks.notes))
    return marks


def bounds(thing: Any, placing: PdfMatrix | None) -> Box:
    edges = [ctypes.c_float() for _ in range(4)]
    raw.FPDFPageObj_GetBounds(thing, *edges)
    box = Box(*(edge.value for edge in edges))
    return Box(*placing.on_rect(*box)) if placing else box


def _walk(marks: Marks, things: Iterator[Any], placing: PdfMatrix | None, depth: int) -> None:
    for thing in things:
        match raw.FPDFPageObj_GetType(thing):
            case raw.FPDF_PAGEOBJ_TEXT:
                marks.texts.append((thing, placing, len(marks.pictures)))
            case raw.FPDF_PAGEOBJ_PATH:
                _trace(marks, thing, placing)
            case raw.FPDF_PAGEOBJ_IMAGE:
                marks.pictures.append((thing, bounds(thing, placing)))
            case raw.FPDF_PAGEOBJ_FORM if depth < _DEEPEST_FORM:
                inner = (
                    raw.FPDFFormObj_GetObject(thing, at) for at in range(raw.FPDFFormObj_CountObjects(thing))
                )
                _walk(marks, inner, _matrix(thing, placing), depth + 1)


def _matrix(thing: Any, placing: PdfMatrix | None) -> PdfMatrix:
    raw.FPDFPageObj_GetMatrix(thing, found := raw.FS_MATRIX())
    return PdfMatrix.from_raw(found).multiply(placing) if placing else PdfMatrix.from_raw(found)


def _trace(marks: Marks, path: Any, placing: PdfMatrix | None) -> None:
    """A line may be drawn as one, as a thin bar, or as a side of a larger outline."""
    box, count = bounds(path, placing), raw.FPDFPath_CountSegments(path)
    if count <= 5 and min(box.right - box.left, box.top - box.bottom) <= _THIN:
        marks.strokes.append(box)
        return
    raw.FPDFPath_GetDrawMode(path, ctypes.c_int(), stroked := ctypes.c_int())
    if not stroked.value and min(box.right - box.left, box.top - box.bottom) > _THIN:
        marks.curves += count // 10
        return
    matrix, x, y, points = _matrix(path, placing), ctypes.c_float(), ctypes.c_float(), []
    for at in range(min(count, _MOST_SEGMENTS)):
        segment = raw.FPDFPath_GetPathSegment(path, at)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        points.append((*matrix.on_point(x.value, y.value), raw.FPDFPathSegment_GetType(segment)))
    for (x0, y0, _), (x1, y1, kind) in pairwise(points):
        if kind == raw.FPDF_SEGMENT_LINETO and min(abs(x1 - x0), abs(y1 - y0)) <= _THIN:
            marks.strokes.append(Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def _annotate(marks: Marks, annotation: Any, forms: Any) -> None:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind == raw.FPDF_ANNOT_WIDGET:
        getters = (
            raw.FPDFAnnot_GetFormFieldAlternateName,
            raw.FPDFAnnot_GetFormFieldName,
            raw.FPDFAnnot_GetFormFieldValue,
        )
        label, name, value = (_string(get, forms, annotation) if forms else "" for get in getters)
        if value not in ("", "Off"):
            marks.notes.append(f"{label or name}: {value}")
    elif kind not in _NO_NOTES:
        author, text, icon = (
            one_line(_string(raw.FPDFAnnot_GetStringValue, annotation, key))
            for key in (b"T", b"Contents", b"Name")
        )
        if kind == raw.FPDF_ANNOT_STRIKEOUT:
            marks.strokes += _strikes(annotation)
        if text or (kind == raw.FPDF_ANNOT_STAMP and icon.isalpha()):
            word = "Stamp" if kind == raw.FPDF_ANNOT_STAMP else "Comment"
            marks.notes.append(f"[{word}{f' by {author}' if author else ''}: {text or icon}]")


def _strikes(annotation: Any) -> Iterator[Box]:
    """A line along the middle of each stretch of text that the annotation covers."""
    boxes, quad, rect = [], raw.FS_QUADPOINTSF(), raw.FS_RECTF()
    for at in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, at, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        boxes.append(Box(min(xs), min(ys), max(xs), max(ys)))
    raw.FPDFAnnot_GetRect(annotation, rect)
    for left, bottom, right, top in boxes or [Box(rect.left, rect.bottom, rect.right, rect.top)]:
        yield Box(left, (bottom + top) / 2, right, (bottom + top) / 2)
        yield Box((left + right) / 2, bottom, (left + right) / 2, top)  # For text that is turned.


def _string(get: Any, *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0").strip()
