"""Runs of text to rows: what stands on one baseline, divided into cells at each wide gap."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from leafscar.readers.draft import one_line, raised, struck

LABEL = re.compile(r"\d{1,3}(\.\d{1,2})*\.?|\(?(\d{1,2}|[a-zA-Z]|[ivxl]{1,6})[.)]|[^\w\s]")
"""What numbers a clause or marks an item of a list."""

_SPACE, _GUTTER, _SAME_LINE, _SAME_FIELD = 0.15, 0.8, 0.4, 0.7  # Ems.
NEXT_LINE, BESIDE = 1.5, 0.85  # A smaller `drop` leads to the next line of a text, or stays on the same one.
_LONGEST_SCRIPT = 12
_NEIGHBOURS = 200  # Keeps a page of countless specks from taking quadratic time.
_BLANK = re.compile(r"\s*[_.…]{3,}\s*")
_CURRENCIES, _CLOSERS = frozenset("$€£¥"), frozenset((")", "%", ")%", "%)"))


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


@dataclass(slots=True)
class Run:
    """Text in one style on one baseline."""

    text: str
    left: float
    right: float
    y: float
    size: float
    bold: bool = False
    struck: bool = False
    flow: int = 0
    """Which of the page's columns it is in, where the order of drawing shows that."""

    def overlaps(self, other: "Run | Box") -> bool:
        """Seen from above."""
        return self.left < other.right and other.left < self.right


class Block(Run):
    """Finished lines, which keep a place on the page for what they were made from."""


Row = list[Run]
"""Its cells, from the left."""


@dataclass
class Page:
    rows: list[Row]
    box: Box
    rules: Sequence[Box] = ()
    """The level lines that are drawn on it, from the bottom up."""
    notes: list[str] = field(default_factory=list)
    """Text that belongs to no row, such as a comment or a watermark."""
    walls: Sequence[Box] = ()
    """The upright lines, from the left."""
    is_plain: bool = False
    """Its layout would have lost or doubled text, so it is given as plain lines."""


def rows_of(runs: Sequence[Run], walls: Sequence[Box] = ()) -> list[Row]:
    """From the top down. `walls` are the upright lines, from the left, which divide cells however close."""
    _seat_scripts(sorted(runs, key=attrgetter("y")))
    lines: list[list[Run]] = []
    for run in sorted(runs, key=attrgetter("y"), reverse=True):
        if lines and _is_on(lines[-1], run):
            lines[-1].append(run)
        else:
            lines.append([run])
    return [[_cell(group) for group in _groups(line, walls)] for line in lines]


def text_of(row: Row) -> str:
    return " ".join(cell.text for cell in row)


def drop(upper: Row, lower: Row) -> float:
    """From one baseline to the other, in ems."""
    return (upper[0].y - lower[0].y) / max(upper[0].size, lower[0].size)


def rules_between(rules: Sequence[Box], low: float, high: float) -> Sequence[Box]:
    key = attrgetter("bottom")
    return rules[bisect_left(rules, low, key=key) : bisect_right(rules, high, key=key)]


def is_ruled(above: Row, row: Row, rules: Sequence[Box]) -> bool:
    """Whether a line divides the two rows. One under a word, or under a figure, does not count."""
    start, end = row[0].left + 1, row[0].right + row[0].size
    between = rules_between(rules, row[0].y + row[0].size / 2, above[0].y - above[0].size / 6)
    return any(
        rule.left < start < rule.right and (rule.left < start - 2 or rule.right > end) for rule in between
    )


def has_wall(walls: Sequence[Box], left: float, right: float, run: Run) -> bool:
    """Whether one crosses the run's line there. The side of a tick box or of a letter's box is too short."""
    key = attrgetter("left")
    within = walls[bisect_left(walls, left, key=key) : bisect_right(walls, right, key=key)]
    return bool(within) and any(
        wall.bottom < run.y < wall.top and wall.top - wall.bottom > 2 * run.size for wall in within
    )


