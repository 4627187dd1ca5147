"""Writes sample files and reads them back."""

import io

from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from leafscar.readers import Unreadable, read_paths


def read(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_paths([folder / name]))


def read_one(folder, name, content):
    [document] = read(folder, name, content)
    assert not isinstance(document, Unreadable), document
    return document


def read_noted(folder, name, content):
    """The text, and what is reported as left out by design."""
    document, *notices = read(folder, name, content)
    assert all(each.notice and each.partial for each in notices), notices
    return document.text, [each.cause for each in notices]


def sections(document):
    """The page, heading and text of each section."""
    ends = [section.start for section in document.sections[1:]] + [len(document.text)]
    return [
        (section.page, section.heading, document.text[section.start : end].strip())
        for section, end in zip(document.sections, ends, strict=True)
    ]


def saved(file):
    """The bytes of a python-docx document or an openpyxl workbook."""
    buffer = io.BytesIO()
    file.save(buffer)
    return buffer.getvalue()


def pdf(pages, *, title=None, bookmarks=None, password=None):
    """A PDF with these pages' text. A page that is None is a scan, with only a stamp as text."""
    canvas = Canvas(io.BytesIO(), encrypt=password, invariant=True)
    if title:
        canvas.setTitle(title)
    for number, text in enumerate(pages, 1):
        if text is None:
            canvas.drawImage(ImageReader(Image.new("L", (8, 8), 200)), 0, 0, 595, 842)
        for line, words in enumerate((f"STAMP-{number}" if text is None else text).splitlines()):
            canvas.drawString(50, 800 - 14 * line, words)
        if heading := (bookmarks or {}).get(number):
            canvas.bookmarkPage(heading)
            canvas.addOutlineEntry(heading, heading)
        canvas.showPage()
    return canvas.getpdfdata()
