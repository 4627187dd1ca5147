"""Whatever a document's structure, each word is in its text once, or is hidden and reported."""

import email.message
import io
import itertools
import json
import random
import re
from collections import Counter
from typing import NamedTuple

import docx
import pptx
import pytest
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import PageBreak, Paragraph, Table

from leafscar.readers import formats, pdf_runs
from leafscar.readers.layout import tables
from tests.client.readers.files import read_noted, saved
from tests.client.readers.office import compound_file, epub, msg_storage, opendocument
from tests.client.readers.pdfs import PROSE, drawn, flowed, lines, together

KINDS = ("plain", "plain", "plain", "heading", "bold", "item", "quote", "break", "row", "hidden")
FORMS = ("w{}", "w{}", "Word{}", "{}", "${}.50", "({})", "{}%", "co-op{}", "café{}", "INV-{},")
NUMBER = re.compile(r"\d{5}")


class Block(NamedTuple):
    kind: str
    text: str


def document(rng):
    """Each word has a number of its own."""
    numbers = itertools.count(10_000)

    def words():
        return " ".join(rng.choice(FORMS).format(next(numbers)) for _ in range(rng.choice([1, 1, 3, 8, 40])))

    kinds = ["plain", *rng.choices(KINDS, k=rng.randint(1, 25))]
    return [Block(kind, words() + rng.choice(["", ".", ":"])) for kind in kinds]


def halves(text):
    words = text.split()
    return " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])


def marked_up(blocks, forms, row):
    return "".join(
        row.format(*halves(text)) if kind == "row" else forms.get(kind, forms["plain"]).format(text)
        for kind, text in blocks
    )


def html(blocks):
    forms = {
        "plain": "<p>{}</p>",
        "heading": "<h2>{}</h2>",
        "bold": "<div><b>{}</b></div>",
        "item": "<ol><li>{}</ol>",
        "quote": "<blockquote>{}</blockquote>",
        "break": '<p style="page-break-after: always">{}</p>',
        "hidden": "<p hidden>{}</p>",
    }
    return marked_up(blocks, forms, "<table><tr><td>{}</td><td>{}</td></tr></table>")


def as_eml(blocks):
    message = email.message.EmailMessage()
    message["Subject"] = "Terms"
    message.set_content(html(blocks), "html")
    return bytes(message)


def open_text(blocks):
    forms = {
        "plain": "<text:p>{}</text:p>",
        "heading": "<text:h>{}</text:h>",
        "item": "<text:list><text:list-item><text:p>{}</text:p></text:list-item></text:list>",
        "quote": "<draw:frame><draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>",
        "hidden": '<text:section text:display="none"><text:p>{}</text:p></text:section>',
    }
    cell = "<table:table-cell><text:p>{}</text:p></table:table-cell>"
    return marked_up(
        blocks, forms, f"<table:table><table:table-row>{cell * 2}</table:table-row></table:table>"
    )


def as_rtf(blocks):
    forms = {
        "plain": r"\pard {}\par ",
        "heading": r"\pard\outlinelevel0 {}\par ",
        "bold": r"\pard{{\b {}}}\par ",
        "break": r"\pard {}\par\page ",
        "hidden": r"\pard{{\v {}}}\par ",
    }
    body = marked_up(blocks, forms, r"\trowd\cellx900\cellx1800\intbl {}\cell {}\cell\row ")
    return (r"{\rtf1\ansi " + body.replace("é", r"\'e9") + "}").encode()


def as_docx(blocks):
    file, styles = docx.Document(), {"heading": "Heading 1", "item": "List Number", "quote": "Quote"}
    for kind, text in blocks:
        if kind == "row":
            left, right = file.add_table(1, 2).rows[0].cells
            left.text, right.text = halves(text)
        else:
            font = file.add_paragraph(style=styles.get(kind)).add_run(text).font
            font.bold, font.hidden = kind == "bold", kind == "hidden"
    return saved(file)


def as_pptx(blocks):
    file = pptx.Presentation()
    for kind, text in blocks:
        slide = file.slides.add_slide(file.slide_layouts[1])
        holder = {"heading": slide.shapes.title}.get(kind, slide.placeholders[1])
        (slide.notes_slide.notes_text_frame if kind == "quote" else holder).text = text
        slide.element.set("show", str(int(kind != "hidden")))
    return saved(file)


def as_pdf(blocks):
    looks = {
        "heading": ParagraphStyle("heading", PROSE, fontSize=14, leading=18),
        "bold": ParagraphStyle("bold", PROSE, fontName="Times-Bold"),
        "quote": ParagraphStyle("quote", PROSE, leftIndent=150),
        "hidden": ParagraphStyle("hidden", PROSE, textColor="white"),
    }
    story = []
    for kind, text in blocks:
        if kind == "row":
            story.append(Table([[Paragraph(half, PROSE) for half in halves(text)]]))
        else:
            story.append(Paragraph(text, looks.get(kind, PROSE), bulletText="a." if kind == "item" else None))
        story += [PageBreak()] if kind == "break" else []
    return flowed(*story)


