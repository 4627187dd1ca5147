"""Tables that have a line around each cell. The lines say what a cell is, however its text wraps or spans."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from leafscar.readers.layout.cells import LONGEST_NAME, MOST_COLUMNS, is_amount, is_like_any, unused, written
from leafscar.readers.layout.hyphens import wrapped
from leafscar.readers.layout.rows import Block, Box, Page, Row, Run, rules_between

_TOUCH, _DOUBLE = 2.5, 4.5  # Points: between lines that meet, and between those that make one border.
_MOST_LINES = 1000  # More are a drawing.
_TALLEST_CELL, _TALLEST_HEADER = 30, 4  # Lines; rows.


class _Span(NamedTuple):
    rows: range
    columns: range


_Cells = dict[_Span, list[Run]]


class _Lattice:
    def __init__(self, walls: Sequence[Box], rules: Sequence[Box]) -> None:
        self.xs = _edges(
            [wall.left for wall in walls], [x for rule in rules for x in (rule.left, rule.right)]
        )
        self.depths = _edges(
            [-rule.top for rule in rules], [-y for wall in walls for y in (wall.top, wall.bottom)]
        )
        self._walls, self._rules = defaultdict[int, list[Box]](list), defaultdict[int, list[Box]](list)
        for wall in walls:
            self._walls[bisect_right(self.xs, wall.left) - 1].append(wall)
        for rule in rules:
            self._rules[bisect_right(self.depths, -rule.top) - 1].append(rule)

    def span_of(self, run: Run) -> _Span | None:
        x, y = (run.left + run.right) / 2, run.y + run.size / 3
        if not (self.xs[0] < x < self.xs[-1] and self.depths[0] < -y < self.depths[-1]):
            return None
        right, bottom = bisect_left(self.xs, x), bisect_left(self.depths, -y)
        left, top = right - 1, bottom - 1
        while left and not self._is_walled(left, y):
            left -= 1
        while right + 1 < len(self.xs) and not self._is_walled(right, y):
            right += 1
        while top and not self._is_ruled(top, x):
            top -= 1
        while bottom + 1 < len(self.depths) and not self._is_ruled(bottom, x):
            bottom += 1
        return _Span(range(top, bottom), range(left, right))

    def _is_walled(self, edge: int, y: float) -> bool:
        return any(wall.bottom < y < wall.top for wall in self._walls[edge])

    def _is_ruled(self, edge: int, x: float) -> bool:
        return any(rule.left < x < rule.right for rule in self._rules[edge])


class Lattices:
    """Reads a document's pages in turn, since a table may go on from one to the next without its header."""

    def __init__(self) -> None:
        self._open: tuple[list[float], list[str]] = [], []
        """The edges and names of the columns of a table that ended the last page."""
        self.repeated: list[str] = []
        """The names, and the cells that span rows, of the last page's tables."""

    def collapsed(self, rows: list[Row], page: Page) -> list[Row]:
        """The rows, with a block in the place of each such table."""
        (xs, names), self._open = self._open, ([], [])
        self.repeated = []
        for lattice in _lattices(page):
            cells: _Cells = defaultdict(list)
            rest = [others for row in rows if (others := list(_sorted_into(cells, row, lattice)))]
            top, bottom = -lattice.depths[0], -lattice.depths[-1]
            place = sum(row[0].y > top for row in rest)
            is_alike = len(xs) == len(lattice.xs) and all(
                abs(a - b) < _DOUBLE for a, b in zip(xs, lattice.xs, strict=True)
            )
            carried = names if is_alike and not place else []
            if not _is_table(cells, len(lattice.xs) - 1, goes_on=bool(carried)):
                continue
            names_given, lines = _lines(cells, len(lattice.xs) - 1, carried)
            self.repeated += (name for each in names_given for name in each)
            self.repeated += (_text(runs) for span, runs in cells.items() if len(span.rows) > 1)
            first = next(iter(cells.values()))[0]
            block = Block("\n".join(lines), lattice.xs[0], lattice.xs[-1], top, first.size, flow=first.flow)
            rows = [*rest[:place], [block], *rest[place:]]
            if not rest or rest[-1][0].y > bottom:
                self._open = lattice.xs, names_given[-1]
        return rows


def _lattices(page: Page) -> Iterator[_Lattice]:
    """Each set of lines that touch one another, from the smallest, which may lie within a frame."""
    if not page.walls or max(len(page.walls), len(page.rules)) > _MOST_LINES:
        return
    groups: list[tuple[list[Box], set[Box]]] = []
    for wall in page.walls:
        near = rules_between(page.rules, wall.bottom - _TOUCH, wall.top + _TOUCH)
        if rules := {rule for rule in near if rule.left - _TOUCH < wall.left < rule.right + _TOUCH}:
            met = [group for group in groups if not rules.isdisjoint(group[1])]
            groups = [group for group in groups if rules.isdisjoint(group[1])]
            groups.append(
                (
                    [wall, *(each for walls, _ in met for each in walls)],
                    rules.union(*(each for _, each in met)),
                )
            )
    found = (_Lattice(walls, list(rules)) for walls, rules in groups)
    divided = (each for each in found if 2 < len(each.xs) <= MOST_COLUMNS + 1 and len(each.depths) > 1)
    yield from sorted(divided, key=lambda each: each.depths[-1] - each.depths[0])


