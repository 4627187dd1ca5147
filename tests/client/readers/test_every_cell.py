"""Whatever a table's shape, and whatever is taken for its header, every cell that shows text is in the text."""

import csv
import io
import itertools
import random
import re
from dataclasses import dataclass

import docx
import openpyxl
import pptx
import pytest
import xlwt
from openpyxl.styles import Font

from leafscar.readers import formats
from tests.client.readers.files import read_one, saved
from tests.client.readers.office import epub, opendocument

# Each cell has a number of its own, in one of the forms that the guess at a header tells apart.
FORMS = (
    "w{}",
    "Word {} here",
    "Label {}:",
    "{}",
    "({})",
    "{}%",
    "${}.50",
    "{}-03-01",
    "(in {} units)",
    "INV-{}",
)
SIGNS = ("$", ")", "%", "n/a", "Name", "Total", "Amount")


@dataclass
class Spot:
    row: int
    column: int
    text: str
    bold: bool
    rows: int
    columns: int


def table(rng):
    """Its cells, its height and its width."""
    height, width, numbers = rng.choice([1, 2, 3, 5, 9, 14, 60]), rng.randint(1, 6), itertools.count(1990)
    usual, spots, taken = [rng.choice(FORMS) for _ in range(width)], [], set()
    for row in range(height):
        filled, bold, is_words = (
            rng.choice([0, 0.3, 0.9, 1, 1, 1]),
            rng.random() < 0.2,
            rng.random() < (0.15 if row else 0.8),
        )
        for column in range(width):
            if (row, column) in taken or (spots and rng.random() >= filled):
                continue
            form = FORMS[0] if is_words else rng.choice([usual[column]] * 30 + [*FORMS, *SIGNS])
            rows, columns = (
                min(rng.choice([1] * 9 + [2, 3]), height - row),
                min(rng.choice([1] * 9 + [2, 3]), width - column),
            )
            area = set(itertools.product(range(row, row + rows), range(column, column + columns)))
            if not area & taken:
                spots.append(Spot(row, column, form.format(next(numbers)), bold, rows, columns))
                taken |= area
    return spots, height, width


def slots(spots, height, width):
    """For each place, the cell that starts there or covers it, if any."""
    grid = [[None] * width for _ in range(height)]
    for spot in spots:
        for row in grid[spot.row : spot.row + spot.rows]:
            row[spot.column : spot.column + spot.columns] = [spot] * spot.columns
    return [
        [(spot, spot and (spot.row, spot.column) == (r, c)) for c, spot in enumerate(row)]
        for r, row in enumerate(grid)
    ]


def as_csv(*shape):
    csv.writer(text := io.StringIO()).writerows(
        [spot.text if starts else "" for spot, starts in row] for row in slots(*shape)
    )
    return text.getvalue().encode()


def as_html(*shape):
    def cell(spot, starts):
        if not starts:
            return "" if spot else "<td></td>"
        tag = "th" if spot.bold else "td"
        return f'<{tag} rowspan="{spot.rows}" colspan="{spot.columns}">{spot.text}</{tag}>'

    rows = (f"<tr>{''.join(itertools.starmap(cell, row))}</tr>" for row in slots(*shape))
    return f"<table>{''.join(rows)}</table>".encode()


def as_xlsx(spots, *_):
    book = openpyxl.Workbook()
    for spot in spots:
        book.active.cell(spot.row + 1, spot.column + 1, spot.text).font = Font(bold=spot.bold)
        if spot.rows * spot.columns > 1:
            book.active.merge_cells(
                None, spot.row + 1, spot.column + 1, spot.row + spot.rows, spot.column + spot.columns
            )
    return saved(book)


def as_xls(spots, *_):
    book, looks = xlwt.Workbook(), (xlwt.easyxf(), xlwt.easyxf("font: bold on"))
    sheet = book.add_sheet("A")
    for spot in spots:
        last_row, last_column = spot.row + spot.rows - 1, spot.column + spot.columns - 1
        sheet.write_merge(spot.row, last_row, spot.column, last_column, spot.text, looks[spot.bold])
    return saved(book)


