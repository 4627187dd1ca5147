"""A PDF says where each word stands, and not how it is read."""

import io
import textwrap

import pypdfium2
import pytest
from reportlab.lib.enums import TA_JUSTIFY, TA_LEFT
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import BaseDocTemplate, Frame, PageTemplate, Paragraph

from leafscar.readers import limits
from tests.client.readers.files import read, read_one, sections
from tests.client.readers.pdfs import A4, PROSE, drawn, flowed, lines, text_of, together, words_of

STORIES = [
    "The ferry to the island will run twice a day until the new pier opens, and after that on each hour.",
    "Members who wish to keep a locker over the winter must tell the office before the clocks go back.",
    "A dinner for the crews of both boats will be held in the long room, where the cup will be on show.",
]


@pytest.mark.parametrize("count", [2, 3])
def test_columns_that_are_drawn_row_by_row(tmp_path, count):
    def page(canvas):
        canvas.drawString(50, 790, "News from the club for all of its members, and for their guests as well")
        for row in range(5):
            for column, story in enumerate(STORIES[:count]):
                for line in textwrap.wrap(story, 28)[row : row + 1]:
                    canvas.drawString(50 + 175 * column, 760 - 14 * row, line)

    assert words_of(tmp_path, drawn(page)).endswith("as well " + " ".join(STORIES[:count]))


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("alignment", [TA_LEFT, TA_JUSTIFY])
def test_columns_that_are_drawn_in_turn_with_hardly_a_gutter(tmp_path, count, alignment):
    width, style = 500 / count, ParagraphStyle("column", PROSE, alignment=alignment)
    frames = [Frame(50 + width * n, 500, width, 250, 3, 0, 3, 0) for n in range(count)]
    paragraphs = [f"{STORIES[n % 3]} That was item {n}. {STORIES[n % 2]}" for n in range(25)]
    template = BaseDocTemplate(file := io.BytesIO(), pageTemplates=[PageTemplate(frames=frames)])
    template.build([Paragraph(each, style) for each in paragraphs])
    assert words_of(tmp_path, file.getvalue()) == " ".join(paragraphs)


@pytest.mark.parametrize("foot", ["Page {} of 3", "- {} -", "{}", "Draft of 4 May | Page {}"])
def test_running_heads_stay_out_of_sentences(tmp_path, foot):
    bodies = [
        "It is agreed.\nThe buyer must pay the",
        "price on the day.\nThe seller keeps",
        "the risk until then.",
    ]
    pages = [
        together(lines("Sale of 4 Quay Street", y=810), lines(body), lines(foot.format(n), x=280, y=30))
        for n, body in enumerate(bodies, 1)
    ]
    words = words_of(tmp_path, drawn(*pages))
    assert "The buyer must pay the price on the day. The seller keeps the risk until then." in words
    assert (words.count("Sale of 4 Quay Street"), words.count("Draft of 4 May")) == (1, "Draft" in foot)


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("by", ["its text", "the viewer", "both"])
def test_a_turned_page_is_read_from_its_first_line(tmp_path, degrees, by):
    def page(canvas):
        canvas.translate(A4[0] / 2, A4[1] / 2)
        canvas.rotate(0 if by == "the viewer" else degrees)
        lines(textwrap.fill(STORIES[0], 30), x=-100, y=50)(canvas)

    document = pypdfium2.PdfDocument(drawn(page))
    document[0].set_rotation(0 if by == "its text" else degrees)
    document.save(file := io.BytesIO())
    assert words_of(tmp_path, file.getvalue()) == STORIES[0]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("The fee is $450<super>1</super> a day.", "The fee is $450^1 a day."),
        ("It rose by 12<super>14</super>, to 30 m<super>2</super>.", "It rose by 12^14, to 30 m^2."),
        ("Due on the 21<super>st</super>, in CO<sub>2</sub> credits.", "Due on the 21st, in CO2 credits."),
        ("Pay within <strike>sixty</strike> ten days.", "Pay within [struck out: sixty] ten days."),
        ("Pay <strike>£900 or more</strike> <u>£700</u> now.", "Pay [struck out: £900 or more] £700 now."),
        ("<strike>No pets.</strike>", "[struck out: No pets.]"),
    ],
)
def test_raised_and_struck_text(tmp_path, markup, text):
    assert text_of(tmp_path, flowed(Paragraph(markup, PROSE))) == text


@pytest.mark.parametrize("size", [6, 9, 11])
@pytest.mark.parametrize("rise", [2.5, 4, 6])
def test_a_raised_digit_of_any_size(tmp_path, size, rise):
    def page(canvas):
        text = canvas.beginText(60, 700)
        for part, *style in (("The fee is $450", 11, 0), ("1", size, rise), (" a day.", 11, 0)):
            text.setFont("Helvetica", style[0])
            text.setRise(style[1])
            text.textOut(part)
        canvas.drawText(text)

    assert text_of(tmp_path, drawn(page)) == "The fee is $450^1 a day."


