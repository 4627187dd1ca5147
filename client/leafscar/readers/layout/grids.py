"""Finds tables, and the column of each cell by where it stands. So a blank cell moves no figure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, pairwise
from operator import attrgetter
from statistics import median

from leafscar.readers.layout.cells import (
    LONGEST_NAME,
    MOST_COLUMNS,
    aligned,
    heading,
    is_amount,
    is_like_any,
    joined,
    unused,
    written,
)
from leafscar.readers.layout.hyphens import wrapped
from leafscar.readers.layout.rows import LABEL, Block, Box, Row, Run, drop, rules_between, text_of

_LEADER = re.compile(r"(?<![. ])(?: ?\.){4,}+$")
_LEADS_ON = re.compile(r"(?:[,&/-]|\b(?:and|or|of|in|on|to|the|for|from|by|with|at))$", re.IGNORECASE)
_OF_WHOLE_TABLE = re.compile(r"\(.*\)|.*,")  # "(in millions)", or "As of June 30,".
_NO_NAME = re.compile(r"\. \. \.|\d{5}")  # A line of a table of contents, or a value on a form.
_YEAR = re.compile(r"(19|20)\d\d")
_STATEMENT_ROWS = 7
_WIDEST_DROP, _NEXT_LINE, _BESIDE = 4, 1.5, 0.85  # Ems.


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
        for rows in (stretch for block in blocks for stretch in _stretches(block)):
            carried, self._header = self._header, []
            above, head, body = _parts(rows)
            if (
                len(rows[0]) > 1
                and _is_tabular([*head, *body])
                and (table := self._table(head, body, carried, rules))
            ):
                lines += [*map(text_of, above), *table]
            else:
                lines += (line for row in rows for line in text_of(row).split("\n"))
                self._header = carried if all(_may_be_a_cell(row, carried) for row in rows) else []
        return lines

    def _table(self, head: list[Row], body: list[Row], carried: Row, rules: Sequence[Box]) -> list[str]:
        if not (columns := _columns(body)):
            return []
        if _fits(carried, columns) and not _is_own_header(head, body, carried, rules):
            head, body = [carried], head + body
            columns = _columns(body) or columns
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
        is_named = sum(map(bool, names)) * 2 >= len(names)
        if not (is_named and (head[0] is carried or _is_header(head, body, names, columns, rules))):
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
    return len(grid) >= _STATEMENT_ROWS and sum(bool(_YEAR.search(name)) for name in names[1:]) > 1


def _may_be_a_cell(row: Row, header: Row) -> bool:
    """Whether it may be a lone cell under a name. A heading, a sentence or another table ends the table."""
    return (
        len(row) == 1
        and not row[0].bold
        and [name.size for name in header if name.overlaps(row[0])] == [row[0].size]
    )


def _has_amount(row: Row) -> bool:
    """A number that leads its row is a label."""
    return any(map(is_amount, row[1:] or [cell for cell in row if not LABEL.fullmatch(cell.text)]))


def _is_divided(row: Row) -> bool:
    """Whether it is divided into cells, and not only into a clause's number and its text."""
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
    amounts = list(filter(is_amount, fullest[1:]))
    for at in range(start + 1, len(rows)):
        above, row = rows[at - 1], rows[at]
        if (down := drop(above, row)) > _WIDEST_DROP or len(row) > MOST_COLUMNS:
            break
        if len(row) == 1:
            if isinstance(row[0], Block) or row[0].size > 1.2 * fullest[0].size:  # As a heading is.
                break
            if sum(map(row[0].overlaps, fullest)) > (2 if amounts and len(fullest) > 3 else 1):
                break
            goes_on = row[0].text[0].islower() or row[0].left > fullest[0].right
            if end == at and down < _NEXT_LINE and goes_on:
                end += 1
            continue
        if end < at and _is_at_odds(row, fullest):
            break
        if not _has_amount(row):  # It may be the header of another table.
            is_apart = 0 < widest * 1.4 < down or (row[0].bold and not above[0].bold)
            names_amounts = any(cell.overlaps(amount) for cell in row for amount in amounts)
            if names_amounts and (is_apart or end < at or len(row) > len(fullest)):
                break
            if not amounts and is_apart and at > start + 1 and (row[0].bold or down > 2.5):
                break
        amounts = list(filter(is_amount, row[1:])) or amounts
        end, fullest, widest = at + 1, max(fullest, row, key=len), max(widest, down)
    return end


