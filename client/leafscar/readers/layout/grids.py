"""Finds tables, and the column of each cell by where it stands. So a blank cell moves no figure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from leafscar.readers.draft import Draft
from leafscar.readers.layout.hyphens import wrapped
from leafscar.readers.layout.rows import LABEL, Box, Row, Run, drop, rules_between, text_of
from leafscar.readers.tables import write_table

_AMOUNT = re.compile(
    r"""(?! (19|20)\d\d(\^\S+)?$ | \d\d?\.\d\d?\.\d{2,4}$ )
        [-+−–(]? ([$€£¥]|[A-Z]{3}[ ])? [ ]? [-−(]? \.? \d [\d.,'’ ]* [%)]* [ ]? (CR|DR|[-€*])? (\^\S+)?""",
    re.VERBOSE,
)
_LEADER = re.compile(r"(?: ?\.){4,}$")
_WIDEST_DROP, _NEXT_LINE = 4, 1.5  # Ems.
_MOST_COLUMNS = 60


class Tables:
    """Reads a document's pages in turn, since a table may go on from one to the next without its header."""

    def __init__(self) -> None:
        self._header: Row = []
        """Of the table that was last read, with each name as wide as its column."""

    def lines(self, blocks: Sequence[Sequence[Row]], rules: Sequence[Box]) -> list[str]:
        lines: list[str] = []
        for rows in (stretch for block in blocks for stretch in _stretches(block)):
            carried, self._header = [] if lines else self._header, []
            above, head, body = _parts(rows)
            if _is_tabular([*head, *body]) and (table := self._table(head, body, carried, rules)):
                lines += [*map(text_of, above), *table]
            else:
                lines += map(text_of, rows)
        return lines

    def _table(self, head: list[Row], body: list[Row], carried: Row, rules: Sequence[Box]) -> list[str]:
        if not (columns := _columns(body)):
            return []
        if not head and _fits(carried, columns):
            head = [carried]
        elif not head and not any(map(_has_amount, body[:2])) and _is_marked(body, rules):
            height = next(
                at for at, row in enumerate(body) if at and not _wraps(body[at - 1], row, body, rules)
            )
            head, body = body[:height], body[height:]
            columns = _columns(body) or columns
        if len(head) + len(body) < 2:
            return []
        names = _name(columns, head)
        grid = _grid(body, columns, rules)
        if sum(map(bool, names)) * 2 < len(names):  # A wrong name is worse than none.
            rows = [[cell.text for cell in row] for row in head if row is not carried] + grid
            is_sure = len(rows) > 2 or len(body) > len(grid)
            return [" | ".join(filter(None, row)) for row in rows] if is_sure else []
        self._header = [replace(each, text=name) for each, name in zip(columns, names, strict=True) if name]
        write_table(draft := Draft(), [names, *grid])
        return draft.text().strip().split("\n")


def _is_amount(cell: Run) -> bool:
    return bool(_AMOUNT.fullmatch(cell.text))


def _has_amount(row: Row) -> bool:
    """A number that leads its row is a label."""
    return any(map(_is_amount, row[1:] or [cell for cell in row if not LABEL.fullmatch(cell.text)]))


def _is_divided(row: Row) -> bool:
    """Into cells, and not only into a clause's number and its text."""
    return len(row) > 2 or (len(row) == 2 and not (LABEL.fullmatch(row[0].text) and len(row[1].text) > 40))


def _stretches(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Each row alone, but for those that may make one table."""
    start = 0
    while start < len(rows):
        end = _end_of_table(rows, start) if _is_divided(rows[start]) else start + 1
        yield rows[start:end]
        start = end


def _end_of_table(rows: Sequence[Row], start: int) -> int:
    end, fullest, widest = start + 1, rows[start], 0.0
    amounts = list(filter(_is_amount, fullest[1:]))
    for at in range(start + 1, len(rows)):
        above, row = rows[at - 1], rows[at]
        if (down := drop(above, row)) > _WIDEST_DROP or len(row) > _MOST_COLUMNS:
            break
        if len(row) == 1:
            if sum(map(row[0].overlaps, fullest)) > (2 if amounts and len(fullest) > 3 else 1):
                break
            goes_on = row[0].text[0].islower() or row[0].left > fullest[0].right
            if end == at and down < _NEXT_LINE and goes_on:
                end += 1
            continue
        if not _has_amount(row):  # It may be the header of another table.
            is_apart = 0 < widest * 1.4 < down or (row[0].bold and not above[0].bold)
            names_amounts = any(cell.overlaps(amount) for cell in row for amount in amounts)
            if names_amounts and (is_apart or end < at or len(row) > len(fullest)):
                break
            if not amounts and is_apart and at > start + 1 and (row[0].bold or down > 2.5):
                break
        amounts = list(filter(_is_amount, row[1:])) or amounts
        end, fullest, widest = at + 1, max(fullest, row, key=len), max(widest, down)
    return end


def _parts(rows: Sequence[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """What stands above a table of figures, the lines of its header, and its body. Any other is all body."""
    data = next((at for at, row in enumerate(rows) if _has_amount(row)), 0) if len(rows) > 1 else 0
    if not data:
        return [], [], list(rows)
    top = max(range(data), key=lambda at: len(rows[at]))
    if any(cell.text.endswith(":") or ": " in cell.text for cell in rows[top][:-1]):
        return [], [], list(rows)  # The fields of a form.
    amounts = [cell for row in rows[data:] for cell in row[1:] if _is_amount(cell)]
    bottom, stub = top + 1, rows[data][0]
    if top > 2 and len(rows[0]) >= len(rows[top]) - 1:
        return [], [], list(rows)  # Rows of words, and a stray figure far down.
    while top and rows[top - 1][0].left > stub.right and ":" not in text_of(rows[top - 1]):
        top -= 1
    while bottom < min(data, top + 4) and any(
        cell.overlaps(each) for cell in rows[bottom] for each in amounts
    ):
        is_tight = drop(rows[bottom - 1], rows[bottom]) < 0.9 * drop(rows[bottom], rows[bottom + 1])
        if not (is_tight or rows[bottom][0].left > stub.right or rows[top][0].left > stub.right):
            break
        bottom += 1
    return list(rows[:top]), list(rows[top:bottom]), list(rows[bottom:])


def _is_tabular(rows: Sequence[Row]) -> bool:
    """And not a list, or a form's labels with their answers."""
    divided = [row for row in rows if len(row) > 1]
    listed = sum(
        len(row) == 2 and bool(LABEL.fullmatch(row[0].text)) and not _has_amount(row) for row in divided
    )
    labelled = sum(row[0].text.endswith(":") for row in divided)
    is_list = listed == len(divided) or (listed * 2 > len(divided) and bool(LABEL.fullmatch(rows[0][0].text)))
    return bool(divided) and not is_list and labelled * 2 <= len(divided)


def _columns(rows: Sequence[Row]) -> list[Run]:
    """As wide as their cells. There are none if many cells lie across them, as the words of prose do."""
    columns: list[Run] = []
    across = 0
    for cell in (cell for row in sorted(rows, key=len, reverse=True) for cell in row):
        match [column for column in columns if column.overlaps(cell)]:
            case []:
                columns.append(replace(cell))
            case [column]:
                column.left, column.right = min(column.left, cell.left), max(column.right, cell.right)
            case _:
                across += 1
    if not 1 < len(columns) <= _MOST_COLUMNS or across * 4 > sum(map(len, rows)):
        return []
    return sorted(columns, key=lambda column: column.left)


def _fits(header: Row, columns: Sequence[Run]) -> bool:
    """Whether each column lines up with its own one of the last page's, and holds the same kind of thing."""
    matches = [[at for at, name in enumerate(header) if name.overlaps(column)] for column in columns]
    places = [each[0] for each in matches if len(each) == 1]
    return len(set(places)) == len(places) >= max(2, len(columns) - 1) and any(map(_is_amount, columns))


def _is_marked(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether a table of words sets its first row apart as a header, or is too wide to be a list of terms."""
    if len(rows) < 2 or all(_wraps(*pair, rows, rules) for pair in pairwise(rows)):
        return False
    if all(cell.bold for cell in rows[0]) and not all(cell.bold for cell in rows[-1]):
        return True
    if any(cell.text.endswith(":") or cell.text[0].isdigit() or len(cell.text) > 40 for cell in rows[0]):
        return False
    ruled = [_is_ruled(*pair, rules) for pair in pairwise(rows)]
    is_lettered = not any(cell.text[0].islower() for cell in rows[0])
    return len(rows) > 2 and is_lettered and (len(rows[0]) > 2 or (ruled[0] and not any(ruled[1:])))


def _wraps(above: Row, row: Row, rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether a line of a header goes on with the one above it."""
    return not _is_ruled(above, row, rules) and drop(above, row) < 0.85 * _widest_drop(rows[:4])


def _widest_drop(rows: Sequence[Row]) -> float:
    return max((drop(*pair) for pair in pairwise(rows)), default=0)


def _is_ruled(above: Row, row: Row, rules: Sequence[Box]) -> bool:
    """Off from one another. A line under a word, or under a figure, does not count."""
    start, end = row[0].left + 1, row[0].right + row[0].size
    between = rules_between(rules, row[0].y + row[0].size / 2, above[0].y - above[0].size / 6)
    return any(
        rule.left < start < rule.right and (rule.left < start - 2 or rule.right > end) for rule in between
    )


def _name(columns: list[Run], head: Sequence[Row]) -> list[str]:
    """The name of each column. One that is blank all the way down is added."""
    fullest = max(head, key=len, default=[])
    free = [column for column in columns if not any(map(column.overlaps, fullest))]
    for name in [each for each in fullest if not any(map(each.overlaps, columns))]:
        columns.append(replace(name, text=""))
    columns.sort(key=lambda column: column.left)
    for column in free:
        # Figures are set flush right, so they may stand clear to the right of their name. Words are to its left.
        at = next(at for at, each in enumerate(columns) if each is column)
        sides = (at - 1, at + 1) if _is_amount(column) else (at + 1, at - 1) if at else ()
        if (
            side := next((n for n in sides if 0 <= n < len(columns) and not columns[n].text), None)
        ) is not None:
            blank = columns.pop(side)
            column.left, column.right = min(column.left, blank.left), max(column.right, blank.right)
    names = [""] * len(columns)
    for row in head:
        for at, name in _spread(row, columns, spans=len(row) < len(fullest) and row[0].y > fullest[0].y):
            names[at] = wrapped(names[at], name.text)
    return names


def _spread(row: Row, columns: Sequence[Run], *, spans: bool) -> Iterator[tuple[int, Run]]:
    """Each name with each column under it. One that `spans` may be centred between two."""
    for name in row:
        under = [at for at, column in enumerate(columns) if column.overlaps(name)]
        if not under:
            right = sum(column.left < name.left for column in columns)
            under = [right - 1, right] if spans and 1 < right < len(columns) else [_place(name, columns)]
        yield from ((at, name) for at in under)


def _place(cell: Run, columns: Sequence[Run]) -> int:
    """A cell that lies across columns goes in the first, or the last if it is a figure."""
    if under := [
        at for at, column in enumerate(columns) if column.left < cell.right and cell.left < column.right
    ]:
        return under[-1] if len(under) > 1 and _is_amount(cell) else under[0]
    return min(range(len(columns)), key=lambda at: abs(columns[at].left - cell.left))


def _grid(rows: Sequence[Row], columns: Sequence[Run], rules: Sequence[Box]) -> list[list[str]]:
    """The text of each cell, with the lines that it wraps onto."""
    drops = [drop(*pair) for pair in pairwise(rows)]
    ruled = [_is_ruled(*pair, rules) for pair in pairwise(rows)]
    across_rules = [down for down, is_ruled in zip(drops, ruled, strict=True) if is_ruled]
    has_amounts, widest = list(map(_has_amount, rows)), max(drops, default=0)
    is_of_figures = sum(has_amounts) * 3 > len(rows)
    has_rules = across_rules and (not is_of_figures or len(across_rules) * 3 > len(rows))
    within_rules = 0.9 * median(across_rules) if has_rules else 0
    grid: list[list[str]] = []
    taken = False  # Whether the row has its figures.
    for at, row in enumerate(rows):
        places = [_place(cell, columns) for cell in row]
        if not at or ruled[at - 1] or (taken and has_amounts[at]):
            goes_on = False
        elif drops[at - 1] < within_rules:
            goes_on = True
        elif places[0]:
            is_tight = drops[at - 1] < min(0.9 * widest, _NEXT_LINE)
            goes_on = is_tight or row[0].text[0].islower() or (is_of_figures and len(row) == 1)
        else:
            is_short = len(row) < len(rows[at - 1]) or len(rows[at - 1]) == 1
            goes_on = row[0].text[0].islower() and is_short and drops[at - 1] < _NEXT_LINE
        if not goes_on:
            grid.append([""] * len(columns))
        taken = has_amounts[at] or (taken and goes_on)
        for place, cell in zip(places, row, strict=True):
            grid[-1][place] = wrapped(grid[-1][place], _LEADER.sub("", cell.text))
    return grid
