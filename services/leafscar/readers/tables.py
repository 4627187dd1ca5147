"""Tables as text. Each row names its columns, so that it means the same in whatever chunk it lands."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice, zip_longest
from statistics import median_high

from leafscar.readers.draft import Draft, one_line

Row = list[str]

_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?\d[\d.,' ]*[%€)]?")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b.*")
_YEAR = re.compile(r"(19|20)\d\d")


def write_table(draft: Draft, cells: Iterable[Sequence[str]]) -> None:
    """Writes `Name: Ada | Fee: 12` for each row, and whatever stands above the header as it is."""
    rows = filter(None, map(_tidy, cells))
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    position = _header_position(sample)
    header = [] if position is None else sample[position]
    start = 0 if position is None else position + 1
    for row in sample[: position or 0]:
        draft.write(" ".join(filter(None, row)) + "\n")
    for row in chain(sample[start:], rows):
        if row != header:  # A printed report repeats it on every page.
            named = (f"{name}: {cell}" if name else cell for name, cell in _pairs(header, row) if cell)
            draft.write(" | ".join(named) + "\n")
    draft.write("\n")


def _pairs(header: Row, row: Row) -> Iterable[tuple[str, str]]:
    return zip_longest((name.removesuffix(":") for name in header), row, fillvalue="")


def _tidy(cells: Sequence[str]) -> Row:
    row = [one_line(cell) for cell in cells]
    while row and not row[-1]:
        row.pop()
    return row


def _header_position(rows: list[Row]) -> int | None:
    """The first row that is about as wide as the data. Titles and notes above it are narrower."""
    if len(rows) < 2:
        return None
    lower = rows[len(rows) // 2 :]  # Clear of the titles, even in a short table.
    usual_cells, usual_width = median_high(map(_filled, lower)), median_high(map(len, lower))
    for position, row in enumerate(rows[:-1]):
        spans = len(row) >= usual_width and _filled(row) * 2 > usual_cells
        nearly = _filled(row) * 4 >= usual_cells * 3 and not any(map(_kind, row))
        if spans or nearly:
            return None if _is_data(row, rows[position + 1]) else position
    return None


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _kind(cell: str) -> str:
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else ""


def _is_data(row: Row, below: Row) -> bool:
    """A number above a number is no column name, unless it is a year; nor is a label such as `Date:`."""
    if len(row) == 2 and row[0].endswith(":") and not row[1].endswith(":"):
        return True
    return any(
        _kind(cell) and _kind(cell) == _kind(under) and not _YEAR.fullmatch(cell)
        for cell, under in zip(row, below, strict=False)
    )
