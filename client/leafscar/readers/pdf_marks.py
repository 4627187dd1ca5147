"""What a PDF page has beside its text: lines, pictures, notes and the answers in a form."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from pypdfium2 import raw

from leafscar.readers.draft import one_line
from leafscar.readers.layout import Box
from leafscar.readers.pdf_objects import Objects

_THIN = 3  # Points.
_MOST_SEGMENTS = 2000
_NO_NOTES = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)  # A popup shows the text of its parent.
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_MAY_COVER = (
    *(raw.FPDF_ANNOT_SQUARE, raw.FPDF_ANNOT_CIRCLE, raw.FPDF_ANNOT_POLYGON, raw.FPDF_ANNOT_HIGHLIGHT),
    *(raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_REDACT),
)
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOSEN = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)


class Placed(NamedTuple):
    at: int
    """Its index among the page's objects. An annotation lies over them all."""
    box: Box


class Tick(NamedTuple):
    """A check box or a radio button."""

    box: Box
    sign: str
    note: str
    """What to say of it if no printed words stand beside it."""


@dataclass
class Marks:
    objects: Objects
    texts: list[int]
    strokes: list[Box] = field(default_factory=list)
    """Straight lines, level or upright. One may rule a table, or strike out a word."""
    pictures: list[Placed] = field(default_factory=list)
    covers: list[Placed] = field(default_factory=list)
    """Filled shapes, which may hide what was drawn before them."""
    ticks: list[Tick] = field(default_factory=list)
    curves: int = 0
    notes: list[str] = field(default_factory=list)


def marks_on(pdf: Any, page: Any) -> Marks:
    objects = Objects(page)
    marks = Marks(objects, objects.of_kind(raw.FPDF_PAGEOBJ_TEXT))
    marks.pictures = [Placed(at, objects.box(at)) for at in objects.of_kind(raw.FPDF_PAGEOBJ_IMAGE)]
    for at in objects.of_kind(raw.FPDF_PAGEOBJ_PATH):
        _trace(marks, at)
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
            _annotate(marks, annotation, pdf.formenv)
        raw.FPDFPage_CloseAnnot(annotation)
    marks.notes = list(dict.fromkeys(marks.notes))
    return marks


def _trace(marks: Marks, index: int) -> None:
    """A line may be drawn as one, as a thin bar, or as a side of a larger outline."""
    box, path = marks.objects.box(index), marks.objects.thing(index)
    count = raw.FPDFPath_CountSegments(path)
    if count <= 5 and min(box.right - box.left, box.top - box.bottom) <= _THIN:
        marks.strokes.append(box)
        return
    raw.FPDFPath_GetDrawMode(path, filled := ctypes.c_int(), stroked := ctypes.c_int())
    is_wide = min(box.right - box.left, box.top - box.bottom) > _THIN
    if is_wide and (filled.value or count == 2):  # One broad stroke is a marker pen's.
        marks.covers.append(Placed(index, box))
    if is_wide and not stroked.value:
        marks.curves += count // 10
        return
    matrix, x, y, points = marks.objects.matrix(index), ctypes.c_float(), ctypes.c_float(), []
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
        marks.covers.append(Placed(len(marks.objects.kinds), _rect(annotation)))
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