def _is_on(line: Sequence[Run], run: Run) -> bool:
    """The answers in a form may be printed well off the line of their labels."""
    if (down := (line[0].y - run.y) / min(run.size, line[0].size)) <= _SAME_LINE or down > _SAME_FIELD:
        return down <= _SAME_LINE
    return any(each.text.rstrip(" _.").endswith(":") for each in (run, *line[:_NEIGHBOURS]))


def _seat_scripts(runs: list[Run]) -> None:
    """Puts what is raised or lowered, and a paragraph's large initial, on the line that it is read with."""
    heights = [run.y for run in runs]

    @cache
    def hosts(y: float, size: float) -> list[Run]:
        low, high = bisect_left(heights, y - size * 1.2), bisect_left(heights, y - size / 6)
        start, end = bisect_right(heights, y + size / 6), bisect_right(heights, y + size * 0.8)
        return runs[max(low, high - _NEIGHBOURS) : high] + runs[start : min(end, start + _NEIGHBOURS)][::-1]

    for run in (each for each in runs if len(each.text) <= _LONGEST_SCRIPT):
        for host in hosts(y := run.y, size := run.size):
            is_beside = host.left - size < run.right and run.left < host.right + size
            if is_beside and (_is_script(run, host) or (host.y > y and _opens(run, host))):
                if host.y < y:
                    run.text = run.text.replace(run.text.strip(), raised(run.text.strip()))
                run.y, run.size = host.y, host.size
                break


def _is_script(run: Run, host: Run) -> bool:
    after, before = (run.left - host.right) / host.size, (host.left - run.right) / host.size
    if abs(run.y - host.y) > 0.7 * host.size or not (-0.25 < after < 0.4 or -0.25 < before < 0.6):
        return False
    is_glued_digit = run.y > host.y and abs(after) < _SPACE and run.text.strip().isdigit()
    return run.size < 0.9 * host.size or (is_glued_digit and run.size <= host.size)


def _opens(initial: Run, line: Run) -> bool:
    is_large_letter = len(initial.text.strip()) == 1 and initial.size > 2 * line.size
    return is_large_letter and -0.5 < (line.left - initial.right) / line.size < _GUTTER


def _groups(line: list[Run], walls: Sequence[Box]) -> Iterator[list[Run]]:
    """The runs of each cell. Accounts set `$` and `)` apart from their figure, so that the digits line up."""
    line.sort(key=attrgetter("left"))
    group: list[Run] = []
    for at, run in enumerate(line):
        if _BLANK.fullmatch(run.text) and at + 1 < len(line) and line[at + 1].left < run.right - run.size / 2:
            continue  # The line of a form, which its answer is printed on.
        is_walled = group and walls and has_wall(walls, group[-1].right - 1, run.left + 1, run)
        if is_walled or (group and not _goes_on(group, run, is_last=run is line[-1])):
            yield group
            group = []
        group.append(run)
    yield group or line


def _goes_on(group: Sequence[Run], run: Run, *, is_last: bool) -> bool:
    last, text = group[-1], run.text.strip()
    if run.flow != last.flow or (text == "$" and not is_last and not last.text.rstrip()[-1].isalpha()):
        return False
    if len(group) == 1 and last.text.strip() in _CURRENCIES and text[0] in "0123456789(-–—":
        last.right, run.text = run.left, run.text.lstrip()
    elif text in _CLOSERS and last.text[-1].isdigit() and run.left - last.right < _GUTTER * run.size:
        run.left, run.text = last.right, run.text.lstrip()
    is_after_stop = last.text.rstrip()[-1] in ".:;?" and last.right - group[0].left > 12 * last.size
    return run.left - last.right < (1 + is_after_stop) * _GUTTER * max(run.size, last.size)


def _cell(runs: list[Run]) -> Run:
    first, parts, right = runs[0], [], runs[0].left
    if len(runs) == 1 and not first.struck:
        first.text = one_line(first.text)
        return first
    for is_struck, group in groupby(runs, attrgetter("struck")):
        text = ""
        for run in group:
            text += f" {run.text}" if run.left - right > _SPACE * run.size else run.text
            right = max(right, run.right)
        parts.append(struck(text) if is_struck else text)
    return Run(
        one_line("".join(parts)),
        first.left,
        right,
        first.y,
        first.size,
        all(run.bold for run in runs),
        flow=first.flow,
    )
