"""Each section knows the headings that it stands under."""

import io
from email.message import EmailMessage

import docx
import pytest
from reportlab.pdfgen.canvas import Canvas

from tests.client.readers.files import read_one, saved

HEADINGS = [(1, "Handbook"), (2, "Engineers"), (4, "Notice"), (3, "Leave"), (2, "Sales"), (1, "Annex")]
PATHS = [
    ["Handbook"],
    ["Handbook", "Engineers"],
    ["Handbook", "Engineers", "Notice"],
    ["Handbook", "Engineers", "Leave"],
    ["Handbook", "Sales"],
    ["Annex"],
]


def paths(document):
    return [[*section.parents, section.heading] for section in document.sections]


def markdown(headings):
    return "".join(f"{'#' * level} {heading}\n\nText.\n\n" for level, heading in headings)


def html(headings):
    return "".join(f"<h{level}>{heading}</h{level}><p>Text.</p>" for level, heading in headings)


def word(headings):
    file = docx.Document()
    for level, heading in headings:
        file.add_heading(heading, level)
        file.add_paragraph("Text.")
    return saved(file)


def bookmarked(headings):
    canvas, depth = Canvas(io.BytesIO()), -1
    for level, heading in headings:
        canvas.drawString(50, 800, "1.1 Term. A clause is no section where there are bookmarks.")
        canvas.bookmarkPage(heading)
        canvas.addOutlineEntry(heading, heading, depth := min(level - 1, depth + 1))
        canvas.showPage()
    return canvas.getpdfdata()


@pytest.mark.parametrize(
    ("name", "write"), [("a.md", markdown), ("a.html", html), ("a.docx", word), ("a.pdf", bookmarked)]
)
def test_a_heading_stands_under_those_of_a_higher_level(tmp_path, name, write):
    assert paths(read_one(tmp_path, name, write(HEADINGS))) == PATHS


def test_of_headings_that_share_a_section_the_outer_are_its_parents(tmp_path):
    document = read_one(
        tmp_path, "a.md", "Handbook\n===\n\nEmpty\n---\n\n## Engineers\n### Notice\nFour weeks."
    )
    assert (paths(document), document.sections[0].start) == ([["Handbook", "Engineers", "Notice"]], 0)


def test_a_path_is_cut_to_what_the_service_takes(tmp_path):
    deep = bookmarked([(level, f"{level} {'long ' * 100}") for level in range(1, 14)])
    parents = read_one(tmp_path, "a.pdf", deep).sections[-1].parents
    assert [len(parent) for parent in parents] == [300] * 10


def test_an_attachment_stands_above_its_headings(tmp_path):
    message = EmailMessage()
    message["Subject"] = "Rules"
    message.set_content(html([(1, "Dear all")]), subtype="html")
    message.add_attachment(markdown(HEADINGS[:2]), filename="a.md")
    assert paths(read_one(tmp_path, "a.eml", bytes(message))) == [
        ["Dear all"],
        ["Attachment a.md", "Attachment a.md: Handbook"],
        ["Attachment a.md", "Handbook", "Attachment a.md: Engineers"],
    ]
