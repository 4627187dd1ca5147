"""Finds the column of each cell by where it stands. So a blank cell moves no figure."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, pairwise
from statistics import median

from leafscar.readers.layout.cells import (
    MOST_COLUMNS,
    has_amount,
    is_amount,
)
from leafscar.readers.layout.hyphens import wrapped
from leafscar.readers.layout.rows import (
    BESIDE,
    NEXT_LINE,
    Box,
    Row,
    Run,
    drop,
    is_ruled,
)

_LEADER = re.compile(r"(?<![. ])(?: ?\.){4,}+$")
_LEADS_ON = re.compile(r"(?:[,&/-]|\b(?:and|or|of|in|on|to|the|for|from|by|with|at))$", re.IGNORECASE)


def columns_of(rows: Sequence[Row]) -> list[Run]:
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
    if not 1 < len(columns) <= MOST_COLUMNS or across * 4 > sum(map(len, rows)):
        return []
    return sorted(columns, key=lambda column: column.left)


def place_of(cell: Run, columns: Sequence[Run]) -> int:
    """A cell that lies across columns goes in the first, or the last if it is a figure."""
    if under := [
        at for at, column in enumerate(columns) if column.left < cell.right and cell.left < column.right
    ]:
        return under[-1] if len(under) > 1 and is_amount(cell) else under[0]
    return min(range(len(columns)), key=lambda at: abs(columns[at].left - cell.left))


def grid_of(rows: Sequence[Row], columns: Sequence[Run], rules: Sequence[Box]) -> list[list[str]]:
    """The text of each cell, with the lines that it wraps onto."""
    drops = [drop(*pair) for pair in pairwise(rows)]
    ruled = [is_ruled(*pair, rules) for pair in pairwise(rows)]
    across_rules = list(compress(drops, ruled))
    has_amounts, widest = list(map(has_amount, rows)), max(drops, default=0)
    is_of_figures = sum(has_amounts) * 3 > len(rows)
    has_rules = across_rules and (not is_of_figures or len(across_rules) * 3 > len(rows))
    within_rules = 0.9 * median(across_rules) if has_rules else 0
    grid: list[list[str]] = []
    taken = False  # Whether the row has its figures.
    leads_in = False  # Whether it has only begun, with a tall cell that the others are centred beside.
    for at, row in enumerate(rows):
        places = [place_of(cell, columns) for cell in row]
        is_label = bool(at) and is_of_figures and not places[0] and drops[at - 1] >= BESIDE
        is_apart = is_label and _is_new_label(grid[-1][0], row[0].text)
        if not at or ruled[at - 1] or (taken and has_amounts[at]) or is_apart:
            goes_on = False
        elif drops[at - 1] < max(within_rules, BESIDE) or leads_in:
            goes_on = True
        elif places[0]:
            is_tight = drops[at - 1] < min(0.9 * widest, NEXT_LINE)
            is_nearer_below = at < len(drops) and drops[at] < 0.9 * drops[at - 1]
            goes_on = not is_nearer_below and (
                is_tight or row[0].text[0].islower() or (is_of_figures and len(row) == 1)
            )
        else:
            is_short = len(row) < len(rows[at - 1]) or len(rows[at - 1]) == 1
            goes_on = row[0].text[0].islower() and is_short and drops[at - 1] < NEXT_LINE
        if not goes_on:
            grid.append([""] * len(columns))
        leads_in = not grid[-1][0] and at < len(drops) and drops[at] < min(0.9 * widest, NEXT_LINE)
        taken = has_amounts[at] or (taken and goes_on)
        for place, cell in zip(places, row, strict=True):
            grid[-1][place] = wrapped(grid[-1][place], _LEADER.sub("", cell.text))
    return grid


def _is_new_label(above: str, label: str) -> bool:
    """Whether either is a heading among the rows, and they are not two lines of one label."""
    if above.endswith(":") or not above:
        return bool(above)
    return label[0].isupper() and not label.startswith("AND ") and not _LEADS_ON.search(above)
