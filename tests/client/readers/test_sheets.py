import datetime
import struct

import openpyxl
import pytest
import xlwt
from openpyxl.cell.rich_text import CellRichText, InlineFont, TextBlock
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.worksheet.filters import AutoFilter
from openpyxl.worksheet.table import Table

from tests.client.readers.files import read, read_noted, read_one, saved
from tests.client.readers.office import edited, opendocument, unzipped, zipped


def book_of(*rows, merged=(), bold=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for cell in bold:
        book.active[cell].font = Font(bold=True)
    return book


LAYOUTS = {
    "merged down": (
        book_of(["Depot", "Van"], ["Leeds", 1], [None, 2], ["Hull", 3], merged=["A2:A3"]),
        "Depot: Leeds | Van: 1\nDepot: Leeds | Van: 2\nDepot: Hull | Van: 3",
    ),
    "a header of two rows": (
        book_of(
            ["Town", "Staff", None, "Total"], [None, "Pay", "Tax"], ["Derby", 31, 2, 33], ["Stoke", 28, 1, 29],
            merged=["A1:A2", "B1:C1", "D1:D2"],
        ),
        "Town: Derby | Staff Pay: 31 | Staff Tax: 2 | Total: 33\n"
        "Town: Stoke | Staff Pay: 28 | Staff Tax: 1 | Total: 29",
    ),
    "a second table, in bold": (
        book_of(["App", "Run by"], ["Pay", "HR"], ["Web", "IT"], [], ["Firm", "Land"], ["Nor", "Peru"],
                bold=["A1", "B1", "A5", "B5"]),
        "App: Pay | Run by: HR\nApp: Web | Run by: IT\n\nFirm: Nor | Land: Peru",
    ),
    "a second table, with usual names": (
        book_of(["App", "Owner"], ["Pay", "HR"], ["Web", "IT"], [], ["Supplier", "Country"], ["Nor", "Peru"]),
        "App: Pay | Owner: HR\nApp: Web | Owner: IT\n\nSupplier: Nor | Country: Peru",
    ),
    "a gap in one table": (
        book_of(["App", "Owner"], ["Pay", "HR"], ["Web", "IT"], [], ["Mail", "IT"], ["Tax", "Law"]),
        "App: Pay | Owner: HR\nApp: Web | Owner: IT\nApp: Mail | Owner: IT\nApp: Tax | Owner: Law",
    ),
    "a second table, of plain words": (
        book_of(["App", "Owner"], ["Pay", "HR"], ["Web", "IT"], [], ["Firm", "Land"], ["Nor", "Peru"]),
        "App: Pay | Owner: HR\nApp: Web | Owner: IT\n\nFirm | Land\nNor | Peru",
    ),
    "a gap after every row": (
        book_of(["Name", "City"], [], ["Ada", "Hull"], [], ["Bo", "Ely"], [], ["Cy", "Rye"], [], ["Di", "Ayr"]),
        "Name: Ada | City: Hull\nName: Bo | City: Ely\nName: Cy | City: Rye\nName: Di | City: Ayr",
    ),
    "words with no header": (
        book_of(["Ada", "Leeds", "Manager"], ["Bo", "Hull", "Clerk"], ["Cy", "Ely", "Porter"]),
        "Ada | Leeds | Manager\nBo | Hull | Clerk\nCy | Ely | Porter",
    ),
    "side by side": (
        book_of(["Van", "Miles", None, "Yard", "Bays"], ["Red", 5, None, "Ely", 2],
                ["Tan", 7, None, "Rye", 4], ["Sky", 9]),
        "Van: Red | Miles: 5\nVan: Tan | Miles: 7\nVan: Sky | Miles: 9\n\nYard: Ely | Bays: 2\nYard: Rye | Bays: 4",
    ),
    "a spacer among figures": (
        book_of(["Van", "Miles", None, "Fuel", "Tax"], ["Red", 5, None, 1, 2], ["Tan", 7, None, 3, 4], ["Sky", 9]),
        "Van: Red | Miles: 5 | Fuel: 1 | Tax: 2\nVan: Tan | Miles: 7 | Fuel: 3 | Tax: 4\nVan: Sky | Miles: 9",
    ),
    "labels and values": (
        book_of(["Borrower", "Quill"], ["Lender", "Moor"], ["Law", "Scots"]),
        "Borrower | Quill\nLender | Moor\nLaw | Scots",
    ),
    "a column with only its name": (
        book_of(["Desk", "Fee", "Signed"], ["FX", 3], ["FI", 4]),
        "Desk: FX | Fee: 3\nDesk: FI | Fee: 4\nEmpty columns: Signed",
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_cell_has_the_name_of_its_own_column(tmp_path, kind):
    book, text = LAYOUTS[kind]
    assert read_one(tmp_path, "a.xlsx", saved(book)).text == text


ROWS = [["Item", "Cost", "Price"], ["Sand", 1, 21], ["Gravel", 2, 38], ["Lime", 3, 40]]
SHOWN = "Item: Gravel | Price: 38\nItem: Lime | Price: [struck out: 40]"
HIDDEN = [
    "In the sheet Now, hidden cells are left out: row 2; column B.",
    "Its hidden sheets are left out: Old.",
]


def hiding_xlsx():
    book = book_of(*ROWS)
    now, old = book.active, book.create_sheet("Old")
    now.title, now["C4"].font, old["A1"], old.sheet_state = "Now", Font(strike=True), "Secret", "veryHidden"
    now.row_dimensions[2].hidden = now.column_dimensions["B"].hidden = True
    return saved(book)


def hiding_xls():
    book = xlwt.Workbook()
    now, old = book.add_sheet("Now"), book.add_sheet("Old")
    for number, row in enumerate(ROWS):
        for column, value in enumerate(row):
            now.write(number, column, value, xlwt.easyxf("font: struck_out on" if value == 40 else ""))
    old.write(0, 0, "Secret")
    now.row(1).hidden = now.col(1).hidden = old.visibility = 1
    return saved(book)


def hiding_ods():
    def row(values, more=""):
        cell = '<table:table-cell table:style-name="c{0}"><text:p>{0}</text:p></table:table-cell>'
        return f"<table:table-row {more}>{''.join(map(cell.format, values))}</table:table-row>"

    hide = 'table:visibility="collapse"'
    rows = "".join(row(values, hide if number == 1 else "") for number, values in enumerate(ROWS))
    return opendocument(
        "spreadsheet",
        f'<table:table table:name="Now"><table:table-column/><table:table-column {hide}/>{rows}'
        '<table:table-row table:number-rows-repeated="1048570"><table:table-cell table:number-columns-repeated="999"/>'
        f'</table:table-row></table:table><table:table table:name="Old" table:style-name="off">{row(["Secret"])}'
        "</table:table>",
        '<style:style style:name="off" style:family="table"><style:table-properties table:display="false"/>'
        '</style:style><style:style style:name="c40" style:family="table-cell">'
        '<style:text-properties style:text-line-through-style="solid"/></style:style>',
    )


@pytest.mark.parametrize(
    ("name", "make"), [("a.xlsx", hiding_xlsx), ("a.xls", hiding_xls), ("a.ods", hiding_ods)]
)
def test_what_is_hidden_is_left_out_and_named(tmp_path, name, make):
    assert read_noted(tmp_path, name, make()) == (SHOWN, HIDDEN)


def test_a_csv_of_words_with_no_header_has_no_names(tmp_path):
    assert read_one(tmp_path, "a.csv", "Ada,Law\nBo,Tax\nCy,Pay\n").text == "Ada | Law\nBo | Tax\nCy | Pay"


def test_cells_that_may_be_one_table_or_two_are_reported(tmp_path):
    text, [notice] = read_noted(tmp_path, "a.csv", "Van,Miles,,Yard,Bays\nRed,5,,Ely,2\nTan,7,,Rye,4\n")
    assert (text.splitlines()[0], "empty column" in notice) == (
        "Van: Red | Miles: 5 | Yard: Ely | Bays: 2",
        True,
    )


@pytest.mark.parametrize("filtered", ["sheet", "table", "nothing"])
def test_a_row_that_a_filter_hides_is_read_and_one_hidden_by_hand_is_not(tmp_path, filtered):
    sheet = (book := book_of(*ROWS)).active
    sheet.row_dimensions[2].hidden = sheet.row_dimensions[4].hidden = True
    arrows = AutoFilter(ref="A1:C3")
    if filtered != "nothing":
        arrows.add_filter_column(0, ["Gravel"])
    if filtered == "table":
        sheet.add_table(Table(displayName="Stock", ref="A1:C3", autoFilter=arrows))
    else:
        sheet.auto_filter = arrows
    text, [notice] = read_noted(tmp_path, "a.xlsx", saved(book))
    assert ("Item: Sand" in text, "Lime" in text) == (filtered != "nothing", False)
    assert notice.endswith("rows 2, 4." if filtered == "nothing" else "row 4.")


@pytest.mark.parametrize("in_use", [True, False])
def test_a_row_that_a_filter_hides_in_xls(tmp_path, in_use):
    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    sheet = (book := xlwt.Workbook()).add_sheet("Stock")
    for number, row in enumerate(ROWS):
        for column, value in enumerate(row):
            sheet.write(number, column, value)
    sheet.row(1).hidden = sheet.row(3).hidden = True
    # xlwt writes no filter, so its records are added: this book, its first sheet, and the name of A1:C3.
    area = struct.pack("<B5H", 0x3B, 0, 0, 2, 0, 2)
    name = struct.pack("<HBBHHH4x", 0x21, 0, 1, len(area), 0, 1) + b"\0\x0d" + area
    links = record(0x1AE, b"\1\0\1\4") + record(0x17, b"\1" + bytes(7)) + record(0x18, name)
    book._Workbook__all_links_rec = lambda: links
    sheet._Worksheet__wsbool_rec = lambda: record(0x9B) if in_use else b""
    text, notices = read_noted(tmp_path, "a.xls", saved(book))
    assert ("Item: Sand" in text, "Lime" in text) == (in_use, False)
    assert notices[-1].endswith("row 4." if in_use else "rows 2, 4.")


def test_a_row_that_a_filter_hides_in_ods(tmp_path):
    filtered = edited(
        hiding_ods(), "content.xml", b'-row table:visibility="collapse"', b'-row table:visibility="filter"'
    )
    assert read_noted(tmp_path, "a.ods", filtered)[0] == f"Item: Sand | Price: 21\n{SHOWN}"


def test_the_header_of_the_printed_page_is_read_or_named(tmp_path):
    book = book_of(["Rent"])
    book.active.oddHeader.center.text, book.active.oddFooter.right.text = "&BR&&D draft", "Page &P of &N"
    assert read_one(tmp_path, "a.xlsx", saved(book)).text == "Rent\n\nPage header: R&D draft"
    page = (
        "<style:master-page><style:header><text:p>R&amp;D draft</text:p></style:header><style:footer>"
        "<text:p>Page <text:page-number>1</text:page-number></text:p></style:footer></style:master-page>"
    )
    parts = unzipped(opendocument("spreadsheet", "<table:table/>", page))
    ods = zipped(parts | {"styles.xml": parts["content.xml"]})
    assert read_one(tmp_path, "a.ods", ods).text == "Page header: R&D draft"
    sheet = (older := xlwt.Workbook()).add_sheet("Now")
    sheet.write(0, 0, "Rent")
    sheet.header_str = b"Draft"
    assert "page headers" in read_noted(tmp_path, "a.xls", saved(older))[1][0]


def test_a_note_on_a_cell(tmp_path):
    book = book_of(["Customer", "Owed"], ["Pike", 72])
    book.active["B2"].comment = Comment("Bo:\nExpect nothing", "Bo")
    assert read_one(tmp_path, "a.xlsx", saved(book)).text.endswith(
        "B2: Comment by Bo on “Pike | 72”: Expect nothing"
    )


def test_a_thread_of_comments_is_read_once(tmp_path):
    book = book_of(["Pike"])
    book.active["A1"].comment = Comment("[Threaded comment] Your version of Excel...", "tc=1")
    link = (
        b'<Relationship Id="t" Type="http://example.com/threadedComment" Target="../t.xml"/></Relationships>'
    )
    parts = unzipped(edited(saved(book), "xl/worksheets/_rels/sheet1.xml.rels", b"</Relationships>", link))
    parts["xl/t.xml"] = '<all><threadedComment ref="A1"><text>Paid?</text></threadedComment></all>'
    assert read_one(tmp_path, "a.xlsx", zipped(parts)).text == "Pike\n\nA1: Comment on “Pike”: Paid?"


def test_check_boxes_over_a_sheet(tmp_path):
    book = book_of(["Signed?"])
    book.active["A1"].comment = Comment("", "")  # So that the sheet has a drawing.
    parts = unzipped(saved(book))
    box = '<shape><textbox>{}</textbox><ClientData ObjectType="Checkbox"><Anchor>{}</Anchor>{}</ClientData></shape>'
    [drawing] = (name for name in parts if name.endswith(".vml"))
    parts[drawing] = (
        f"<xml>{box.format('Yes', '1, 5, 0, 2', '<Checked>1</Checked>')}{box.format('No', '2, 5, 0', '')}</xml>"
    )
    assert read_one(tmp_path, "a.xlsx", zipped(parts)).text == "Signed?\n\nB1: ☒ Yes\nC1: ☐ No"


def test_marks_within_a_cell(tmp_path):
    up, out = InlineFont(vertAlign="superscript"), InlineFont(strike=True)
    book = book_of([CellRichText("$450", TextBlock(up, "1"), " in ", TextBlock(out, "May"))])
    assert read_one(tmp_path, "a.xlsx", saved(book)).text == "$450^1 in [struck out: May]"


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (42, '"INV-"0000', "INV-0042"),
        (1234567, "000-000", "1234-567"),
        (0.125, "0%", "12.5%"),
        (datetime.datetime(2025, 3, 1, 9, 30), "d/m/yy h:mm", "2025-03-01 09:30:00"),
        (datetime.time(9, 30), "h:mm", "09:30:00"),
        (-1.5, "0.0", "-1.5"),
    ],
)
def test_xlsx_and_xls_give_a_number_its_meaning(tmp_path, value, style, text):
    book, old = book_of([value]), xlwt.Workbook()
    book.active["A1"].number_format = style
    old.add_sheet("A").write(0, 0, value, xlwt.easyxf(num_format_str=style))
    assert [
        read_one(tmp_path, name, saved(each)).text for name, each in (("a.xlsx", book), ("a.xls", old))
    ] == [text] * 2


def test_a_sheet_that_is_missing_is_a_gap(tmp_path):
    book = book_of(["Kept"])
    book.create_sheet("Lost")
    parts = unzipped(saved(book))
    del parts["xl/worksheets/sheet2.xml"]
    document, gap = read(tmp_path, "a.xlsx", zipped(parts))
    assert (document.text, gap.notice) == ("Kept", False)
    assert "The sheet Lost is missing" in gap.cause
