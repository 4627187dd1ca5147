import random
import re

import pytest
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import Paragraph, Spacer, Table

from tests.client.readers.pdfs import PROSE, drawn, flowed, lines, text_of, together

BOLD = ("FONTNAME", (0, 0), (-1, 0), "Helvetica-Bold")
STYLES = {
    "bare": [],
    "bold": [BOLD],
    "underlined": [("LINEBELOW", (0, 0), (-1, 0), 1, "black")],
    "lined": [BOLD, ("LINEBELOW", (0, 0), (-1, -1), 0.5, "grey")],
    "striped": [BOLD, ("ROWBACKGROUNDS", (0, 0), (-1, -1), ["lightgrey", "white"])],
    "walled": [("BOX", (0, 0), (-1, 0), 1, "black"), ("LINEBEFORE", (0, 0), (-1, -1), 1, "black")],
    "inner grid": [("INNERGRID", (0, 0), (-1, -1), 0.5, "black")],
    "grid": [("GRID", (0, 0), (-1, -1), 0.5, "black")],
}
STATEMENT = [
    ["Date", "Details", "Debit", "Credit", "Balance"],
    ["1 May", "Brought forward", "", "", "1,200.00"],
    ["2 May", "Rent", "915.00", "", "285.00"],
    ["3 May", "Refund", "", "48.10", ""],
    ["", "Fee", "2.40", "", "330.70"],
]
CELL = ParagraphStyle("cell", fontName="Helvetica", fontSize=10, leading=12)
each_style = pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)


def named(rows):
    names, *body = rows
    return [" | ".join(f"{n}: {cell}" for n, cell in zip(names, row, strict=True) if cell) for row in body]


def read_lines(folder, *story):
    return [*filter(None, text_of(folder, flowed(*story)).splitlines())]


@each_style
@pytest.mark.parametrize("align", ["LEFT", "CENTER", "RIGHT"])
def test_a_figure_keeps_its_column_among_blank_cells(tmp_path, style, align):
    table = Table(STATEMENT, 90, style=[*style, ("ALIGN", (2, 0), (-1, -1), align)])
    assert read_lines(tmp_path, table) == named(STATEMENT)


@each_style
def test_so_does_a_word(tmp_path, style):
    rows = [
        ["Name", "Office", "Team"],
        ["Ada Byron", "", "Tax"],
        ["Tom Paine", "Leeds", ""],
        ["Jo", "York", "Audit"],
    ]
    assert read_lines(tmp_path, Table(rows, 120, style=style)) == named(rows)


@each_style
@pytest.mark.parametrize("repeated", [0, 1])
def test_a_table_keeps_its_names_from_page_to_page(tmp_path, style, repeated):
    rows = [["Item", "Debit", "Credit"]]
    rows += [[f"Part {n}", *(f"{n * 7}.50", "")[:: 1 if n % 3 else -1]] for n in range(1, 100)]
    assert read_lines(tmp_path, Table(rows, 120, style=style, repeatRows=repeated)) == named(rows)


@pytest.mark.parametrize("style", ["bold", "lined", "grid"])
@pytest.mark.parametrize("valign", ["TOP", "MIDDLE", "BOTTOM"])
def test_a_cell_s_lines_stay_together(tmp_path, style, valign):
    rows = [
        ["Ref", "Work", "Hours", "Fee"],
        [
            "A1",
            "Review of the draft lease and of the Landlord's comments on it, with a call",
            "3.5",
            "700.00",
        ],
        ["A2", "Filing", "", "40.00"],
        ["A3", "Letter to the Land Registry about the plan", "1.0", ""],
    ]
    cells = rows[:1] + [[ref, Paragraph(work, CELL), *rest] for ref, work, *rest in rows[1:]]
    table = Table(cells, (50, 160, 70, 70), style=[*STYLES[style], ("VALIGN", (0, 0), (-1, -1), valign)])
    assert read_lines(tmp_path, table) == named(rows)


def test_cells_that_span_others(tmp_path):
    rows = [
        ["Region", "2023", "", "2024", ""],
        ["", "Units", "Value", "Units", "Value"],
        ["North", "14", "", "", "70"],
        ["", "", "5", "6", ""],
        ["South", "Closed all year", "", "9", "90"],
    ]
    spans = [((0, 0), (0, 1)), ((1, 0), (2, 0)), ((3, 0), (4, 0)), ((0, 2), (0, 3)), ((1, 4), (2, 4))]
    assert read_lines(
        tmp_path, Table(rows, 70, style=[*STYLES["grid"], *(("SPAN", *each) for each in spans)])
    ) == [
        "Region: North | 2023 Units: 14 | 2024 Value: 70",
        "Region: North | 2023 Value: 5 | 2024 Units: 6",
        "Region: South | Closed all year | 2024 Units: 9 | 2024 Value: 90",
    ]


def test_a_financial_statement(tmp_path):
    rows = [
        ["", "", "2024", "", "2023"],
        ["Sales", "$", "9,100", "$", "8,200"],
        ["Other, net", "", "(65)", "", "—"],
    ]
    table = Table(rows, (200, 20, 60, 20, 60), style=[("ALIGN", (1, 0), (-1, -1), "RIGHT")])
    assert read_lines(tmp_path, table) == [
        "Sales | 2024: $9,100 | 2023: $8,200",
        "Other, net | 2024: (65) | 2023: —",
    ]