def as_json(blocks):
    forms = {"item": lambda text: text.split(), "row": lambda text: [{"cells": halves(text)}, None]}
    return json.dumps([{kind: forms.get(kind, str)(text)} for kind, text in blocks]).encode()


def as_xml(blocks):
    forms = {"plain": "<p>{}</p>", "bold": '<p note="{}"/>', "quote": '<p>See <q of="{}">this</q></p>'}
    return f"<all>{marked_up(blocks, forms, '<p>{}<b>{}</b></p>')}</all>".encode()


HIDING = {
    "html": lambda blocks: html(blocks).encode(),
    "epub": lambda blocks: epub([html(blocks)]),
    "eml": as_eml,
    "msg": lambda blocks: compound_file(msg_storage({0x37: "Terms", 0x1013: html(blocks).encode()}, 32)),
    "odt": lambda blocks: opendocument("text", open_text(blocks)),
    "odp": lambda blocks: opendocument(
        "presentation", f"<draw:page><draw:g>{open_text(blocks)}</draw:g></draw:page>"
    ),
    "rtf": as_rtf,
    "docx": as_docx,
    "pptx": as_pptx,
    "pdf": as_pdf,
}
WRITERS = HIDING | {
    "md": lambda blocks: marked_up(blocks, {"plain": "{}\n\n", "heading": "# {}\n"}, "{} | {}\n").encode(),
    "json": as_json,
    "xml": as_xml,
}


@pytest.mark.parametrize("extension", WRITERS)
def test_each_word_is_read_once_or_reported(extension):
    for seed in range(15 if extension in ("docx", "pptx") else 60):
        blocks = document(random.Random(f"{extension}{seed}"))
        draft = formats.read(f"a.{extension}", io.BytesIO(WRITERS[extension](blocks)))
        shown = [block for block in blocks if block.kind != "hidden" or extension not in HIDING]
        wanted = Counter(NUMBER.findall(" ".join(block.text for block in shown)))
        assert Counter(NUMBER.findall(draft.text())) == wanted, f"seed {seed}"
        assert (bool(draft.notices), draft.gaps) == (shown != blocks, []), f"seed {seed}"


SHEET = [("Payables", "16,853"), ("Accrued bene~ts", "4,117"), ("Rewards", "2,076"), ("Fees", "2,436")]
ROWS = together(
    *(lines("\n".join(column), x) for column, x in zip(zip(*SHEET, strict=True), (60, 300), strict=True))
)


def test_a_statement_names_its_columns_once_and_a_blank_cell_keeps_its_place(tmp_path):
    rows = [
        ["", "2024", "2023"],
        *([f"Item {n}", f"{n * 1013:,}", f"{n * 77}"] for n in range(1, 9)),
        ["New", "", "12"],
    ]
    table = Table(rows, (200, 80, 80), style=[("ALIGN", (1, 0), (-1, -1), "RIGHT")])
    text, notes = read_noted(tmp_path, "a.pdf", flowed(table))
    assert (text.splitlines(), notes) == (["| 2024 | 2023", "---|---|---", *map(" | ".join, rows[1:])], [])


@pytest.mark.parametrize(
    "fault", [lambda grid: grid[1:], lambda grid: grid + grid[:1]], ids=["loses", "doubles"]
)
def test_a_page_whose_layout_goes_wrong_is_read_as_plain_lines(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(tables, "grid_of", lambda *given, right=tables.grid_of: fault(right(*given)))
    text, [notice] = read_noted(tmp_path, "a.pdf", drawn(lines("Accounts."), ROWS))
    assert text == "Accounts.\n\n" + "\n".join(map(" ".join, SHEET))
    assert notice.startswith("Page 2 is read as plain lines")


def test_a_page_whose_letters_go_astray_is_read_as_pdfium_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pdf_runs, "rows_of", lambda *given, right=pdf_runs.rows_of: right(*given)[1:])
    text, [notice] = read_noted(tmp_path, "a.pdf", drawn(ROWS))
    assert sorted(text.split()) == sorted(" ".join(itertools.chain(*SHEET)).split())
    assert notice.startswith("It is read as plain lines")


def test_the_years_over_a_table_are_no_page_numbers(tmp_path):
    years = together(lines("2024", x=300, y=810), lines("2023", x=400, y=810))
    text, _ = read_noted(
        tmp_path, "a.pdf", drawn(*(together(years, lines(f"Note {n} is short.", y=600)) for n in "AB"))
    )
    assert "2024 2023" in text


@pytest.mark.parametrize("numbers", [["730", "730", "730"], ["4101", "4102", "4103"]])
def test_a_number_in_the_margin_that_is_not_the_pages_is_kept(tmp_path, numbers):
    pages = (
        together(lines("Account", y=810), lines(number, x=400, y=810), lines(f"Note {note} is short.", y=600))
        for number, note in zip(numbers, "ABC", strict=True)
    )
    assert re.findall(r"\d+", read_noted(tmp_path, "a.pdf", drawn(*pages))[0]) == sorted(set(numbers))
