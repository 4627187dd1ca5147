"""PDF: a section for each page, under the bookmark that covers it. With no bookmarks, also for each clause."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

import pypdfium2
from pypdfium2 import raw

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, layout, limits, ocr, pdf_pictures
from leafscar.readers.clauses import Start, clause_starts
from leafscar.readers.draft import Draft, Outline, one_line, pages_are
from leafscar.readers.layout import Box, Page, Run
from leafscar.readers.layout.rows import text_of
from leafscar.readers.pdf_marks import marks_on
from leafscar.readers.pdf_runs import Inspection, Letters, laid_out
from leafscar.readers.reading import USUAL, Reading

# What programs put in the title when the author gave none.
_NO_TITLE = re.compile(r"untitled.*|\(anonymous\)|microsoft \w+ - .*|.*\.(docx?|pdf|rtf|indd|dvi)", re.I)
_UNMAPPED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


@dataclass
class _Leaf:
    page: Page
    lack: str = ""
    """What is wrong with it, as the end of a sentence."""
    by_ocr: bool = False
    is_dense: bool = False
    pictured: str = ""
    """What OCR read in the pictures on a page that has text of its own."""


def read_pdf(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft, data = Draft(), file.read()
    with closing(_open(data)) as pdf:
        limits.check_count(len(pdf), limits.MAX_PDF_PAGES, "pages")
        pdf.init_forms()
        title = pdf.get_metadata_value("Title").strip()
        draft.title = "" if _NO_TITLE.fullmatch(title) else title
        bookmarks, leaves = _bookmarks(pdf), list(_leaves(pdf, Inspection(data), reading))
        pages = layout.texts([leaf.page for leaf in leaves])
        starts = _bookmark_starts(bookmarks, len(pages)) if bookmarks else clause_starts(pages)
        for number, (leaf, text, on_page) in enumerate(zip(leaves, pages, starts, strict=True), 1):
            _write_page(draft, number, leaf, text, on_page)
        for lack in dict.fromkeys(leaf.lack for leaf in leaves if leaf.lack):
            numbers = [number for number, leaf in enumerate(leaves, 1) if leaf.lack == lack]
            draft.gaps.append(f"{pages_are(numbers, len(leaves))} {lack}")
        if dense := [number for number, leaf in enumerate(leaves, 1) if leaf.is_dense]:
            draft.notices.append(
                f"{pages_are(dense, len(leaves))} over the limit of {limits.MAX_PAGE_CHARACTERS:,} characters a page, "
                "so tables and columns there are read as plain lines."
            )
        for member in _attachments(pdf, reading):
            formats.attach(draft, f"Attachment {member.name}", member)
    return draft


def _leaves(pdf: Any, inspection: Inspection, reading: Reading) -> Iterator[_Leaf]:
    length = 0
    for number in range(1, len(pdf) + 1):
        try:
            with closing(pdf[number - 1]) as page:
                leaf = _leaf(pdf, page, number, inspection, reading)
        except pypdfium2.PdfiumError:
            leaf = _Leaf(
                Page([], Box(0, 0, 0, 0)), "corrupt. Open the file in its own program and save it again."
            )
        length += sum(len(cell.text) for row in leaf.page.rows for cell in row)
        limits.check_size("Its text", length, limits.MAX_TEXT_BYTES)
        yield leaf


def _leaf(pdf: Any, page: Any, number: int, inspection: Inspection, reading: Reading) -> _Leaf:
    marks, box = marks_on(pdf, page), Box(*page.get_bbox())
    with closing(page.get_textpage()) as textpage:
        letters = Letters(textpage)
        text = letters.text
        is_garbled = len(_UNMAPPED.findall(text)) * 2 > len(text)
        if is_garbled:
            typed = Page([], box)
        elif len(text) > limits.MAX_PAGE_CHARACTERS:
            return _Leaf(replace(_as_drawn(text, box), notes=marks.notes), is_dense=True)
        elif not text.isascii() and len(_RIGHT_TO_LEFT.findall(text)) > 1:
            typed = _as_drawn(text, box)
        else:
            items, turn = inspection.items.pop(number, []), inspection.turns.get(number, 0)
            typed = laid_out(letters, items, turn, box, marks)
    is_scan = is_garbled or pdf_pictures.is_scan(marks, typed, box)
    typed.notes += marks.notes
    if not is_scan and not pdf_pictures.has_pictured_text(marks, box):
        return _Leaf(typed)
    if not reading.ocr and is_scan:
        return _Leaf(
            Page([], box, notes=marks.notes), f"scanned, with no text that can be read. {ocr.REMEDY}"
        )
    if not reading.ocr:
        return _Leaf(typed, f"partly a picture that seems to hold text. {ocr.REMEDY}")
    image, dpi = pdf_pictures.drawn(page, without=[] if is_garbled else [each[0] for each in marks.texts])
    try:
        [scan] = ocr.recognise(image, reading.ocr_language, dpi)
    except InvalidArgument as error:
        return _Leaf(typed, f"not read in full. {error}")
    lack = ocr.DOUBT if scan.is_doubtful else ""
    if not is_scan:
        return _Leaf(typed, lack, pictured=layout.texts([scan.page])[0])
    if not scan.page.rows:
        return _Leaf(typed, lack)
    scan.page.notes += [*map(text_of, typed.rows), *typed.notes]
    return _Leaf(scan.page, lack, by_ocr=True)


def _as_drawn(text: str, box: Box) -> Page:
    """PDFium's own lines, for a page that our layout would read backwards, or too slowly."""
    lines = filter(None, map(one_line, text.splitlines()))
    return Page([[Run(line, 0, 1, (box.top + box.bottom) / 2 - at, 1)] for at, line in enumerate(lines)], box)


def _write_page(draft: Draft, number: int, leaf: _Leaf, text: str, starts: Sequence[Start]) -> None:
    ends = [*(start.offset for start in starts[1:]), len(text)]
    for (offset, path), end in zip(starts, ends, strict=True):
        if text:
            draft.section(path[-1] if path else "", number, path[:-1], ocr=leaf.by_ocr)
            draft.write(text[offset:end] + ("\n\n" if end == len(text) else ""))
    if leaf.pictured:
        draft.section(path[-1] if path else "", number, path[:-1], ocr=True)
        draft.paragraph(leaf.pictured)


def _attachments(pdf: Any, reading: Reading) -> Iterator[formats.Member]:
    """The files that it carries, as a portfolio does."""
    for attachment in map(pdf.get_attachment, range(pdf.count_attachments())):
        yield formats.Member(one_line(attachment.get_name()), partial(_content, attachment), reading.within())


def _content(attachment: Any) -> BinaryIO:
    with formats.damaged("pdf"):
        return io.BytesIO(attachment.get_data())


def _open(data: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InvalidArgument("It is encrypted. Save a copy with no password.") from None
        raise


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
