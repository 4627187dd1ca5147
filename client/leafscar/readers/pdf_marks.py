"""What a PDF page has beside its text: lines, pictures, notes and the answers in a form."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from pypdfium2 import PdfMatrix, raw

from leafscar.readers.draft import one_line
from leafscar.readers.layout import Box

_THIN = 3  # Points.
_DEEPEST_FORM, _MOST_SEGMENTS = 15, 2000
_NO_NOTES = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)  # A popup shows the text of its parent.
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_MAY_COVER = (
    *(raw.FPDF_ANNOT_SQUARE, raw.FPDF_ANNOT_CIRCLE, raw.FPDF_ANNOT_POLYGON, raw.FPDF_ANNOT_HIGHLIGHT),
    *(raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_REDACT),
)
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOSEN = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)

Colour = tuple[int, int, int, int]
"""Red, green, blue and opacity, from 0 to 255."""


class Text(NamedTuple):
    thing: Any
    placing: PdfMatrix | None
    box: Box
    order: int
    """How many texts were drawn before it."""
    pictures_below: int


class Cover(NamedTuple):
    """A filled shape, which may hide what was drawn before it."""

    box: Box
    colour: Colour
    texts_below: int
    pictures_below: int


class Tick(NamedTuple):
    """A check box or a radio button."""

    box: Box
    sign: str
    note: str
    """What to say of it if no printed words stand beside it."""


@dataclass
class Marks:
    strokes: list[Box] = field(default_factory=list)
    """Straight lines, level or upright. One may rule a table, or strike out a word."""
    pictures: list[tuple[Any, Box]] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    covers: list[Cover] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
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


# Made once, since a page has thousands of objects. PDFium serves one thread at a time in any case.
_LEFT, _BOTTOM, _RIGHT, _TOP = (ctypes.c_float() for _ in range(4))
_RED, _GREEN, _BLUE, _ALPHA = (ctypes.c_uint() for _ in range(4))


def fill_of(thing: Any) -> Colour:
    if not raw.FPDFPageObj_GetFillColor(thing, _RED, _GREEN, _BLUE, _ALPHA):
        return 0, 0, 0, 255
    return _RED.value, _GREEN.value, _BLUE.value, _ALPHA.value


def _bounds(thing: Any, placing: PdfMatrix | None) -> Box:
    raw.FPDFPageObj_GetBounds(thing, _LEFT, _BOTTOM, _RIGHT, _TOP)
    box = Box(_LEFT.value, _BOTTOM.value, _RIGHT.value, _TOP.value)
    return Box(*placing.on_rect(*box)) if placing else box


def _walk(marks: Marks, things: Iterator[Any], placing: PdfMatrix | None, depth: int) -> None:
    for thing in things:
        match raw.FPDFPageObj_GetType(thing):
            case raw.FPDF_PAGEOBJ_TEXT:
                box = _bounds(thing, placing)
                marks.texts.append(Text(thing, placing, box, len(marks.texts), len(marks.pictures)))
            case raw.FPDF_PAGEOBJ_PATH:
                _trace(marks, thing, placing)
            case raw.FPDF_PAGEOBJ_IMAGE:
                marks.pictures.append((thing, _bounds(thing, placing)))
            case raw.FPDF_PAGEOBJ_FORM if depth < _DEEPEST_FORM:
                inner = (
                    raw.FPDFFormObj_GetObject(thing, at) for at in range(raw.FPDFFormObj_CountObjects(thing))
                )
                _walk(marks, inner, matrix_of(thing, placing), depth + 1)


def matrix_of(thing: Any, placing: PdfMatrix | None) -> PdfMatrix:
    raw.FPDFPageObj_GetMatrix(thing, found := raw.FS_MATRIX())
    return PdfMatrix.from_raw(found).multiply(placing) if placing else PdfMatrix.from_raw(found)


def _trace(marks: Marks, path: Any, placing: PdfMatrix | None) -> None:
    """A line may be drawn as one, as a thin bar, or as a side of a larger outline."""
    box, count = _bounds(path, placing), raw.FPDFPath_CountSegments(path)
    if count <= 5 and min(box.right - box.left, box.top - box.bottom) <= _THIN:
        marks.strokes.append(box)
        return
    raw.FPDFPath_GetDrawMode(path, filled := ctypes.c_int(), stroked := ctypes.c_int())
    is_wide = min(box.right - box.left, box.top - box.bottom) > _THIN
    if is_wide and (filled.value or count == 2):  # One broad stroke is a marker pen's.
        marks.covers.append(Cover(box, fill_of(path), len(marks.texts), len(marks.pictures)))
    if is_wide and not stroked.value:
        marks.curves += count // 10
        return
    matrix, x, y, points = matrix_of(path, placing), ctypes.c_float(), ctypes.c_float(), []
    for at in range(min(count, _MOST_SEGMENTS)):
        segment = raw.FPDFPath_GetPathSegment(path, at)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        points.append((*matrix.on_point(x.value, y.value), raw.FPDFPathSegment_GetType(segment)))
    for (x0, y0, _), (x1, y1, kind) in pairwise(points):
        if kind == raw.FPDF_SEGMENT_LINETO and min(abs(x1 - x0), abs(y1 - y0)) <= _THIN:
            marks.strokes.append(Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def _annotate(marks: Marks, annotation: Any, forms: Any) -> None:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    if kind in _MAY_COVER:
        marks.covers.append(Cover(_rect(annotation), (0, 0, 0, 255), len(marks.texts), len(marks.pictures)))
    if kind == raw.FPDF_ANNOT_WIDGET:
        if forms:
            _answer(marks, annotation, forms)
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


def _answer(marks: Marks, widget: Any, forms: Any) -> None:
    """As the form shows it. A field's value is only what it exports, such as `2` or `Choice1`."""
    getters = (
        raw.FPDFAnnot_GetFormFieldAlternateName,
        raw.FPDFAnnot_GetFormFieldName,
        raw.FPDFAnnot_GetFormFieldValue,
    )
    label, name, value = (_string(get, forms, widget) for get in getters)
    kind = raw.FPDFAnnot_GetFormFieldType(forms, widget)
    if kind in _TICKED:
        is_on = raw.FPDFAnnot_IsChecked(forms, widget)
        answer = "☒" if kind == raw.FPDF_FORMFIELD_CHECKBOX else value
        marks.ticks.append(
            Tick(_rect(widget), "☒" if is_on else "☐", f"{label or name}: {answer}" if is_on else "")
        )
        return
    if kind in _CHOSEN:
        options = range(raw.FPDFAnnot_GetOptionCount(forms, widget))
        chosen = (at for at in options if raw.FPDFAnnot_IsOptionSelected(forms, widget, at))
        value = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, forms, widget, at) for at in chosen) or value
    if value:
        marks.notes.append(f"{label or name}: {value}")


def _rect(annotation: Any) -> Box:
    raw.FPDFAnnot_GetRect(annotation, rect := raw.FS_RECTF())
    (left, right), (bottom, top) = sorted((rect.left, rect.right)), sorted((rect.bottom, rect.top))
    return Box(left, bottom, right, top)


def _strikes(annotation: Any) -> Iterator[Box]:
    """A line along the middle of each stretch of text that the annotation covers."""
    boxes, quad = [], raw.FS_QUADPOINTSF()
    for at in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, at, quad)
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        boxes.append(Box(min(xs), min(ys), max(xs), max(ys)))
    for left, bottom, right, top in boxes or [_rect(annotation)]:
        yield Box(left, (bottom + top) / 2, right, (bottom + top) / 2)
        yield Box((left + right) / 2, bottom, (left + right) / 2, top)  # For text that is turned.


def _string(get: Any, *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(size := get(*arguments, None, 0))
    get(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0").strip()