def _is_at_odds(row: Row, other: Row) -> bool:
    """Whether a cell of either lies across two of the other's."""
    return any(sum(map(cell.overlaps, b)) > 1 for a, b in ((row, other), (other, row)) for cell in a)


def _parts(rows: Sequence[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """What stands above a table of figures, the lines of its header, and its body. Any other is all body."""
    data = next((at for at, row in enumerate(rows) if any(map(is_amount, row))), 0)
    if not data or not any(map(_has_amount, rows)):
        return [], [], list(rows)
    top = max(range(data), key=lambda at: len(rows[at]))
    if any(cell.text.endswith(":") or ": " in cell.text for cell in rows[top][:-1]):
        return [], [], list(rows)  # The fields of a form.
    amounts = [cell for row in rows[data:] for cell in row[1:] if is_amount(cell)]
    bottom, stub = top + 1, min((row[0] for row in rows[data : data + 3]), key=attrgetter("left"))
    if top > 2 and len(rows[0]) >= len(rows[top]) - 1:
        return [], [], list(rows)  # Rows of words, and a stray figure far down.
    while top and ":" not in text_of(above := rows[top - 1]):
        if above[0].left <= stub.right and drop(above, rows[top]) > _BESIDE:
            break
        top -= 1
    while bottom < min(data, top + 4) and any(
        cell.overlaps(each) for cell in rows[bottom] for each in amounts
    ):
        is_tight = drop(*rows[bottom - 1 : bottom + 1]) < min(
            0.9 * drop(*rows[bottom : bottom + 2]), _NEXT_LINE
        )
        if not (is_tight or rows[bottom][0].left > stub.right or rows[top][0].left > stub.right):
            break
        bottom += 1
    return list(rows[:top]), list(rows[top:bottom]), list(rows[bottom:])


def _is_tabular(rows: Sequence[Row]) -> bool:
    """False for a list, a form's labels with their answers, or words that were spaced out to fill their lines."""
    divided = [row for row in rows if len(row) > 1]
    listed = sum(
        len(row) == 2 and bool(LABEL.fullmatch(row[0].text)) and not _has_amount(row) for row in divided
    )
    labelled = sum(row[0].text.endswith(":") for row in divided)
    is_list = listed == len(divided) or (listed * 2 > len(divided) and bool(LABEL.fullmatch(rows[0][0].text)))
    words = [cell.text for row in divided for cell in row[1:]]
    is_justified = (
        sum(word.isalpha() and word.islower() for word in words) * 2 > len(words) and not rows[0][0].bold
    )
    return bool(divided) and not is_list and not is_justified and labelled * 2 <= len(divided)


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
    if not 1 < len(columns) <= MOST_COLUMNS or across * 4 > sum(map(len, rows)):
        return []
    return sorted(columns, key=lambda column: column.left)


def _fits(header: Row, columns: Sequence[Run]) -> bool:
    """Whether each column lines up with a different column of the last table."""
    matches = [[at for at, name in enumerate(header) if name.overlaps(column)] for column in columns]
    places = [each[0] for each in matches if len(each) == 1]
    return len(set(places)) == len(places) >= max(2, len(columns) - 1)


def _is_own_header(head: list[Row], body: list[Row], carried: Row, rules: Sequence[Box]) -> bool:
    """Whether rows that line up with the last table begin with its names again, or with new ones."""
    rows = head + body
    if any(map(is_amount, rows[0])):
        return False
    amounts = filter(is_amount, (cell for row in body for cell in row))
    names_amounts = any(name.overlaps(each) for each in amounts for row in head for name in row)
    is_repeat = any(name.text.startswith(rows[0][0].text) for name in carried)
    return names_amounts or is_repeat or _is_bolder(rows) or _is_underlined(rows, rules)


def _is_marked(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether a table of words sets its first row apart as a header, or is too wide to be a list of terms."""
    if (
        len(rows) < 2
        or any(map(is_amount, rows[0]))
        or all(_wraps(*pair, rows, rules) for pair in pairwise(rows))
    ):
        return False
    if _is_bolder(rows):
        return True
    if any(cell.text.endswith(":") or cell.text[0].isdigit() or len(cell.text) > 40 for cell in rows[0]):
        return False
    is_lettered = not any(cell.text[0].islower() for cell in rows[0])
    return len(rows) > 2 and is_lettered and (len(rows[0]) > 2 or _is_set_apart(rows, rules))


def _is_header(
    head: list[Row], body: list[Row], names: Sequence[str], columns: Sequence[Run], rules: Sequence[Box]
) -> bool:
    """False for the first row of data, or of a list of terms. A wrong name is worse than none."""
    if any(len(name) > LONGEST_NAME or _NO_NAME.search(name) for name in names):
        return False
    if any(
        names.count(name) > 1 and " " in name and not _YEAR.search(name)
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


def _is_bolder(rows: Sequence[Row]) -> bool:
    return all(cell.bold for cell in rows[0]) and not all(cell.bold for row in rows for cell in row)


def _is_set_apart(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether the first row stands out: by its type, a line, or a column of nothing but figures under it."""
    are_figures = len(rows) > 3 and all(map(_has_amount, rows[1:]))
    return _is_bolder(rows) or _is_underlined(rows, rules) or are_figures


def _is_underlined(rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    ruled = [_is_ruled(*pair, rules) for pair in pairwise(rows)]
    return any(ruled[:2]) and sum(ruled) * 2 <= len(ruled)


def _wraps(above: Row, row: Row, rows: Sequence[Row], rules: Sequence[Box]) -> bool:
    """Whether a line of a header goes on with the one above it."""
    is_alike = above[0].bold == row[0].bold
    return (
        is_alike
        and not _is_ruled(above, row, rules)
        and drop(above, row) < min(0.85 * _widest_drop(rows[:4]), _NEXT_LINE)
    )


def _widest_drop(rows: Sequence[Row]) -> float:
    return max((drop(*pair) for pair in pairwise(rows)), default=0)


def _is_ruled(above: Row, row: Row, rules: Sequence[Box]) -> bool:
    """Whether a line divides the two rows. One under a word, or under a figure, does not count."""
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
        return under[-1] if len(under) > 1 and is_amount(cell) else under[0]
    return min(range(len(columns)), key=lambda at: abs(columns[at].left - cell.left))


def _is_new_label(above: str, label: str) -> bool:
    """Whether either is a heading among the rows, and they are not two lines of one label."""
    if above.endswith(":") or not above:
        return bool(above)
    return label[0].isupper() and not label.startswith("AND ") and not _LEADS_ON.search(above)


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
    leads_in = False  # Whether it has only begun, with a tall cell that the others are centred beside.
    for at, row in enumerate(rows):
        places = [_place(cell, columns) for cell in row]
        is_label = bool(at) and is_of_figures and not places[0] and drops[at - 1] >= _BESIDE
        is_apart = is_label and _is_new_label(grid[-1][0], row[0].text)
        if not at or ruled[at - 1] or (taken and has_amounts[at]) or is_apart:
            goes_on = False
        elif drops[at - 1] < max(within_rules, _BESIDE) or leads_in:
            goes_on = True
        elif places[0]:
            is_tight = drops[at - 1] < min(0.9 * widest, _NEXT_LINE)
            is_nearer_below = at < len(drops) and drops[at] < 0.9 * drops[at - 1]
            goes_on = not is_nearer_below and (
                is_tight or row[0].text[0].islower() or (is_of_figures and len(row) == 1)
            )
        else:
            is_short = len(row) < len(rows[at - 1]) or len(rows[at - 1]) == 1
            goes_on = row[0].text[0].islower() and is_short and drops[at - 1] < _NEXT_LINE
        if not goes_on:
            grid.append([""] * len(columns))
        leads_in = not grid[-1][0] and at < len(drops) and drops[at] < min(0.9 * widest, _NEXT_LINE)
        taken = has_amounts[at] or (taken and goes_on)
        for place, cell in zip(places, row, strict=True):
            grid[-1][place] = wrapped(grid[-1][place], _LEADER.sub("", cell.text))
    return grid
