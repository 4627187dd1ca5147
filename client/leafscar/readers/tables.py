"""Tables as text. Each row names its columns, so that it means the same in whatever chunk it lands."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice, takewhile

from leafscar.readers.draft import Draft
from leafscar.readers.grid import Row
from leafscar.readers.headers import SAMPLE_ROWS, Columns, Header, find_header, is_data, is_marked
from leafscar.readers.values import CLOSERS, OPENERS, SIGNS, is_figure, is_filler, is_usual_name, kind

_GLANCE = 6  # How many rows on either side of a place decide whether a table starts there.


@dataclass(slots=True)
class _Line:
    cells: Row
    after_gap: bool
    """A blank row is above it, with at most lone cells between."""
    opens: bool = False
    """It is the first of a table."""


def write_rows(draft: Draft, rows: Iterable[Row], *, headed: bool = False) -> None:
    """Writes `Name: Ada | Fee: 12` for each row, and whatever stands above the header as it is.

    `headed` is false where the format could have marked a header row.
    """
    header, place = None, 0
    for ahead in _windows(_divided(_lines(rows)), SAMPLE_ROWS):
        line = ahead[0]
        if header is None or line.opens:
            _close(draft, header)
            rest = takewhile(lambda each: not each.opens, islice(ahead, 1, None))
            sample = [line.cells, *(each.cells for each in rest)]
            # A few rows above another table are as likely to be its preamble.
            header, place = find_header(sample, headed=headed and len(sample) == len(ahead)), 0
            names, narrow = _texts(sample[header.height - 1]), all(len(row) == 1 for row in sample)
            for title in header.titles:
                apart = sum(is_figure(cell.text) for cell in title) > 1
                draft.write((" | " if apart else " ").join(_texts(title)) + "\n")
        if (place := place + 1) <= header.height:
            continue
        is_aside = not narrow and _is_aside(line, header, sample[-1][0].column)
        is_repeat = line.cells[0].text == names[0] and _texts(line.cells) == names  # As on each printed page.
        draft.write(_written(line.cells, Header() if is_aside or is_repeat else header) + "\n")
    _close(draft, header)


def nested(rows: Iterable[Row]) -> str:
    """A table within a cell, on one line."""
    write_rows(draft := Draft(), rows)
    lines = [*filter(None, draft.text().split("\n"))]
    return f"[{'; '.join(lines)}]" if lines else ""


def _close(draft: Draft, header: Header | None) -> None:
    if header:
        unused = ", ".join(header.unused())
        draft.write(f"Empty columns: {unused}\n\n" if unused else "\n")


def _is_aside(line: _Line, header: Header, stub: int) -> bool:
    """A subheading or a note, which is under the first column's name only by chance."""
    cell = line.cells[0]
    if len(line.cells) > 1 or cell.column > stub:
        return False
    return line.after_gap or cell.bold or cell.text.endswith(":") or header.count(cell) > 1


def _written(row: Row, header: Header) -> str:
    if not SIGNS.isdisjoint(_texts(row)):
        row = _with_signs(row, header)
    # A label such as "Total" may reach across several columns, and belongs to the first.
    label = row[0] if row[0].columns > 1 and not is_figure(row[0].text) else None
    names = (header.name(cell.column, 1 if cell is label else cell.columns) for cell in row)
    return " | ".join(
        f"{name}: {cell.text}" if name else cell.text for name, cell in zip(names, row, strict=True)
    )


def _with_signs(row: Row, header: Header) -> Row:
    """Joins `$`, `(5` and `)` into one figure, unless they are in columns with names of their own."""
    joined = row[:1]
    for right in row[1:]:
        left = joined[-1]
        opened = left.text in OPENERS and (kind(right.text) or is_filler(right.text))
        closed = right.text in CLOSERS and (kind(left.text) or is_filler(left.text))
        both = replace(left, text=left.text + right.text, columns=right.end - left.column)
        if (opened or closed) and header.count(both) < 2:
            joined[-1] = both
        else:
            joined.append(right)
    return joined


def _lines(rows: Iterable[Row]) -> Iterator[_Line]:
    after_gap = False
    for row in rows:
        if row:
            yield _Line(row, after_gap)
        after_gap = not row or (after_gap and len(row) == 1)


def _divided(lines: Iterable[_Line]) -> Iterator[_Line]:
    """Marks where each table starts, with its titles. A sheet may hold several, and so may a statement."""
    above: deque[Row] = deque(maxlen=_GLANCE)
    is_spaced = False  # Some writers put a blank row after every row.
    for ahead in _windows(lines, 2 * _GLANCE):
        line = ahead[0]
        first = line.cells[0]
        if len(above) > 1 and (line.after_gap or first.heads or first.column >= above[-1][0].end):
            rows = [each.cells for each in ahead]
            if line.after_gap:
                rows = [*dropwhile(lambda row: len(row) == 1, rows)]  # Its titles.
            if len(rows) > 1 and (
                _is_new_header(above, rows[0], rows[1:_GLANCE], line.after_gap)
                or (line.after_gap and not is_spaced and _may_be_header(above, rows[0], rows[1:_GLANCE]))
            ):
                line.opens = True
                above.clear()
        if len(line.cells) > 1:
            above.append(line.cells)
            is_spaced = line.after_gap and not line.opens
        yield line


def _is_new_header(above: Sequence[Row], row: Row, below: Sequence[Row], after_gap: bool) -> bool:
    if any(is_figure(cell.text) or is_filler(cell.text) or cell.repeated for cell in row):
        return False
    if all(cell.heads for cell in row):
        return len(row) > 1 and not above[-1][-1].heads
    old, new = Columns(above), Columns(below)
    if not after_gap:  # Only names over the figures, with no label beside them.
        has_figures = any(is_figure(cell.text) for cell in above[-1])
        return has_figures and all(old.are_named_by(cell) and new.are_named_by(cell) for cell in row)
    stands_out = (
        (all(cell.bold for cell in row) and not all(cell.bold for cell in above[-1]))
        or row[-1].column >= max(each[-1].end for each in above)
        or (
            len(below) > 1
            and max(each[-1].end for each in (row, *below[:2])) < min(each[-1].end for each in above)
        )
        or sum(is_usual_name(cell.text) for cell in row) * 2 > len(row)
        or any(old.under(cell) and (old.are_named_by(cell) or new.are_named_by(cell)) for cell in row)
    )
    return stands_out and (is_marked(row, below) or not is_data(row, below))


def _may_be_header(above: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    """Plain words, with no sign that they belong under the names above."""
    old = Columns(above)
    fits = any(kind(cell.text) or is_filler(cell.text) or cell.text in old.under(cell) for cell in row)
    return not fits and not is_data(row, below)


def _windows(lines: Iterable[_Line], size: int) -> Iterator[deque[_Line]]:
    """Each line in turn, at the front of those that follow it."""
    rest = iter(lines)
    window = deque(islice(rest, size))
    while window:
        yield window
        window.popleft()
        window.extend(islice(rest, 1))


def _texts(row: Row) -> list[str]:
    return [cell.text for cell in row]