def test_text_that_a_reviewer_struck_out(tmp_path):
    def page(canvas):
        canvas.drawString(60, 700, "Pay within sixty ten days.")
        left = 60 + canvas.stringWidth("Pay within ")
        canvas.highlightAnnotation("", (left, 697, left + canvas.stringWidth("sixty"), 710))

    content = drawn(page).replace(b"/Highlight", b"/StrikeOut")
    assert text_of(tmp_path, content) == "Pay within [struck out: sixty] ten days."


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("a separate agree-\nment", "a separate agreement"),
        ("any third-\nparty claim", "any third-party claim"),
        ("a non-\nexclusive licence", "a non-exclusive licence"),
        ("order PMP-\nSTEEL today", "order PMP-STEEL today"),
        ("form 10-\nK", "form 10-K"),
        ("Ms Lloyd-\nJones", "Ms Lloyd-Jones"),
        ("the pre-\nand post-tax sums", "the pre- and post-tax sums"),
        ("a co-tenant or a co-\ntenant", "a co-tenant or a co-tenant"),
        ("a cotenant or a co-\ntenant", "a cotenant or a cotenant"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line(tmp_path, broken, whole):
    assert words_of(tmp_path, drawn(lines(broken))) == whole


@pytest.mark.parametrize("accent_first", [True, False])
def test_accents_that_are_drawn_over_their_letters(tmp_path, accent_first):
    def page(canvas):
        x = 60
        for letter, *accent in ["Z", "u¨", *"rich caf", "e´", " ", "a`", " ", "c", "oˆ", "t", "e´"]:
            width = canvas.stringWidth(letter)
            for each in [*accent, letter][:: 1 if accent_first else -1]:
                canvas.drawCentredString(x + width / 2, 700, each)
            x += width

    assert text_of(tmp_path, drawn(page)) == "Zürich café à côté"


def test_notes_typed_on_text_and_the_answers_in_a_form(tmp_path):
    def page(canvas):
        canvas.drawString(60, 700, "The budget is agreed.")
        canvas.textAnnotation("Ask about the roof", (300, 700, 320, 720))
        canvas.freeTextAnnotation("Up to 9,000 only", "/Helv 10 Tf", (60, 600, 260, 620))
        canvas.linkURL("https://example.com", (60, 690, 160, 710))
        canvas.acroForm.textfield(name="f1", tooltip="Tenant", value="Ada Byron", x=60, y=500)
        canvas.acroForm.checkbox(name="Pets", checked=False, x=60, y=450)

    assert text_of(tmp_path, drawn(page)).splitlines() == [
        "The budget is agreed.",
        "[Comment: Ask about the roof]",
        "[Comment: Up to 9,000 only]",
        "Tenant: Ada Byron",
    ]


@pytest.mark.parametrize(
    ("blank", "lift"), [("", 0), ("", 6), ("", -6), (" " + "_" * 30, 2), (" " + "." * 60, 1)]
)
def test_answers_that_are_printed_onto_a_form(tmp_path, blank, lift):
    form = lines(f"Claim number:{blank}\n\nDate of loss:{blank}\n\nAmount:{blank}")
    answers = lines("CL-2291\n\n4 May 2024\n\n1,250", x=170, y=760 + lift)
    text = text_of(tmp_path, drawn(together(form, answers)))
    assert text.splitlines() == ["Claim number: CL-2291", "Date of loss: 4 May 2024", "Amount: 1,250"]


def test_a_watermark_stays_out_of_the_sentences_under_it(tmp_path):
    def watermark(canvas):
        canvas.setFont("Helvetica", 60)
        canvas.translate(80, 680)
        canvas.rotate(40)
        canvas.drawString(0, 0, "DRAFT")

    content = drawn(together(lines(textwrap.fill(STORIES[0], 30)), watermark))
    assert words_of(tmp_path, content) == f"{STORIES[0]} DRAFT"


def test_clauses_are_found_within_a_frame_and_with_their_numbers_set_apart(tmp_path):
    def page(canvas):
        canvas.rect(30, 30, 535, 782)
        for at, story in enumerate(STORIES):
            lines(f"1.{at + 1}", y=760 - 50 * at)(canvas)
            lines(textwrap.fill(story, 70), x=110, y=760 - 50 * at)(canvas)

    found = sections(read_one(tmp_path, "a.pdf", drawn(page)))
    assert [(heading, " ".join(text.split())) for _, heading, text in found] == [
        (f"1.{n}", f"1.{n} {story}") for n, story in enumerate(STORIES, 1)
    ]


def test_the_files_that_a_pdf_carries_are_read_or_named(tmp_path):
    document = pypdfium2.PdfDocument(drawn(lines("See the annex.")))
    for name, content in (("annex.txt", b"The annex."), ("plan.dwg", b"AC10")):
        document.new_attachment(name).set_data(content)
    document.save(file := io.BytesIO())
    found, gap = read(tmp_path, "a.pdf", file.getvalue())
    assert "Attachment annex.txt\n\nThe annex." in found.text
    assert gap.cause.startswith("Attachment plan.dwg: The format .dwg is not supported.")


def test_the_limits_on_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGE_CHARACTERS", 50)
    document, notice = read(tmp_path, "a.pdf", content := drawn(lines("Short."), lines(STORIES[0])))
    assert (document.text, notice.notice) == (f"Short.\n\n{STORIES[0]}", True)
    assert notice.cause.startswith("Page 2 is over the limit of 50 characters a page")
    monkeypatch.setattr(limits, "MAX_PDF_PAGES", 1)
    [refusal] = read(tmp_path, "a.pdf", content)
    assert "over the limit of 1 pages" in refusal.cause


def test_a_forms_choices_read_as_they_show(tmp_path):
    def page(canvas):
        form, options = canvas.acroForm, [("Monthly", "m"), ("Every quarter", "q")]
        for x, words, value in ((60, "Owner", "Choice1"), (160, "Tenant", "Choice2")):
            form.radio(name="role", value=value, selected=words == "Tenant", x=x, y=698, size=10)
            canvas.drawString(x + 14, 700, words)
        form.choice(name="f2", tooltip="Rent is paid", value="q", options=options, x=60, y=600)

    assert text_of(tmp_path, drawn(page)).splitlines() == ["☐ Owner ☒ Tenant", "Rent is paid: Every quarter"]
