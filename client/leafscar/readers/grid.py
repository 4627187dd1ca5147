"""A table's cells in their columns. A row holds only those with text, so an empty stretch costs nothing."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace

from leafscar.readers import limits
from leafscar.readers.draft import Draft


@dataclass(slots=True)
class Cell:
    text: str
    column: int = -1
    """From 0. If it is not given, `lay_out` takes the next that is free."""
    columns: int = 1
    rows: int = 1
    bold: bool = False
    heads: bool = False
    """The file says that it is a column's name."""
    repeated: bool = False
    """It is merged down from the row above."""

    @property
    def end(self) -> int:
        return self.column + self.columns


Row = list[Cell]


def lay_out(draft: Draft, rows: Iterable[tuple[int, Row]], hidden: Container[int] = ()) -> Iterator[Row]:
    """Takes numbered rows, and repeats a merged cell in each row that it spans. A gap is one empty row."""
    spanning: list[tuple[int, Cell]] = []  # With the number of the first row below each.
    last = None
    for number, own in rows:
        if last is not None and number > last + 1:
            yield []
        last = number
        spanning = [(end, cell) for end, cell in spanning if end > number]
        draft.repeat(len(spanning))
        above = sorted((cell for _, cell in spanning), key=lambda cell: cell.column)
        row = [cell for cell in _placed(own, above) if cell.text]
        limits.check_count(row[-1].end if row else 0, limits.MAX_COLUMNS, "columns in a table")
        spanning += [(number + cell.rows, cell) for cell in own if cell.rows > 1]
        if number in hidden:
            continue
        if not row or not all(cell.repeated for cell in row):  # Else the row above is merely tall.
            yield row
        spanning = [(end, cell if cell.repeated else replace(cell, repeated=True)) for end, cell in spanning]


def _placed(own: Row, above: Row) -> Iterator[Cell]:
    column = 0
    above.reverse()
    for cell in own:
        while above and above[-1].column <= max(column, cell.column):
            column = max(column, above[-1].end)
            yield above.pop()
        if cell.column < 0:
            cell.column = column
        column = cell.end
        yield cell
    yield from reversed(above)