def test_a_statement_from_a_line_printer(tmp_path):
    text = "\n".join("{:<8}{:<18}{:>9}{:>9}{:>10}".format(*row) for row in STATEMENT)
    content = drawn(lambda canvas: (canvas.setFont("Courier", 10), lines(text)(canvas)))
    assert text_of(tmp_path, content).splitlines() == named(STATEMENT)


@pytest.mark.parametrize("style", ["bare", "grid"])
@pytest.mark.parametrize(
    "rows",
    [
        [["Borrower", "Acme Ltd"], ["Amount", "£5,000"], ["Term", "Five years"], ["Margin", "2.5%"]],
        [["Rent", "915.00", "285.00"], ["Refund", "48.10", "333.10"], ["Fee", "2.40", "330.70"]],
    ],
    ids=["terms", "figures"],
)
def test_a_first_row_that_is_no_header_names_nothing(tmp_path, style, rows):
    assert read_lines(tmp_path, Table(rows, 120, style=STYLES[style])) == [" | ".join(row) for row in rows]


@each_style
def test_one_table_s_names_do_not_reach_the_next(tmp_path, style):
    stock = [["Part", "Held", "Ordered"], ["Bolt", "4", ""], ["Nut", "", "12"]]
    heading = Paragraph("Stock", ParagraphStyle("heading", fontSize=14, leading=20))
    story = Table(STATEMENT, 90, style=style), Spacer(0, 12), heading, Table(stock, 150, style=style)
    assert read_lines(tmp_path, *story) == [*named(STATEMENT), "Stock", *named(stock)]


def random_table(chance):
    """No two cells have the same text."""
    numbers = iter(chance.sample(range(1000, 10**5), 2000))
    kinds = [
        lambda: f"{next(numbers) / 100 + 10:,.2f}",
        lambda: f"({next(numbers):,})",
        lambda: f"Part-{next(numbers)}",
        lambda: f"Lot {next(numbers)}x",
    ]
    columns, blank = [chance.choice(kinds) for _ in range(chance.randint(2, 6))], chance.choice([0, 0.2, 0.6])
    body = [
        ["" if chance.random() < blank else kind() for kind in columns] for _ in range(chance.randint(1, 70))
    ]
    return [
        chance.sample(["Debit", "Credit", "Unit price", "Reference", "Owner", "Tax"], len(columns)),
        *body,
    ]


@pytest.mark.parametrize("seed", range(150))
def test_every_cell_reaches_the_text_and_none_under_a_wrong_name(tmp_path, seed):
    rows = random_table(chance := random.Random(seed))
    style = [*chance.choice([*STYLES.values()]), ("FONTSIZE", (0, 0), (-1, -1), chance.choice([7, 9, 10]))]
    style += [
        ("ALIGN", (n, 0), (n, -1), chance.choice(["LEFT", "CENTER", "RIGHT"])) for n in range(len(rows[0]))
    ]
    prose = Paragraph("The figures below are those of the last quarter, as they were audited. " * 3, PROSE)
    table = Table(rows, chance.choice([None, 74]), style=style, repeatRows=chance.randint(0, 1))
    text = text_of(tmp_path, flowed(*[prose] * chance.randint(0, 1), table, *[prose] * chance.randint(0, 1)))
    assert [name for name in rows[0] if name not in text] == []
    given = [part.rpartition(": ")[::2] for part in re.split(r" \| |\n", text)]
    for row in rows[1:]:
        for name, cell in zip(rows[0], row, strict=True):
            if cell:
                assert cell in text
                assert {each for each, value in given if value == cell} <= {name, ""}


def test_names_that_ran_together_name_nothing(tmp_path):
    page = together(lines("Part"), lines("Held Ordered", x=200), lines("\nBolt\nNut"))
    content = drawn(together(page, lines("\n4\n7", x=205), lines("\n12\n3", x=245)))
    assert text_of(tmp_path, content).splitlines() == ["Part | Held Ordered", "Bolt | 4 | 12", "Nut | 7 | 3"]


def test_headings_dashes_and_wrapped_labels_in_a_balance_sheet(tmp_path):
    rows = [
        ["(in millions)", "2024", "2023"],
        ["Cash", "1,215", "846"],
        ["Total current assets", "3,428", "3,269"],
        ["OTHER ASSETS", "", ""],
        ["Land", "2,593", "2,464"],
        ["Total assets", "6,021", "5,733"],
        ["COMMITMENTS", "", ""],
        ["EQUITY", "", ""],
        ["Preferred stock, no shares issued and", "", ""],
        ["outstanding", "—", "—"],
        ["Common stock", "4", "5"],
        ["Retained earnings", "1,803", "1,558"],
    ]
    rules = [("LINEBELOW", (0, row), (-1, row), 0.5, "black") for row in (0, 1, 4, 5, 10)]
    table = Table(rows, (240, 70, 70), style=[("ALIGN", (1, 0), (-1, -1), "RIGHT"), *rules], rowHeights=14)
    assert read_lines(tmp_path, table) == [
        "(in millions)",
        "| 2024 | 2023",
        "---|---|---",
        "Cash | 1,215 | 846",
        "Total current assets | 3,428 | 3,269",
        "OTHER ASSETS",
        "Land | 2,593 | 2,464",
        "Total assets | 6,021 | 5,733",
        "COMMITMENTS",
        "EQUITY",
        "Preferred stock, no shares issued and outstanding | — | —",
        "Common stock | 4 | 5",
        "Retained earnings | 1,803 | 1,558",
    ]