def filled_in(grid, spots):
    """python-docx and python-pptx make tables alike."""
    for spot in spots:
        cell = grid(spot.row, spot.column)
        if spot.rows * spot.columns > 1:
            cell.merge(grid(spot.row + spot.rows - 1, spot.column + spot.columns - 1))
        cell.text = spot.text


def as_docx(spots, height, width):
    file = docx.Document()
    cells = file.add_table(height, width)._cells
    filled_in(lambda row, column: cells[row * width + column], spots)
    return saved(file)


def as_pptx(spots, height, width):
    file = pptx.Presentation()
    shapes = file.slides.add_slide(file.slide_layouts[6]).shapes
    filled_in(shapes.add_table(height, width, 0, 0, 9000, 9000).table.cell, spots)
    return saved(file)


def open_table(*shape):
    def cell(spot, starts):
        if not starts:
            return "<table:covered-table-cell/>" if spot else "<table:table-cell/>"
        spans = f'table:number-rows-spanned="{spot.rows}" table:number-columns-spanned="{spot.columns}"'
        return f"<table:table-cell {spans}><text:p>{spot.text}</text:p></table:table-cell>"

    rows = (
        f"<table:table-row>{''.join(itertools.starmap(cell, row))}</table:table-row>" for row in slots(*shape)
    )
    return f"<table:table>{''.join(rows)}</table:table>"


def as_rtf(*shape):
    text = r"{\rtf1"
    for row in slots(*shape):
        edges, cells = "", ""
        for column, (spot, starts) in enumerate(row, 1):
            if not spot or spot.column == column - 1:
                merge = "" if not spot or spot.rows == 1 else r"\clvmgf" if starts else r"\clvmrg"
                edges += rf"{merge}\cellx{900 * (spot.column + spot.columns if spot else column)}"
                cells += rf"{{\b{spot.bold:d} {spot.text}}}\cell" if starts else r"\cell"
        text += rf"\trowd{edges}\intbl{cells}\row"
    return f"{text}}}".encode()


WRITERS = {
    "csv": as_csv,
    "html": as_html,
    "epub": lambda *shape: epub([as_html(*shape).decode()]),
    "xlsx": as_xlsx,
    "xls": as_xls,
    "ods": lambda *shape: opendocument("spreadsheet", open_table(*shape)),
    "odt": lambda *shape: opendocument("text", open_table(*shape)),
    "docx": as_docx,
    "pptx": as_pptx,
    "rtf": as_rtf,
}
ROUNDS = {"csv": 400, "html": 400, "docx": 25, "pptx": 25}


@pytest.mark.parametrize("extension", WRITERS)
def test_every_cell_reaches_the_text(extension):
    for seed in range(ROUNDS.get(extension, 60)):
        spots, *size = table(random.Random(f"{extension}{seed}"))
        text = formats.read(f"a.{extension}", io.BytesIO(WRITERS[extension](spots, *size))).text()
        assert [spot.text for spot in spots if spot.text.removesuffix(":") not in text] == [], f"seed {seed}"


def test_no_figure_names_a_column():
    for seed in range(400):
        text = formats.read("a.csv", io.BytesIO(as_csv(*table(random.Random(seed))))).text()
        assert not re.search(r"(?<!Label )(\d%|\d\.50|\d\)): ", text), f"seed {seed}"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("yes,no\nyes,no\nyes,no\n", "yes | no\nyes | no\nyes | no"),
        ("Name,Fee\nBo,7\nName,Fee\nAl,9\n", "Name: Bo | Fee: 7\nName | Fee\nName: Al | Fee: 9"),
    ],
)
def test_a_row_that_equals_the_header_is_kept(tmp_path, content, text):
    assert read_one(tmp_path, "a.csv", content).text == text
