"""Which rows of a table name its columns. Where that is a guess, no name is better than a wrong one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_high

from leafscar.readers.grid import Cell, Row
from leafscar.readers.values import (
    SIGNS,
    TICKS,
    is_figure,
    is_filler,
    is_full_name,
    is_role,
    is_usual_name,
    kind,
)

SAMPLE_ROWS = 50
_MOST_TIERS, _LONGEST_NAME = 5, 200
# Over the labels, "(in millions)" or "Year ended June 30," is no name of theirs.
_OF_WHOLE_TABLE = re.compile(r"\([^ ]*+ .*\)|.*,|.*\bended\b.{0,30}", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")


class Header:
    """The names that one or more rows, its tiers, give to the columns."""

    def __init__(self, tiers: Sequence[Row] = (), titles: Sequence[Row] = (), height: int = 0) -> None:
        self.titles = titles
        """What stands above the body, and names no column."""
        self.height = height
        """How many rows stand above the body."""
        self._tiers = tiers
        self._names: dict[tuple[int, int], str] = {}
        self._used: set[int] = set()

    def name(self, column: int, columns: int = 1) -> str:
        if (column, columns) not in self._names:
            over = [_overlapping(tier, column, column + columns) for tier in self._tiers]
            self._used.update(id(cell) for cells in over for cell in cells)
            parts = (" / ".join(cell.text.removesuffix(":") for cell in cells) for cells in over if cells)
            self._names[column, columns] = " ".join(dict.fromkeys(parts))
        return self._names[column, columns]

    def count(self, cell: Cell) -> int:
        """How many names, side by side, stand over a cell."""
        return max((len(_overlapping(tier, cell.column, cell.end)) for tier in self._tiers), default=0)

    def unused(self) -> list[str]:
        """The names that were never asked for."""
        cells = (cell for tier in self._tiers for cell in tier)
        return list(dict.fromkeys(cell.text for cell in cells if id(cell) not in self._used))


class Columns:
    """What some rows hold in each column."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._cells = sorted((cell for row in rows for cell in row if not is_filler(cell.text)), key=_column)

    def under(self, name: Cell) -> list[str]:
        start, end = (bisect_left(self._cells, edge, key=_column) for edge in (name.column, name.end))
        return [cell.text for cell in self._cells[start:end]]

    def are_named_by(self, cell: Cell) -> bool:
        """Whether it stands over figures or dates, and is not one more of them."""
        kinds = [kind(text) for text in self.under(cell)]
        unlike = [each for each in kinds if each and each != kind(cell.text)]
        return len(unlike) * 2 > len(kinds) and not is_figure(cell.text) and not is_filler(cell.text)


def find_header(sample: Sequence[Row], *, headed: bool) -> Header:
    """`sample` is a table's first rows. `headed` is false if the file could have marked a header."""
    start = _first_full_row(sample)
    if start is None:
        return Header()
    end = start + 1
    while end - start < _MOST_TIERS and _is_tier(sample[end - 1], sample[end], sample[end + 1 :]):
        end += 1
    tiers, body = list(sample[start:end]), sample[end:]
    if any(is_data(tier, body) for tier in tiers) or _is_list_of_terms(tiers, body, headed):
        return Header()
    if len(tiers) == 1 and not _looks_like_names(tiers[0], body):
        return Header()
    titles = [*sample[:start], *(tier for tier in tiers if _is_caption(tier, tiers))]
    tiers = [tier for tier in tiers if not _is_caption(tier, tiers)]
    if start and len(sample[start - 1]) > 1 and len({cell.text for cell in tiers[0]}) < len(tiers[0]):
        tiers.insert(0, sample[start - 1])  # Where names repeat, as quarters do, these tell them apart.
    for tier in tiers:
        if len(tier) > 1 and _OF_WHOLE_TABLE.fullmatch(tier[0].text) and tier[0].column <= body[0][0].column:
            titles.append([tier[0]])
    noted = {id(title[0]) for title in titles[start:]}
    tiers = [[cell for cell in tier if id(cell) not in noted] for tier in tiers]
    return Header([*(_widened(upper, lower) for upper, lower in pairwise(tiers)), tiers[-1]], titles, end)


def is_marked(row: Row, below: Sequence[Row]) -> bool:
    """Whether it is marked as a header: by the file itself, or by being bold where the next row is not."""
    return all(cell.heads for cell in row) or (_is_bold(row) and not _is_bold(below[0]))


def is_data(row: Row, below: Sequence[Row]) -> bool:
    if all(cell.heads for cell in row):
        return False
    if any(cell.text in TICKS for cell in row):
        return True
    marked, columns = is_marked(row, below), Columns(below)
    for cell in filter(lambda cell: is_figure(cell.text), row):
        counts = cell.text.isdecimal() and len(cell.text) <= 3  # Months or grades may be numbered.
        if not counts or (not marked and any(map(kind, columns.under(cell)))):
            return True
    if marked:  # On a form, it is the values that are bold, over their captions.
        return all(cell.text.startswith("(") and not kind(cell.text) for cell in below[0])
    if len(row) > 1 and all(label.text.endswith(":") for label in row[::2]) and row[1].text[-1] != ":":
        return True
    if any(_is_like(cell.text, columns.under(cell)) for cell in row):
        return True
    return not any(map(columns.are_named_by, row)) and any(
        len(cell.text) > _LONGEST_NAME or " | " in cell.text or cell.text in columns.under(cell)
        for cell in row
    )


