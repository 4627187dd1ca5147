"""Tells a table's header from its body, and names each column. A wrong name is worse than none."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

from leafscar.readers.layout.cells import (
    LONGEST_NAME,
    YEAR,
    has_amount,
    is_amount,
    is_like_any,
)
from leafscar.readers.layout.grids import place_of
from leafscar.readers.layout.hyphens import wrapped
from leafscar.readers.layout.rows import (
    BESIDE,
    NEXT_LINE,
    Box,
    Row,
    Run,
    drop,
    is_ruled,
    text_of,
)

_NO_NAME = re.compile(r"\. \. \.|\d{5}")  # A line of a table of contents, or a value on a form.


def parts(rows: Sequence[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """What stands above a table of figures, the lines of its header, and its body. Any other is all body."""
    data = next((at for at, row in enumerate(rows) if any(map(is_amount, row))), 0)
    if not data or not any(map(has_amount, rows)):
        return [], [], list(rows)
    top = max(range(data), key=lambda at: len(rows[at]))
    if any(cell.text.endswith(":") or ": " in cell.text for cell in rows[top][:-1]):
        return [], [], list(rows)  # The fields of a form.
    amounts = [cell for row in rows[data:] for cell in row[1:] if is_amount(cell)]
    bottom, stub = top + 1, min((row[0] for row in rows[data : data + 3]), key=attrgetter("left"))
    if top > 2 and len(rows[0]) >= len(rows[top]) - 1:
        return [], [], list(rows)  # Rows of words, and a stray figure far down.
    while top and ":" not in text_of(above := rows[top - 1]):
        if above[0].left <= stub.right and drop(above, rows[top]) > BESIDE:
            break
        top -= 1
    while bottom < min(data, top + 4) and any(
        cell.overlaps(each) for cell in rows[bottom] for each in amounts
    ):
        is_tight = drop(*rows[bottom - 1 : bottom + 1]) < min(
            0.9 * drop(*rows[bottom : bottom + 2]), NEXT_LINE
        )
        if not (is_tight or rows[bottom][0].left > stub.right or rows[top][0].left > stub.right):
            break
        bottom += 1
    return list(rows[:top]), list(rows[top:bottom]), list(rows[bottom:])


def fits(header: Row, columns: Sequence[Run]) -> bool:
    """Whether each column lines up with a different column of the last table."""
    matches = [[at for at, name in enumerate(header) if name.overlaps(column)] for column in columns]
    places = [each[0] for each in matches if len(each) == 1]
    return len(set(places)) == len(places) >= max(2, len(columns) - 1)


def is_own_header(head: list[Row], body: list[Row], carried: Row, rules: Sequence[Box]) -> bool:
    """Whether rows that line up with the last table begin with its names again, or with new ones."""
    rows = head + body
    if any(map(is_amount, rows[0])):
        return False
    amounts = filter(is_amount, (cell for row in body for cell in row))
    names_amounts = any(name.overlaps(each) for each in amounts for row in head for name in row)
    is_repeat = any(name.text.startswith(rows[0][0].text) for name in carried)
    return names_amounts or is_repeat or _is_bolder(rows) or _is_underlined(rows, rules)


def is_marked(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether a table of words sets its first row apart as a header, or is too wide to be a list of terms."""
    if (
        len(rows) < 2
        or any(map(is_amount, rows[0]))
        or all(wraps(*pair, rows, rules) for pair in pairwise(rows))
    ):
        return False
    if _is_bolder(rows):
        return True
    if any(cell.text.endswith(":") or cell.text[0].isdigit() or len(cell.text) > 40 for cell in rows[0]):
        return False
    is_lettered = not any(cell.text[0].islower() for cell in rows[0])
    return len(rows) > 2 and is_lettered and (len(rows[0]) > 2 or _is_set_apart(rows, rules))


def is_header(
    head: list[Row], body: list[Row], names: Sequence[str], columns: Sequence[Run], rules: Sequence[Box]
) -> bool:
    """False for the first row of data, or of a list of terms."""
    if any(len(name) > LONGEST_NAME or _NO_NAME.search(name) for name in names):
        return False
    if any(
        names.count(name) > 1 and " " in name and not YEAR.search(name)
        for name in (cell.text for cell in head[-1])
    ):
        return False  # Several names stand so close that they came as one.
    if _is_bolder(rows := head + body):
        return True
    below = [cell.text for row in body for cell in row]
    if any(is_like_any(name.text, below) for row in head for name in row):
        return False
    if any(is_amount(column) and not name for name, column in zip(names[1:], columns[1:], strict=True)):
        return _is_underlined(rows, rules)
    return len(columns) > 2 or not all(names) or _is_set_apart(rows, rules)


def wraps(above: Row, row: Row, rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether a line of a header goes on with the one above it."""
    is_alike = above[0].bold == row[0].bold
    return (
        is_alike
        and not is_ruled(above, row, rules)
        and drop(above, row) < min(0.85 * _widest_drop(rows[:4]), NEXT_LINE)
    )


def name_columns(columns: list[Run], head: Sequence[Row]) -> list[str]:
    """The name of each column. One that is blank all the way down is added."""
    fullest = max(head, key=len, default=[])
    free = [column for column in columns if not any(map(column.overlaps, fullest))]
    for name in [each for each in fullest if not any(map(each.overlaps, columns))]:
        columns.append(replace(name, text=""))
    columns.sort(key=lambda column: column.left)
    for column in free:
        # Figures are set flush right, so they may stand clear to the right of their name. Words are to its left.
        at = next(at for at, each in enumerate(columns) if each is column)
        sides = (at - 1, at + 1) if is_amount(column) else (at + 1, at - 1) if at else ()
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


def _is_bolder(rows: Sequence[Row]) -> bool:
    return all(cell.bold for cell in rows[0]) and not all(cell.bold for row in rows for cell in row)


def _is_set_apart(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether the first row stands out: by its type, a line, or a column of nothing but figures under it."""
    are_figures = len(rows) > 3 and all(map(has_amount, rows[1:]))
    return _is_bolder(rows) or _is_underlined(rows, rules) or are_figures


def _is_underlined(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    ruled = [is_ruled(*pair, rules) for pair in pairwise(rows)]
    return any(ruled[:2]) and sum(ruled) * 2 <= len(ruled)


def _widest_drop(rows: Sequence[Row]) -> float:
    return max((drop(*pair) for pair in pairwise(rows)), default=0)


def _spread(row: Row, columns: Sequence[Run], *, spans: bool) -> Iterator[tuple[int, Run]]:
    """Each name with each column under it. One that `spans` may be centred between two."""
    for name in row:
        under = [at for at, column in enumerate(columns) if column.overlaps(name)]
        if not under:
            right = sum(column.left < name.left for column in columns)
            under = [right - 1, right] if spans and 1 < right < len(columns) else [place_of(name, columns)]
        yield from ((at, name) for at in under)
