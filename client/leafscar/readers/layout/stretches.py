"""Finds the rows that make one table, among the rows of a column of text."""

from collections.abc import Iterator, Sequence

from leafscar.readers.layout.cells import (
    MOST_COLUMNS,
    has_amount,
    is_amount,
)
from leafscar.readers.layout.rows import (
    LABEL,
    NEXT_LINE,
    Block,
    Row,
    drop,
)

_WIDEST_DROP = 4  # Ems.


def stretches(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Each row alone, but for those that may make one table."""
    start = 0
    while start < len(rows):
        end = _end_of_table(rows, start) if _is_divided(rows[start]) else start + 1
        yield rows[start:end]
        start = end


def is_tabular(rows: Sequence[Row]) -> bool:
    """False for a list, a form's labels with their answers, or words that were spaced out to fill their lines."""
    divided = [row for row in rows if len(row) > 1]
    listed = sum(
        len(row) == 2 and bool(LABEL.fullmatch(row[0].text)) and not has_amount(row) for row in divided
    )
    labelled = sum(row[0].text.endswith(":") for row in divided)
    is_list = listed == len(divided) or (listed * 2 > len(divided) and bool(LABEL.fullmatch(rows[0][0].text)))
    words = [cell.text for row in divided for cell in row[1:]]
    is_justified = (
        sum(word.isalpha() and word.islower() for word in words) * 2 > len(words) and not rows[0][0].bold
    )
    return bool(divided) and not is_list and not is_justified and labelled * 2 <= len(divided)


def _is_divided(row: Row) -> bool:
    """Whether it is divided into cells, and not only into a clause's number and its text."""
    return len(row) > 2 or (len(row) == 2 and not (LABEL.fullmatch(row[0].text) and len(row[1].text) > 40))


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
            if end == at and down < NEXT_LINE and goes_on:
                end += 1
            continue
        if end < at and _is_at_odds(row, fullest):
            break
        if not has_amount(row):  # It may be the header of another table.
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