def _looks_like_names(row: Row, below: Sequence[Row]) -> bool:
    """Plain words over plain words are as likely to be the first row of data."""
    columns, usual = Columns(below), [cell.text for cell in row if is_usual_name(cell.text)]
    if is_marked(row, below) or row[0].column > below[0][0].column or any(map(columns.are_named_by, row)):
        return True
    first, *others = map(is_full_name, [row[0].text, *columns.under(row[0])])
    if first and sum(others) * 2 > len(others):  # As in `Ada Byron, Clerk, Office`.
        return len(usual) * 2 > len(row)
    return not all(map(is_role, usual)) or is_usual_name(row[0].text) or len(usual) * 2 >= len(row)


def _is_like(text: str, under: Sequence[str]) -> bool:
    """A date over dates, or `INV-1` over `INV-2`."""
    if own := kind(text):
        return sum(kind(each) == own for each in under) * 2 > len(under)
    shape = _DIGITS.sub("0", text)
    return shape != text and any(each != text and _DIGITS.sub("0", each) == shape for each in under[:3])


def _first_full_row(rows: Sequence[Row]) -> int | None:
    """The first that is about as wide as the data. Titles and notes above it are narrower."""
    lower = [[cell for cell in row if cell.text not in SIGNS] or row for row in rows[len(rows) // 2 :]]
    usual = sorted(lower, key=len)[len(lower) // 2]  # It is clear of the titles, even in a short table.
    last = median_high(row[-1].column for row in lower)
    figures = [cell for cell in usual[1:] if is_figure(cell.text)]
    for position, row in enumerate(rows[:-1]):
        if row[0].column >= usual[0].end and _covered(figures, row) * 2 > len(figures):
            return position
        if len(row) == 1 and any(len(each) > 1 for each in lower):
            continue
        filled = max(len(row), _covered(usual, row))
        spans = row[-1].end > last and filled * 2 > len(usual)
        nearly = filled * 4 >= len(usual) * 3 and not any(kind(cell.text) for cell in row)
        if spans or nearly or all(cell.heads for cell in row):
            return position
    return None


def _is_tier(upper: Row, row: Row, below: Sequence[Row]) -> bool:
    """Whether the header goes on in this row. No one sign is enough, short of the file's own."""
    stub = min((each[0].column for each in below), default=0)
    if not below or row[-1].column <= stub or is_data(row, below):
        return False
    if all(cell.heads for cell in (*upper, *row)) or any(cell.repeated for cell in row):
        return True
    grouped = (
        len(upper) == 1
        or any(len(_overlapping(row, cell.column, cell.end)) > 1 for cell in upper)
        or any(upper[0].column < cell.column and not _covered([cell], upper) for cell in row)
    )
    over_figures = any(map(Columns(below).are_named_by, (cell for cell in row if cell.column > stub)))
    return grouped + over_figures + (row[0].column > stub) + (_is_bold(row) and _is_bold(upper)) >= 2


def _is_caption(tier: Row, tiers: Sequence[Row]) -> bool:
    """A lone cell among the tiers, such as "Years ended", unless it groups only some of the columns."""
    widest = max(reversed(tiers), key=len)
    if len(tier) > 1 or tier is widest:
        return False
    grouped = _overlapping(widest, tier[0].column, tier[0].end)
    return len(grouped) < 2 or len(grouped) >= len(widest) - 1


def _is_list_of_terms(tiers: Sequence[Row], body: Sequence[Row], headed: bool) -> bool:
    """Labels with their values on the right, as in a term sheet."""
    first, width = tiers[0], max(map(len, (*tiers, *body)))
    if len(tiers) > 1 or is_marked(first, body) or is_usual_name(first[-1].text):
        return False
    if width > 1 and first[0].column > body[0][0].column:
        return False
    if width > 1 and all(cell.bold == (n % 2 == 0) for row in (first, body[0]) for n, cell in enumerate(row)):
        return not (width == 2 and kind(first[-1].text) and Columns(body).are_named_by(first[-1]))
    if kind(first[-1].text):  # A year or a date names figures, and is one more value among words.
        return width == 2 and not Columns(body).are_named_by(first[-1])
    if width > 2 or len(body) >= SAMPLE_ROWS - 1:
        return False
    if width == 2 and any(is_usual_name(row[0].text) for row in body[:3] if row[0].text.lower() != "total"):
        return True
    values = [row[-1].text for row in body if len(row) == width and not is_filler(row[-1].text)]
    kinds = {kind(value).replace("period", "number") for value in values}
    if len(kinds) != 1:
        return not headed or (width == 2 and bool(kinds))
    return not headed and kinds == {""}


def _widened(upper: Row, lower: Row) -> Row:
    """A name over a group that was never merged, as in CSV, reaches to the next name."""
    if any(cell.columns > 1 for cell in upper):
        return upper
    widths = [right.column - left.column for left, right in pairwise(upper)]
    starts = {cell.column for cell in lower if not cell.repeated}
    return [
        replace(cell, columns=width) if cell.column in starts else cell
        for cell, width in zip(upper, [*widths, max(widths, default=2)], strict=False)
    ]


def _overlapping(row: Row, start: int, end: int) -> Row:
    return row[bisect_right(row, start, key=lambda cell: cell.end) : bisect_left(row, end, key=_column)]


def _covered(cells: Row, by: Row) -> int:
    return sum(bool(_overlapping(by, cell.column, cell.end)) for cell in cells)


def _is_bold(row: Row) -> bool:
    return all(cell.bold for cell in row)


def _column(cell: Cell) -> int:
    return cell.column
