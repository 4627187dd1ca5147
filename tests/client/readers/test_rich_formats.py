import datetime
import io
import random
import zipfile
from email.message import EmailMessage

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from reportlab.pdfgen.canvas import Canvas

from leafscar.readers import Unreadable, limits
from tests.client.readers.files import pdf, read, read_noted, read_one, saved, sections

W = nsdecls("w")


def test_pdf_pages_and_bookmarks(tmp_path):
    content = pdf(
        ["Café terms", "", "We indem-\nnify you.", "More"], title="Lease", bookmarks={3: "Indemnity"}
    )
    document = read_one(tmp_path, "LEASE.PDF", content)
    assert document.title == "Lease"
    assert sections(document) == [
        (1, "", "Café terms"),
        (3, "Indemnity", "We indemnify you."),
        (4, "Indemnity", "More"),
    ]


def test_scanned_pages_are_named_and_the_rest_goes_in(tmp_path):
    document, gap = read(tmp_path, "a.pdf", pdf(["Typed", None, None]))
    assert (document.title, document.text) == ("a", "Typed")
    assert gap.partial
    assert "Pages 2, 3 are scanned" in gap.cause


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", pdf([None]), "It is scanned"),
        ("a.pdf", pdf(["Secret"], password="open"), "encrypted"),
        ("a.pdf", pdf(["Cut"])[:300], "corrupt"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        ("a.docx", saved(openpyxl.Workbook()), "not really DOCX"),
        ("a.xlsx", b"a,b\n1,2\n", "not really XLSX"),
        ("a.eml", b"just words", "no mail headers"),
        ("a.eml", b"From: a@example.com\nContent-Type: application/pkcs7-mime\n\nAAAA", "encrypted"),
        ("a.html", b"<script>let only = 'code'</script>", "no text"),
        ("a.html", b"<div>" * 5000 + b"deep", "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_its_cause(tmp_path, name, content, cause):
    [refusal] = read(tmp_path, name, content)
    assert (refusal.document_id, refusal.partial) == (name, False)
    assert cause in refusal.cause


def test_a_package_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", limits.MB)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("word/document.xml", bytes(2 * limits.MB))
    [refusal] = read(tmp_path, "a.docx", buffer.getvalue())
    assert "Unpacked, it is over the limit" in refusal.cause


def contract():
    file = docx.Document()
    file.add_heading("Supply agreement", 0)
    file.add_heading("Price", 1)
    paragraph = file.add_paragraph("Pay in ")._p
    paragraph.append(parse_xml(f"<w:del {W}><w:r><w:delText>60</w:delText></w:r></w:del>"))
    paragraph.append(parse_xml(f"<w:ins {W}><w:r><w:t>30</w:t></w:r></w:ins>"))
    paragraph.append(
        parse_xml(f"<w:sdt {W}><w:sdtContent><w:r><w:t> days</w:t></w:r></w:sdtContent></w:sdt>")
    )
    table = file.add_table(3, 2)
    for cell, text in zip(table._cells, ["Desk", "Fee", "FX", "3", "", "4"], strict=True):
        cell.text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    file.sections[0].footer.paragraphs[0].text = "Confidential"
    return file


def test_docx_with_tracked_changes_a_table_and_a_footer(tmp_path):
    document = read_one(tmp_path, "a.docx", saved(contract()))
    assert document.title == "Supply agreement"
    assert sections(document) == [
        (0, "Price", "Supply agreement\n\nPrice\n\nPay in 30 days\n\nDesk: FX | Fee: 3\nDesk: FX | Fee: 4"),
        (0, "Page footer", "Confidential"),
    ]


def test_docx_clauses_get_the_numbers_that_word_shows(tmp_path):
    file = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for n, (style, label) in enumerate([("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")])
    )
    numbering = file.part.numbering_part.element
    numbering.append(parse_xml(f'<w:abstractNum {W} w:abstractNumId="90">{levels}</w:abstractNum>'))
    numbering.append(parse_xml(f'<w:num {W} w:numId="90"><w:abstractNumId w:val="90"/></w:num>'))
    for depth in (0, 1, 2, 2, 1, 0, 1):
        file.add_paragraph("x")._p.get_or_add_pPr().append(
            parse_xml(f'<w:numPr {W}><w:ilvl w:val="{depth}"/><w:numId w:val="90"/></w:numPr>')
        )
    labels = read_one(tmp_path, "a.docx", saved(file)).text.split()[::2]
    assert labels == ["1.", "1.1", "(i)", "(ii)", "1.2", "2.", "2.1"]


def workbook():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Fees"
    for row in (
        ["Fee schedule"],
        [],
        ["Code", "Rate", "From", "Cap"],
        [7, 0.07, datetime.date(2025, 3, 1), 1.5],
    ):
        sheet.append(row)
    for cell, style in (("A4", "000"), ("B4", "0.0%"), ("D4", "[$€-407]#,##0.00")):
        sheet[cell].number_format = style
    book.create_sheet("Empty")
    book.create_sheet("Notes").append(["Reviewed", True])
    return book


def test_xlsx_cells_read_as_excel_shows_them(tmp_path):
    assert sections(read_one(tmp_path, "a.xlsx", saved(workbook()))) == [
        (0, "Fees", "Fee schedule\nCode: 007 | Rate: 7% | From: 2025-03-01 | Cap: €1.5"),
        (0, "Notes", "Reviewed | TRUE"),
    ]


def test_formulas_with_no_stored_value_are_reported(tmp_path):
    book = workbook()
    book["Fees"]["D5"] = "=SUM(D4:D4)"
    _, gap = read(tmp_path, "a.xlsx", saved(book))
    assert "formulas have no stored values" in gap.cause


PAGE = """<meta charset="iso-8859-2"><title>Opłaty</title><style>p {}</style>
<h1>Fees</h1><p>One <b>bo</b>ld
 word<br>next&nbsp;line<!-- note --> ends.</p>
<table><tr><td><h2>Desks</h2><ul><li>A<li>B</ul>
<table><tr><th>Desk<th>Fee<tr><td rowspan=2>FX<td>3<tr><td>4</table></table></body></html>After"""


def test_html_reads_as_it_is_laid_out(tmp_path):
    document = read_one(tmp_path, "a.htm", PAGE.encode("iso-8859-2"))
    assert document.title == "Opłaty"
    assert sections(document) == [
        (0, "Fees", "Fees\n\nOne bold word\nnext line ends."),
        (0, "Desks", "Desks\n\nA\nB\n\nDesk: FX | Fee: 3\nDesk: FX | Fee: 4\n\nAfter"),
    ]


TERMS = [("Borrower", "Acme Ltd"), ("Lender", "Big Bank"), ("Amount", "5,000")]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("$120<sup><a>1</a></sup> on the 1<sup>st</sup>", "$120^1 on the 1st"),
        ("<del>$5</del><ins>$7</ins>", "[struck out: $5]$7"),
        (
            "<ol start=3><li>Pay<ol type=a><li>Now<li>Later</ol><li>Go</ol>",
            "3. Pay\n\na. Now\nb. Later\n\n4. Go",
        ),
        ("<table>" + "".join(f"<tr><th>{a}<td>{b}" for a, b in TERMS), "\n".join(map(" | ".join, TERMS))),
    ],
)
def test_html_keeps_what_only_layout_shows(tmp_path, html, text):
    assert read_one(tmp_path, "a.html", html).text == text


