"""Tables as text. Each row names its columns, so that it means the same in whatever chunk it lands."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, islice, zip_longest
from statistics import median_high

from leafscar.readers.draft import Draft, one_line

Row = list[str]

_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?\d[\d.,' ]*[%€)]?")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b.*")
_YEAR = re.compile(r"(19|20)\d\d")
_NO_VALUE = re.compile(r"\W*|#?n/?a|none|null|nil|tb[acd]|unknown|pending", re.IGNORECASE)


def write_table(draft: Draft, cells: Iterable[Sequence[str]], *, headed: bool = True) -> None:
    """Writes `Name: Ada | Fee: 12` for each row, and whatever stands above the header as it is.

    `headed` is false where the format could have marked a header row, and does not.
    """
    for _, table in groupby(_by_table(map(_tidy, cells)), key=lambda numbered: numbered[0]):
        _write_one(draft, (row for _, row in table), headed)


def _by_table(rows: Iterable[Row]) -> Iterator[tuple[int, Row]]:
    """Numbers each row by its table. A sheet may hold several, with blank rows between them."""
    number, top = 0, list[Row]()
    for block in (group for filled, group in groupby(rows, key=bool) if filled):
        sample = list(islice(block, _SAMPLE_ROWS))
        if _starts_another(top, sample):
            number, top = number + 1, []
        top = (top + sample)[:_SAMPLE_ROWS]
        yield from ((number, row) for row in chain(sample, block))


def _starts_another(top: list[Row], block: list[Row]) -> bool:
    """Whether a block has a header of its own: names where the table so far, and the next row, have numbers."""
    if (new := _header_position(block)) is None or (old := _header_position(top)) is None:
        return False
    names = block[new]
    if names == top[old] or any(_kind(name) or _NO_VALUE.fullmatch(name) for name in filter(None, names)):
        return False
    return all(
        any(name and _kind(cell) for name, cell in zip(names, row, strict=False))
        for row in (top[old + 1], block[new + 1])
    )


def _write_one(draft: Draft, rows: Iterator[Row], headed: bool) -> None:
    sample = list(islice(rows, _SAMPLE_ROWS))
    position = _header_position(sample) if headed or not _is_list_of_terms(sample) else None
    header = [] if position is None else sample[position]
    names = _qualified(header, sample[position - 1]) if position else header
    start = 0 if position is None else position + 1
    for row in sample[: position or 0]:
        draft.write(" ".join(filter(None, row)) + "\n")
    for row in chain(sample[start:], rows):
        if row != header:  # A printed report repeats it on every page.
            named = (f"{name}: {cell}" if name else cell for name, cell in _pairs(names, row) if cell)
            draft.write(" | ".join(named) + "\n")
    draft.write("\n")


def _is_list_of_terms(rows: list[Row]) -> bool:
    """Labels down the left and their values on the right, as in a term sheet, and not a column of figures."""
    is_short_and_narrow = len(rows) < _SAMPLE_ROWS and max(map(len, rows)) == 2
    return is_short_and_narrow and not all(_kind(row[-1]) for row in rows[1:])


def _qualified(header: Row, above: Row) -> Row:
    """Where names repeat, as quarters do, the cells that span them from above tell them apart."""
    named = list(filter(None, header))
    if len(set(named)) == len(named) or _filled(above) < 2:
        return header
    spans: Iterator[str] = accumulate([*above, *[""] * len(header)], lambda left, cell: cell or left)
    return [
        name if span == name else f"{span} {name}".strip() for name, span in zip(header, spans, strict=False)
    ]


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
