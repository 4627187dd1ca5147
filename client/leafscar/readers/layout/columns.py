"""Finds columns of prose. A table has gutters too, but its lines do not run on into one another."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median

from leafscar.readers.layout.rows import LABEL, Box, Row, Run, drop, rules_between

_NARROWEST, _WIDE_BAND = 6, 3.5  # Ems.
_MOST_GUTTERS = 8
_SHORTEST_LINE = 12  # Characters.
_TALLEST_CELL = 6  # Lines. A table's cells are drawn in turn too.


def mark_flows(runs: Sequence[Run], drawn: Sequence[Run]) -> None:
    """Most programs draw one column and then the next, which tells them apart however narrow their gutter is.

    `drawn` is the page's lines in that order.
    """
    flow = 0
    for at, line in enumerate(drawn):
        flow += at > 0 and _opens_a_column(
            drawn[max(0, at - _TALLEST_CELL) : at], drawn[at : at + _TALLEST_CELL]
        )
        line.flow = flow
    if not flow:
        return
    height = attrgetter("y")
    lines = sorted(drawn, key=height)
    for run in runs:
        at, middle = bisect_left(lines, run.y, key=height), (run.left + run.right) / 2
        run.flow = min(
            lines[max(0, at - _MOST_GUTTERS) : at + _MOST_GUTTERS],
            key=lambda line: abs(line.y - run.y) + max(0, line.left - middle, middle - line.right),
        ).flow


def _opens_a_column(before: Sequence[Run], after: Sequence[Run]) -> bool:
    last, first = before[-1], after[0]
    if first.y - last.y < _TALLEST_CELL * last.size or first.left - last.left < _NARROWEST * last.size:
        return False
    gutter = first.left - 2 * first.size
    ours, theirs = (
        [each for each in before if each.left < gutter],
        [each for each in after if each.left > gutter],
    )
    return len(ours) == _TALLEST_CELL and len(theirs) > 1 and _runs_on(ours) and _runs_on(theirs)


def _runs_on(lines: Sequence[Run]) -> bool:
    """The lines are long, and some go on with a sentence, as far as their script shows that."""
    are_long = sum(map(_is_long, lines)) * 2 >= len(lines)
    return are_long and any(line.text[0].isalpha() and not line.text[0].isupper() for line in lines)


def in_order(rows: list[Row], rules: Sequence[Box]) -> list[list[Row]]:
    """The page's blocks as they are read: across a column, and down it, before the next."""
    if not any(cell.flow for row in rows for cell in row):
        return _by_gutters(rows, rules, _MOST_GUTTERS)
    flows: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        for flow in {cell.flow for cell in row}:
            flows[flow].append([cell for cell in row if cell.flow == flow])
    return [block for flow in sorted(flows) for block in _by_gutters(flows[flow], rules, _MOST_GUTTERS)]


def _by_gutters(rows: list[Row], rules: Sequence[Box], tries: int) -> list[list[Row]]:
    for tried, x in enumerate(_gutters(rows)[:tries], 1):
        blocks: list[list[Row]] = [[]]
        for stretch in _stretches(rows, x):
            left = [cells for row in stretch if (cells := [cell for cell in row if cell.left < x])]
            right = [cells for row in stretch if (cells := [cell for cell in row if cell.left >= x])]
            if _are_columns(left, right) and not _is_ruled(stretch, rules, x):
                blocks += [left, right, []]
            else:
                blocks[-1] += stretch
        if len(blocks) > 1:
            return [each for block in blocks if block for each in _by_gutters(block, rules, tries - tried)]
    return [rows]


def _gutters(rows: Sequence[Row]) -> list[float]:
    """Just left of where several lines begin, well within the page."""
    cells = [cell for row in rows for cell in row]
    margin = min((cell.left for cell in cells), default=0)
    edges = Counter(
        round(cell.left - cell.size / 3)
        for cell in cells
        if cell.left - margin > _NARROWEST * cell.size and (_is_long(cell) or LABEL.fullmatch(cell.text))
    )
    return sorted(x for x, lines in edges.most_common(_MOST_GUTTERS) if lines > 1)


def _stretches(rows: Sequence[Row], x: float) -> Iterator[list[Row]]:
    """Divided wherever text crosses `x`, or a wide band of white crosses the page."""
    for _, group in groupby(rows, key=lambda row: any(cell.left < x < cell.right for cell in row)):
        stretch: list[Row] = []
        for row in group:
            if stretch and drop(stretch[-1], row) > _WIDE_BAND:
                yield stretch
                stretch = []
            stretch.append(row)
        yield stretch


def _are_columns(left: Sequence[Row], right: Sequence[Row]) -> bool:
    if len(left) < 2 or len(right) < 2 or left[0][0].y < right[-1][0].y:
        return False
    ours, theirs = ([_unlabelled(row) for row in side] for side in (left, right))
    if sum(len(row) > 1 for row in ours) * 2 > len(ours):
        return False  # The gutter lies within a table.
    flowing = _is_prose([row[0] for row in ours]) + _is_prose([row[0] for row in theirs])
    fewer, more = sorted(({round(row[0].y) for row in side} for side in (left, right)), key=len)
    return flowing == 2 or (flowing == 1 and len(fewer) > 3 and len(fewer & more) * 3 < len(fewer))


def _unlabelled(row: Row) -> Row:
    return row[1:] if len(row) > 1 and LABEL.fullmatch(row[0].text) else row


def _is_long(cell: Run) -> bool:
    return len(cell.text) >= _SHORTEST_LINE and any(map(str.isalpha, cell.text))


def _is_prose(lines: Sequence[Run]) -> bool:
    """Its lines fill the column, and go on with a sentence. Where script has no case, they must fill it well."""
    if sum(map(_is_long, lines)) * 2 < len(lines):
        return False
    start, end = min(line.left for line in lines), max(line.right for line in lines)
    filled = [(line.right - start) / (end - start or 1) for line in lines[:-1]]
    if not any(character.islower() for line in lines for character in line.text):
        return len(lines) > 2 and median(filled) > 0.85 and end - start > 12 * lines[0].size
    wrapped = sum(
        share > 0.6 and (below.text[0].islower() or (line.text.rpartition(" ")[2].islower() and share > 0.9))
        for (line, below), share in zip(pairwise(lines), filled, strict=True)
    )
    return wrapped * 3 >= len(filled) and any(line.text[0].islower() for line in lines)


def _is_ruled(rows: Sequence[Row], rules: Sequence[Box], x: float) -> bool:
    """As the rows of a table are, however much prose its cells hold."""
    within = rules_between(rules, rows[-1][0].y, rows[0][0].y)
    return len({round(rule.bottom) for rule in within if rule.left < x + 1 and x - 1 < rule.right}) > 1
