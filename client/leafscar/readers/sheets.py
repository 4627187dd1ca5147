"""A spreadsheet's sheet as a section, whichever format it was saved in."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from openpyxl.utils import get_column_letter

from leafscar.readers.draft import Draft, comment, listed, one_line
from leafscar.readers.grid import Row, lay_out
from leafscar.readers.side_by_side import write_grid

Place = tuple[int, int]
"""A row and a column, from 0."""

_PRINT_CODE = re.compile(
    r'&(?:"[^"]*"|K[\w+-]{6}|\d+|[A-Z])'
)  # A font, a place, or a field such as the page number.


@dataclass
class Sheet:
    """All but the name may be filled in while the rows are read, so long as it is ahead of them."""

    name: str
    merges: dict[Place, Place] = field(default_factory=dict)
    """From the first cell of each to the last."""
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    comments: dict[int, list[tuple[int, str, str]]] = field(default_factory=dict)
    """The column, author and text of those in each row."""


def write_sheet(draft: Draft, sheet: Sheet, rows: Iterable[tuple[int, Row]]) -> None:
    shown = _Shown(sheet)
    draft.section(sheet.name)
    write_grid(draft, lay_out(draft, shown.rows(rows), sheet.hidden_rows), sheet.hidden_columns)
    draft.paragraph("\n".join(shown.comments()))
    if left_out := shown.left_out():
        draft.notices.append(f"In the sheet {sheet.name}, hidden cells are left out: {left_out}.")


def margin_text(printed: str) -> str:
    """The words in the header or footer of a printed sheet. "Page 1 of 2" alone is none."""
    text = one_line("&".join(_PRINT_CODE.sub(" ", part) for part in printed.split("&&")))
    return "" if re.fullmatch(r"\W*(?:page)?\W*(?:of)?\W*", text, re.IGNORECASE) else text


def note_hidden(draft: Draft, what: str, names: list[str]) -> None:
    if names:
        draft.notices.append(f"Its hidden {what} are left out: {listed(names)}.")


class _Shown:
    """What a sheet shows, and what it does not."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._subjects: dict[int, str] = {}
        self._lost_rows: list[str] = []
        self._lost_columns: set[int] = set()

    def rows(self, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        sheet = self._sheet
        for number, row in rows:
            if sheet.merges:
                for cell in row:
                    last_row, last_column = sheet.merges.get((number, cell.column), (number, cell.end - 1))
                    cell.rows, cell.columns = last_row - number + 1, last_column - cell.column + 1
            if row and number in sheet.hidden_rows:
                self._lost_rows.append(str(number + 1))
            if sheet.hidden_columns:
                lost = {
                    cell.column
                    for cell in row
                    if sheet.hidden_columns.issuperset(range(cell.column, cell.end))
                }
                self._lost_columns |= lost
                row = [cell for cell in row if cell.column not in lost]
            if number in sheet.comments:
                self._subjects[number] = " | ".join(cell.text for cell in row)
            yield number, row

    def comments(self) -> Iterator[str]:
        sheet = self._sheet
        for number in sorted(sheet.comments.keys() - sheet.hidden_rows):
            for column, author, text in sheet.comments[number]:
                text = text.removeprefix(f"{author}:")  # Excel starts a note so.
                if text.strip() and column not in sheet.hidden_columns:
                    remark = comment(text, author, self._subjects.get(number, ""))
                    yield f"{get_column_letter(column + 1)}{number + 1}: {remark}"

    def left_out(self) -> str:
        columns = [get_column_letter(column + 1) for column in sorted(self._lost_columns)]
        kinds = (("row", self._lost_rows), ("column", columns))
        return "; ".join(
            f"{kind}{'s' if len(names) > 1 else ''} {listed(names)}" for kind, names in kinds if names
        )
