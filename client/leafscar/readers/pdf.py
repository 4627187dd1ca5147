"""PDF: a section for each page, under the bookmark that covers it. With no bookmarks, also for each clause."""

import ctypes
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, BinaryIO

import pypdfium2
from pypdfium2 import raw

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.clauses import Start, clause_starts
from leafscar.readers.draft import Draft, Outline
from leafscar.readers.reading import USUAL, Reading

# What programs put in the title when the author gave none.
_NO_TITLE = re.compile(r"untitled.*|\(anonymous\)|microsoft \w+ - .*|.*\.(docx?|pdf|rtf|indd|dvi)", re.I)
_BROKEN_WORD = re.compile("[\x02\ufffe]\n?")  # PDFium's mark for a hyphen at the end of a line.
_UNMAPPED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_STAMP = 80  # A scan may carry this much real text: a page number, or a Bates stamp.


def read_pdf(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft = Draft()
    with closing(_open(file)) as pdf:
        pdf.init_forms()
        title = pdf.get_metadata_value("Title").strip()
        draft.title = "" if _NO_TITLE.fullmatch(title) else title
        bookmarks, read = _bookmarks(pdf), list(_pages(pdf))
    pages = [text or "" for text in read]
    starts = _bookmark_starts(bookmarks, len(pages)) if bookmarks else clause_starts(pages)
    for number, (text, on_page) in enumerate(zip(pages, starts, strict=True), 1):
        if text:
            _write_page(draft, number, text, on_page)
    if scanned := [number for number, text in enumerate(read, 1) if text is None]:
        which = "It is" if len(scanned) == len(pages) else _pages_are(scanned)
        draft.gaps.append(f"{which} scanned, with no text that can be read. Run OCR on it first.")
    return draft


def _pages(pdf: Any) -> Iterator[str | None]:
    """The text of each, or None for a scan."""
    length = 0
    for index in range(len(pdf)):
        with closing(pdf[index]) as page:
            text = _text(page)
            if len(_UNMAPPED.findall(text)) * 2 > len(text) or (len(text) < _STAMP and _is_picture(page)):
                yield None
                continue
            text = "\n".join([text, *dict.fromkeys(_filled_in(pdf, page))]).strip()
        limits.check_size("Its text", length := length + len(text), limits.MAX_TEXT_BYTES)
        yield text


def _write_page(draft: Draft, number: int, text: str, starts: Sequence[Start]) -> None:
    ends = [*(start.offset for start in starts[1:]), len(text)]
    for (offset, path), end in zip(starts, ends, strict=True):
        draft.section(path[-1] if path else "", number, path[:-1])
        draft.write(text[offset:end])
    draft.write("\n\n")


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


def _bookmarks(pdf: Any) -> dict[int, list[tuple[str, ...]]]:
    """The path of each bookmark, by the page that it points to."""
    paths: dict[int, list[tuple[str, ...]]] = {}
    outline = Outline()
    for bookmark in pdf.get_toc():
        path = outline.enter(bookmark.get_title(), bookmark.level)
        if (target := bookmark.get_dest()) and (index := target.get_index()) is not None:
            paths.setdefault(index, []).append(path)
    return paths


def _bookmark_starts(bookmarks: Mapping[int, Sequence[tuple[str, ...]]], pages: int) -> Iterator[list[Start]]:
    """A page goes under the first bookmark that points to it, or else under the last before it."""
    paths: Sequence[tuple[str, ...]] = [()]
    for index in range(pages):
        paths = bookmarks.get(index, paths[-1:])
        yield [Start(0, paths[0])]


def _pages_are(pages: list[int]) -> str:
    listed = ", ".join(map(str, pages[:10])) + (f" and {len(pages) - 10} more" if len(pages) > 10 else "")
    return f"Page {listed} is" if len(pages) == 1 else f"Pages {listed} are"