def test_docx_term_sheet_footnote_mark_and_hidden_text(tmp_path):
    file = docx.Document()
    paragraph = file.add_paragraph("$500")
    paragraph.add_run("1").font.superscript = True
    paragraph.add_run(" if they push").font.hidden = True
    for cell, text in zip(file.add_table(3, 2)._cells, sum(TERMS, ()), strict=True):
        cell.text = text
    text, notices = read_noted(tmp_path, "a.docx", saved(file))
    assert text == "$500^1\n\n" + "\n".join(map(" | ".join, TERMS))
    assert notices == ["Its hidden text is left out."]


@pytest.mark.parametrize(("style", "text"), [("#,##0.00\\ _€", "1200"), ('#,##0 "CHF"', "1200 CHF")])
def test_xlsx_tells_a_currency_from_padding(tmp_path, style, text):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, 1200).number_format = style
    assert read_one(tmp_path, "a.xlsx", saved(book)).text == text


def test_a_filled_in_pdf_form(tmp_path):
    canvas = Canvas(io.BytesIO())
    canvas.drawString(50, 800, "Application")
    canvas.acroForm.textfield(name="f1", tooltip="Applicant", value="Café Ltd", y=700)
    canvas.acroForm.checkbox(name="insolvent", checked=False, y=600)
    canvas.showPage()
    assert read_one(tmp_path, "a.pdf", canvas.getpdfdata()).text == "Application\nApplicant: Café Ltd"


def test_mail_whose_html_is_only_a_picture(tmp_path):
    message = EmailMessage()
    message.set_content("The lease ends.")
    message.add_alternative("<head><title>Mail</title></head><img src='cid:a'>", subtype="html")
    assert read_one(tmp_path, "a.eml", message.as_bytes()).text == "The lease ends."


def letter():
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <zoe@example.com>", "Révision"
    message["Date"] = "Mon, 03 Mar 2025 23:30:00 -0500"
    message.set_content("See the café lease.", charset="iso-8859-1")
    message.add_alternative("<p>See the <b>café</b> lease.</p>", subtype="html")
    message.add_attachment(pdf(["First", "Second"]), "application", "pdf", filename="lease.pdf")
    forwarded = EmailMessage()
    forwarded["Subject"] = "Earlier"
    forwarded.set_content("Old terms")
    message.add_attachment(forwarded)
    return message


def test_mail_with_its_attachments(tmp_path):
    message = letter()
    message.add_attachment(b"7z", "application", "x-7z-compressed", filename="more.7z")
    document, gap = read(tmp_path, "a.eml", message.as_bytes())
    assert document.title == "Révision"
    assert dict(document.metadata) == {
        "format": "eml",
        "from": "Zoë <zoe@example.com>",
        "date": "2025-03-03T23:30:00-05:00",
    }
    assert document.text.count("See the café lease.") == 1
    assert (2, "Attachment lease.pdf", "Second") in sections(document)
    assert "Subject: Earlier\n\nOld terms" in document.text
    assert "Attachment more.7z: The format .7z is not supported" in gap.cause


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.pdf", pdf(["One", "Two"])),
        ("a.docx", saved(contract())),
        ("a.xlsx", saved(workbook())),
        ("a.eml", letter().as_bytes()),
        ("a.html", PAGE.encode()),
        ("a.jsonl", b'{"id": "a", "text": "b", "metadata": {"c": [1]}}\n' * 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_gives_text_or_a_cause(tmp_path, name, content):
    rng = random.Random(0)
    for _ in range(30):
        at = rng.randrange(len(content))
        items = read(tmp_path, name, content[:at] + rng.randbytes(8) + content[at + rng.choice([8, 200]) :])
        assert items
        assert all(item.cause if isinstance(item, Unreadable) else item.text for item in items)
