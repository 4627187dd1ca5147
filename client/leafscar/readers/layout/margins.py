"""Takes running heads and feet out of the sentences that cross pages.

Only page numbers are dropped. Any other such line is kept the first time that it comes, between two sentences.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leafscar.readers.layout.rows import Page, Row, drop, text_of

_MARGIN = 0.15  # Of the page's height.
_MOST_LINES, _REACH = 4, 2  # In a head; pages, since left and right ones may differ.
_APART = 1.7  # Ems.
_NUMBER = re.compile(r"(\d{1,9})")
_FOLIO = re.compile(r"[-–—\[( ]*(\d{1,4}( ?/ ?\d{1,4}| of \d{1,4})?|[ivx]{1,6})[-–—\]) ]*")
_PAGE_NUMBER = re.compile(
    r"[-–—|·, ]*\b(page|p\.|seite|página|pagina) ?\d+( ?(of|/|von|de|sur) ?\d+)?\b", re.I
)
_ENDED = re.compile(r"""[.!?:;。！？]["”’')\]]?(\^\S+)?$| \| """)


@dataclass
class Parts:
    head: list[str]
    body: list[Row]
    foot: list[str]


def divide(pages: Sequence[Page]) -> list[Parts]:
    edges = [(_edge(page, page.rows), _edge(page, page.rows[::-1])) for page in pages]
    seen: set[str] = set()

    def news(rows: Sequence[Row], nearby: Sequence[Row]) -> Iterator[str]:
        constant = {cell.text for row in nearby for cell in row}  # Such as a year, or an account's number.
        for row in rows:
            words = (
                cell.text for cell in row if cell.text in constant or not _is_folio(cell.text, len(pages))
            )
            cells = (_PAGE_NUMBER.sub("", each) for each in words)
            if (line := " ".join(cells).strip()) and line not in seen:
                seen.add(line)
                yield line

    parts = []
    for at, page in enumerate(pages):
        near = [n for n in range(max(0, at - _REACH), min(len(pages), at + _REACH + 1)) if n != at]
        top, bottom = (
            _running(rows, edges[at][side], {n - at: edges[n][side] for n in near})
            for side, rows in enumerate((page.rows, page.rows[::-1]))
        )
        end = len(page.rows) - bottom
        if top >= end:
            top, end = 0, len(page.rows)
        heads, feet = ([row for n in near for row in edges[n][side]] for side in (0, 1))
        head, foot = list(news(page.rows[:top], heads)), [*news(page.rows[end:], feet), *page.notes]
        parts.append(Parts(head, page.rows[top:end], foot))
    return parts


def placed(bodies: Sequence[Sequence[str]], parts: Sequence[Parts]) -> Iterator[list[str]]:
    """Each page's lines. A head takes the first break between sentences, and a foot the last."""
    is_open = False
    waiting: list[str] = []
    for number, (body, part) in enumerate(zip(bodies, parts, strict=True), 1):
        lines, head = list(body), waiting + part.head
        goes_on = number < len(bodies) and bool(bodies[number])
        if head or part.foot:
            breaks = [at for at, line in enumerate(lines, 1) if _ENDED.search(line)]
            breaks = ([0] if not is_open else []) + breaks + ([len(lines)] if not goes_on else [])
            waiting = [] if breaks else head + part.foot
            if breaks:
                lines[breaks[-1] : breaks[-1]] = part.foot
                lines[breaks[0] : breaks[0]] = head
        is_open = bool(body) and not _ENDED.search(body[-1])
        yield lines


def _is_folio(text: str, pages: int) -> bool:
    """A large number that rises with the pages is more likely an invoice's."""
    return bool(_FOLIO.fullmatch(text)) and all(int(n) <= max(999, pages) for n in _NUMBER.findall(text))


def _edge(page: Page, rows: Sequence[Row]) -> list[Row]:
    """Those of the first rows that lie in a margin."""
    margin = _MARGIN * (page.box.top - page.box.bottom)
    return [
        row for row in rows[:_MOST_LINES] if not page.box.bottom + margin < row[0].y < page.box.top - margin
    ]


def _running(rows: Sequence[Row], edge: Sequence[Row], others: dict[int, list[Row]]) -> int:
    """How many rows come again on the pages nearby, and stand apart from the text, as a table's header does not."""
    count = 0
    for at, row in enumerate(edge):
        if not any(_repeats(row, other, step) for step, theirs in others.items() for other in theirs):
            break
        following = rows[at + 1 : at + 3]
        if not following or _is_apart(row, following):
            count = at + 1
    return count


def _is_apart(row: Row, following: Sequence[Row]) -> bool:
    gap = abs(drop(row, following[0]))
    if len(row) > 1 and len(following[0]) > 1 and gap < 2 * _APART:
        return False
    spacing = abs(drop(*following)) if len(following) > 1 else 0
    spacing *= spacing < 2 * _APART  # Else the page has only one line.
    return (
        gap > 2 * _APART
        or gap > max(_APART, 1.3 * spacing)
        or (gap > _APART and row[0].size < following[0][0].size)
    )


def _repeats(row: Row, other: Row, step: int) -> bool:
    """At the same height and in the same words, but for numbers that count the pages."""
    if abs(row[0].y - other[0].y) > 1.5 * row[0].size:
        return False
    ours, theirs = (_NUMBER.split(text_of(each)) for each in (row, other))
    if ours[::2] != theirs[::2]:
        return all(len(each) == 1 and not each[0].strip("ivx") for each in (ours, theirs))
    return all(int(new) - int(old) in (0, step) for old, new in zip(ours[1::2], theirs[1::2], strict=True))
