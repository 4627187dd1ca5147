"""PDF: a section for each page, under the bookmark that covers it."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

import pypdfium2
from pypdfium2 import raw

from leafscar.errors import InvalidArgument
from leafscar.readers.draft import Draft

# What programs put in the title when the author gave none.
_NO_TITLE = re.compile(r"untitled.*|\(anonymous\)|microsoft \w+ - .*|.*\.(docx?|pdf|rtf|indd|dvi)", re.I)
_BROKEN_WORD = re.compile("[\x02\ufffe]\n?")  # PDFium's mark for a hyphen at the end of a line.
_UNMAPPED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_STAMP = 80  # A scan may carry this much real text: a page number, or a Bates stamp.


def read_pdf(file: BinaryIO) -> Draft:
    draft, scanned = Draft(), []
    with closing(_open(file)) as pdf:
        pdf.init_forms()
        title = pdf.get_metadata_value("Title").strip()
        draft.title = "" if _NO_TITLE.fullmatch(title) else title
        headings, heading = _headings(pdf), ""
        for index in range(len(pdf)):
            with closing(pdf[index]) as page:
                text = _text(page)
                if len(_UNMAPPED.findall(text)) * 2 > len(text) or (len(text) < _STAMP and _is_picture(page)):
                    scanned.append(index + 1)
                    continue
                text = "\n".join([text, *dict.fromkeys(_filled_in(pdf, page))])
            starting = headings.get(index, [heading])
            draft.section(starting[0], page=index + 1)
            draft.paragraph(text)
            heading = starting[-1]
        if scanned:
            pages = "It is" if len(scanned) == len(pdf) else _pages_are(scanned)
            draft.gaps.append(f"{pages} scanned, with no text that can be read. Run OCR on it first.")
    return draft


def _open(file: BinaryIO) -> Any:
    try:
        return pypdfium2.PdfDocument(file.read())
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InvalidArgument("It is encrypted. Save a copy with no password.") from None
        raise


def _text(page: Any) -> str:
    with closing(page.get_textpage()) as text:
        return _BROKEN_WORD.sub("", text.get_text_range(errors="replace").replace("\r\n", "\n")).strip()


def _filled_in(pdf: Any, page: Any) -> Iterator[str]:
    """What was entered in a form's fields, which is no part of the page's text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page) if pdf.formenv else 0):
        widget = raw.FPDFPage_GetAnnot(page, index)
        getters = (
            raw.FPDFAnnot_GetFormFieldAlternateName,
            raw.FPDFAnnot_GetFormFieldName,
            raw.FPDFAnnot_GetFormFieldValue,
        )
        label, name, value = (_field_text(get, pdf.formenv, widget) for get in getters)
        raw.FPDFPage_CloseAnnot(widget)
        if value not in ("", "Off"):
            yield f"{label or name}: {value}"


def _field_text(get: Any, forms: Any, widget: Any) -> str:
    buffer = ctypes.create_string_buffer(size := get(forms, widget, None, 0))
    get(forms, widget, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0").strip()


def _is_picture(page: Any) -> bool:
    width, height = page.get_size()
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return bool(
        sum((right - left) * (top - bottom) for left, bottom, right, top in boxes) > width * height / 2
    )


def _headings(pdf: Any) -> dict[int, list[str]]:
    """The bookmarks that point to each page."""
    headings: dict[int, list[str]] = {}
    for bookmark in pdf.get_toc():
        if (target := bookmark.get_dest()) and (index := target.get_index()) is not None:
            headings.setdefault(index, []).append(bookmark.get_title())
    return headings


def _pages_are(pages: list[int]) -> str:
    listed = ", ".join(map(str, pages[:10])) + (f" and {len(pages) - 10} more" if len(pages) > 10 else "")
    return f"Page {listed} is" if len(pages) == 1 else f"Pages {listed} are"
