"""PDF: a section for each page, under the bookmark that covers it. With no bookmarks, also for each clause."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import pypdfium2
from pypdfium2 import raw

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, layout, limits, ocr, pdf_pictures, pdf_vertical
from leafscar.readers.clauses import Start, clause_starts
from leafscar.readers.draft import Draft, Outline, one_line, pages_are
from leafscar.readers.layout import Box, Page, Run
from leafscar.readers.layout.rows import text_of
from leafscar.readers.pdf_letters import Letters
from leafscar.readers.pdf_marks import Marks, marks_on
from leafscar.readers.pdf_runs import Inspection, laid_out
from leafscar.readers.pdf_visibility import hidden_letters
from leafscar.readers.reading import USUAL, Reading

# What programs put in the title when the author gave none.
_NO_TITLE = re.compile(r"untitled.*|\(anonymous\)|microsoft \w+ - .*|.*\.(docx?|pdf|rtf|indd|dvi)", re.I)
_UNMAPPED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_SCANNED = f"scanned, with no text that can be read. {ocr.REMEDY}"
_PICTURED = f"partly a picture that seems to hold text. {ocr.REMEDY}"
_PLAIN = "read as plain lines, since finding tables and columns there would lose or double text."
_HIDDEN = "read without some text that a person cannot see: it is covered, clipped, unpainted, tiny or off the page."
_UNNAMED = "set in a font that does not say what some of its letters are. Those are read as \ufffd."


@dataclass
class _Leaf:
    page: Page
    lack: str = ""
    """What is wrong with it, as the end of a sentence."""
    by_ocr: bool = False
    remarks: list[str] = field(default_factory=list)
    """What is worth reporting and is no failure, each as the end of a sentence."""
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
        _report(draft, leaves)
        for member in _attachments(pdf, reading):
            formats.attach(draft, f"Attachment {member.name}", member)
    return draft


def _report(draft: Draft, leaves: Sequence[_Leaf]) -> None:
    lacks, remarks = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for number, leaf in enumerate(leaves, 1):
        if leaf.lack:
            lacks[leaf.lack].append(number)
        for remark in [*leaf.remarks, _PLAIN] if leaf.page.is_plain else leaf.remarks:
            remarks[remark].append(number)
    for report, found in ((draft.gaps, lacks), (draft.notices, remarks)):
        report += (f"{pages_are(numbers, len(leaves))} {end}" for end, numbers in found.items())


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
    items, turn = inspection.items.pop(number, []), inspection.turns.get(number, 0)
    pdf_vertical.reveal(marks)
    with closing(page.get_textpage()) as textpage:
        letters = Letters(textpage)
        suspects = list(marks.objects.on_layers(marks.texts)) if inspection.may_have_layers else []
        # pdf-inspector leaves out what is clipped away, and PDFium does not.
        if len("".join("".join([item.text for item in items]).split())) < letters.count:
            suspects += filter(marks.objects.is_clipped, marks.texts)
        if hidden := hidden_letters(page, textpage, marks, box, suspects):
            letters = Letters(textpage, hidden)
        text, remarks = letters.text, [_HIDDEN] if hidden else []
        if is_garbled := len(_UNMAPPED.findall(text)) * 2 > len(text):
            typed = Page([], box)
        elif len(text) > (most := limits.MAX_PAGE_CHARACTERS):
            typed = _as_lines(text.splitlines(), box)
            remarks.append(
                f"over the limit of {most:,} characters a page, so tables and columns there are read as plain lines."
            )
        elif pdf_vertical.may_be_vertical(text) and (lines := pdf_vertical.vertical_lines(letters.in_turn())):
            typed = _as_lines(lines, box)
        else:
            typed = laid_out(letters, items, turn, box, marks) or _as_lines(
                text.splitlines(), box, failed=True
            )
    if "\ufffd" in text and not is_garbled:
        remarks.append(_UNNAMED)
    if not any("☒" in cell.text for row in (typed.rows if marks.ticks else ()) for cell in row):
        marks.notes += (tick.note for tick in marks.ticks if tick.note)
    leaf = _with_pictures(page, typed, marks, reading, is_garbled=is_garbled)
    leaf.remarks = remarks
    return leaf


def _with_pictures(page: Any, typed: Page, marks: Marks, reading: Reading, *, is_garbled: bool) -> _Leaf:
    box = Box(*page.get_bbox())
    is_scan = is_garbled or pdf_pictures.is_scan(marks, typed, box)
    typed.notes += marks.notes
    if not is_scan and not pdf_pictures.has_pictured_text(marks, box):
        return _Leaf(typed)
    if not reading.ocr:
        return _Leaf(Page([], box, notes=marks.notes), _SCANNED) if is_scan else _Leaf(typed, _PICTURED)
    image, dpi = pdf_pictures.drawn(
        page, without=[] if is_garbled else [*map(marks.objects.thing, marks.texts)]
    )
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


def _as_lines(lines: Sequence[str], box: Box, *, failed: bool = False) -> Page:
    """A page that our layout would read wrongly, or too slowly. Its rows stay clear of the margins."""
    texts = [text for line in lines if (text := one_line(line))]
    middle = (box.top + box.bottom) / 2
    rows = [[Run(text, 0, 1, middle - at / len(texts), 1)] for at, text in enumerate(texts)]
    return Page(rows, box, is_plain=failed)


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
