"""Text in a PDF that does not run from left to right, or whose font does not say what it is."""

import pytest
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont

from tests.client.readers.files import read_noted
from tests.client.readers.pdfs import by_hand, drawn, stream, text_of


def shown(*pieces):
    """A page of `(x, y, text)`, each drawn from the left, in a font whose codes stand for its letters."""
    codes = {
        letter: 33 + n for n, letter in enumerate(sorted({*"".join(text for *_, text in pieces)} - {" "}))
    }
    pairs = "".join(
        f"<{code:02x}> <{letter.replace('ﻻ', 'لا').encode('utf-16-be').hex()}>\n"
        for letter, code in codes.items()
    )
    span = "1 begincodespacerange <00> <ff> endcodespacerange"
    meanings = f"begincmap {span} {len(codes)} beginbfchar\n{pairs}endbfchar endcmap"
    content = "".join(
        f"BT /F 11 Tf {x} {y} Td <{bytes(codes.get(letter, 32) for letter in text).hex()}> Tj ET\n"
        for x, y, text in pieces
    )
    return by_hand(content, stream(meanings), font="/ToUnicode 6 0 R")


HOUSE, PEACE, OLD = "בית", "שלום", "ישן"
BANK, COAST = "بنك", "الساحل"


@pytest.mark.parametrize(
    ("from_the_left", "text"),
    [
        (f"It trades as {f'{HOUSE} {PEACE}'[::-1]} since 2019.", f"It trades as {HOUSE} {PEACE} since 2019."),
        (f"Pay it to {f'{BANK} {COAST}'[::-1]}, in full.", f"Pay it to {BANK} {COAST}, in full."),
        ("ﻻ".join(["م", "س"]), "سلام"),
        (f".{OLD[::-1]} 1,250.00 {PEACE[::-1]} {HOUSE[::-1]}", f"{HOUSE} {PEACE} 1,250.00 {OLD}."),
        (f"{OLD[::-1]} (Big Co) {PEACE[::-1]} {HOUSE[::-1]}", f"{HOUSE} {PEACE} (Big Co) {OLD}"),
    ],
)
def test_hebrew_and_arabic_come_in_reading_order(tmp_path, from_the_left, text):
    assert text_of(tmp_path, shown((60, 700, from_the_left))) == text


@pytest.mark.parametrize(
    "names", [("Item", "Debit", "Credit"), ("פריט", "חובה", "זכות")], ids=["English", "Hebrew"]
)
def test_a_table_beside_hebrew_keeps_its_columns(tmp_path, names):
    way = 1 if names[0].isascii() else -1
    rows = [[name[::way] for name in names], [HOUSE[::-1], "820.00", ""], [OLD[::-1], "", "145.00"]]
    cells = [
        (250 + 150 * way * (n - 1), 700 - 20 * at, cell)
        for at, row in enumerate(rows)
        for n, cell in enumerate(row)
    ]
    assert text_of(tmp_path, shown(*(cell for cell in cells if cell[2]))).splitlines() == [
        f"{names[0]}: {HOUSE} | {names[1]}: 820.00",
        f"{names[0]}: {OLD} | {names[2]}: 145.00",
    ]


COLUMNS = ["来客は受付で名前を書く", "帰る時は札を返す"]


def test_a_vertical_font(tmp_path):
    pdfmetrics.registerFont(font := UnicodeCIDFont("HeiseiMin-W3", isVertical=True))

    def page(canvas):
        canvas.setFont(font.fontName, 12)
        for at, column in enumerate(COLUMNS):
            canvas.drawString(500 - 20 * at, 760, column)

    assert text_of(tmp_path, drawn(page)).splitlines() == COLUMNS


def test_letters_that_are_set_one_under_the_other(tmp_path):
    letters = [
        (500 - 20 * at, 760 - 12 * n, each)
        for at, column in enumerate(COLUMNS)
        for n, each in enumerate(column)
    ]
    assert text_of(tmp_path, shown(*letters)).splitlines() == COLUMNS


def test_a_glyph_with_no_meaning_is_no_hyphen(tmp_path):
    text, [notice] = read_noted(
        tmp_path, "a.pdf", shown((60, 700, "Accrued bene\0ts 4,117"), (60, 686, "Rewards"))
    )
    assert (text.splitlines()[1:], "does not say what some of its letters are" in notice) == (
        ["Rewards"],
        True,
    )
    assert text.startswith("Accrued bene\ufffdts 4,117")


def test_a_font_whose_space_means_a_new_line(tmp_path):
    assert text_of(tmp_path, shown((60, 700, "Ended\nMay\n31,\n2016"))) == "Ended May 31, 2016"