def _edges(lines: Sequence[float], ends: Sequence[float]) -> list[float]:
    """Where the lines lie, and how far those across them reach, since a table may be open at its sides."""
    edges = [min(*lines, *ends)]
    for place in (*sorted(lines), max(ends)):
        if place - edges[-1] > _DOUBLE:
            edges.append(place)
    return edges


def _sorted_into(cells: _Cells, row: Row, lattice: _Lattice) -> Iterator[Run]:
    """Gives back what lies outside."""
    for run in row:
        if span := lattice.span_of(run):
            cells[span].append(run)
        else:
            yield run


def _is_table(cells: _Cells, width: int, *, goes_on: bool) -> bool:
    """False for a frame around prose, or around rows that have no lines between them."""
    height = len({span.rows.start for span in cells})
    if height < 2 - goes_on or all(len(span.columns) == width for span in cells):
        return False
    if any(len(runs) > _TALLEST_CELL or sum(map(is_amount, runs)) > 1 for runs in cells.values()):
        return False
    stubs = (runs for span, runs in cells.items() if not span.columns.start and len(runs) > 1)
    return height > 3 or all(any(run.text[0].islower() for run in runs) for runs in stubs)


def _lines(cells: _Cells, width: int, carried: list[str]) -> tuple[list[list[str]], list[str]]:
    """The names of its columns under each of its headers, and its text."""
    by_row: dict[int, _Cells] = defaultdict(dict)
    for span, runs in cells.items():
        for at in span.rows:
            by_row[at][span] = runs
    rows = [by_row[at] for at in sorted({span.rows.start for span in cells})]
    starts = [at for at in range(1, len(rows) - 1) if _is_another_header(*rows[at - 1 : at + 2])]
    headers, lines = [], []
    for start, end in pairwise([0, *starts, len(rows)]):
        names, more = _table(rows[start:end], width, [] if start else carried)
        headers.append(names)
        lines += more
    return headers, lines


def _is_another_header(above: _Cells, row: _Cells, below: _Cells) -> bool:
    return len(row) > 2 and all(_weights([row])) and not any(_weights([above, below])) and _are_names(row)


def _weights(rows: Sequence[_Cells]) -> list[bool]:
    return [run.bold for row in rows for runs in row.values() for run in runs]


def _table(rows: Sequence[_Cells], width: int, carried: list[str]) -> tuple[list[str], list[str]]:
    titles = next((at for at, row in enumerate(rows) if not _is_across(row, width)), 0)
    end = titles + _header_height(rows[titles:], width, goes_on=bool(carried))
    names = _names(rows[titles:end], width) if end > titles else carried or [""] * width
    lines = [_text(runs) for row in rows[:titles] for runs in row.values()]
    used = set[str]()
    for row in rows[end:]:
        spans = sorted(row, key=lambda span: span.columns.start)
        named = ["" if _is_across(row, width) else _name(span, names) for span in spans]
        lines.append(written(named, [_text(row[span]) for span in spans]))
        used.update(named)
    return names, lines + (unused(names, used) if end > titles else [])


def _name(span: _Span, names: Sequence[str]) -> str:
    """A label such as "Total" may reach across several columns. What any other such cell is, is not known."""
    under = [names[at] for at in span.columns]
    return under[0] if len(set(under)) == 1 or not span.columns.start else ""


def _is_across(row: _Cells, width: int) -> bool:
    return all(len(span.columns) == width for span in row)


def _header_height(rows: Sequence[_Cells], width: int, *, goes_on: bool) -> int:
    """0 unless its first rows plainly name the columns. A wrong name is worse than none."""
    height = 1
    while height < len(rows) and any(
        len(span.columns) > 1 or span in rows[height] for span in rows[height - 1]
    ):
        if not _are_names(rows[height]) or height == _TALLEST_HEADER:
            break
        height += 1
    head, body = rows[:height], rows[height:]
    if not body or not all(map(_are_names, head)) or sum(map(bool, _names(head, width))) < max(width - 1, 2):
        return 0
    if any(bold := _weights(head)):
        return height if all(bold) and (width > 2 or not all(_weights(body))) else 0
    if any(len(span.columns) > 1 for span in body[0]) and not _is_across(body[0], width):
        return 0  # The boxes of a form.
    below = [_text(runs) for row in body for runs in row.values()]
    if any(is_like_any(_text(runs), below) for runs in head[-1].values()):
        return 0
    over_figures = any(not _are_names({span: runs}) for span, runs in body[0].items())
    return height if width > 2 and (over_figures or (len(body) > 1 and not goes_on)) else 0


def _are_names(row: _Cells) -> bool:
    texts = [(_text(runs), runs[0]) for runs in row.values()]
    return not any(
        len(text) > LONGEST_NAME or text.endswith(":") or is_amount(first) for text, first in texts
    )


def _names(head: Sequence[_Cells], width: int) -> list[str]:
    cells = {span: runs for row in head for span, runs in row.items()}
    return [
        " ".join(_text(runs) for span, runs in cells.items() if at in span.columns) for at in range(width)
    ]


def _text(runs: Sequence[Run]) -> str:
    return reduce(wrapped, (run.text for run in runs))
