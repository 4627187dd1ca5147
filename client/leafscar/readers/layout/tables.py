"""Writes cells that line up as the rows of a table, each figure with the name of its column."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from leafscar.readers.layout import headers
from leafscar.readers.layout.cells import (
    YEAR,
    aligned,
    has_amount,
    heading,
    joined,
    unused,
    written,
)
from leafscar.readers.layout.grids import columns_of, grid_of
from leafscar.readers.layout.rows import (
    Box,
    Row,
    text_of,
)
from leafscar.readers.layout.stretches import is_tabular, stretches

_OF_WHOLE_TABLE = re.compile(r"\(.*\)|.*,")  # "(in millions)", or "As of June 30,".
_STATEMENT_ROWS = 7


class Tables:
    """Reads a document's pages in turn, since a table may go on without its header, on the next or after a gap."""

    def __init__(self) -> None:
        self._header: Row = []
        """Of the table that was last read, with each name as wide as its column."""
        self.repeated: list[str] = []
        """The names that the last page's rows were given."""
        self._above: list[str] = []
        """The names that stand once, above the rows that were last written on this page."""

    def lines(self, blocks: Sequence[Sequence[Row]], rules: Sequence[Box]) -> list[str]:
        lines: list[str] = []
        self.repeated, self._above = [], []
        for rows in (stretch for block in blocks for stretch in stretches(block)):
            carried, self._header = self._header, []
            above, head, body = headers.parts(rows)
            if (
                len(rows[0]) > 1
                and is_tabular([*head, *body])
                and (table := self._table(head, body, carried, rules))
            ):
                lines += [*map(text_of, above), *table]
            else:
                lines += (line for row in rows for line in text_of(row).split("\n"))
                self._header = carried if all(_may_be_a_cell(row, carried) for row in rows) else []
        return lines

    def _table(self, head: list[Row], body: list[Row], carried: Row, rules: Sequence[Box]) -> list[str]:
        if not (columns := columns_of(body)):
            return []
        if headers.fits(carried, columns) and not headers.is_own_header(head, body, carried, rules):
            head, body = [carried], head + body
            columns = columns_of(body) or columns
        elif not head and not any(map(has_amount, body[:2])) and headers.is_marked(body, rules):
            height = next(
                at for at, row in enumerate(body) if at and not headers.wraps(body[at - 1], row, body, rules)
            )
            head, body = body[:height], body[height:]
            columns = columns_of(body) or columns
        if len(head) + len(body) < 2:
            return []
        names = headers.name_columns(columns, head)
        grid = grid_of(body, columns, rules)
        is_named = sum(map(bool, names)) * 2 >= len(names)
        if not (is_named and (head[0] is carried or headers.is_header(head, body, names, columns, rules))):
            rows = [[cell.text for cell in row] for row in head if row is not carried] + grid
            is_sure = len(rows) > 2 or len(body) > len(grid) or is_named
            return list(map(joined, rows)) if is_sure else []
        units = [names[0]] if _OF_WHOLE_TABLE.fullmatch(names[0]) else []
        names[0] = "" if units else names[0]
        self._header = [replace(each, text=name) for each, name in zip(columns, names, strict=True) if name]
        self.repeated += names
        goes_on = head[0] is carried and names == self._above
        self._above = names if goes_on or _is_statement(names, grid) else []
        if self._above:
            return units + ([] if goes_on else heading(names)) + list(map(aligned, grid))
        used = {name for row in grid for name in compress(names, row)}
        return (
            units
            + [written(names, row) for row in grid]
            + ([] if head[0] is carried else unused(names, used))
        )


def _is_statement(names: Sequence[str], grid: Sequence[Sequence[str]]) -> bool:
    """Figures by period are read as a whole. Named in each row, they would be half as long again."""
    return len(grid) >= _STATEMENT_ROWS and sum(bool(YEAR.search(name)) for name in names[1:]) > 1


def _may_be_a_cell(row: Row, header: Row) -> bool:
    """Whether it may be a lone cell under a name. A heading, a sentence or another table ends the table."""
    return (
        len(row) == 1
        and not row[0].bold
        and [name.size for name in header if name.overlaps(row[0])] == [row[0].size]
    )
