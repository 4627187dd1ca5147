"""What both kinds of table share: which cells are figures, and how a row is written."""

import re
from collections.abc import Container, Iterable, Sequence

from leafscar.readers.layout.rows import LABEL, Row, Run

_AMOUNT = re.compile(
    r"""(?! (19|20)\d\d(\^\S+)?$ | \d\d?\.\d\d?\.\d{2,4}$ )
        [-+−–(]? ([$€£¥]|[A-Z]{3}[ ])? [ ]? [-−(]? \.? \d [\d.,'’ ]* [%)]* [ ]? (CR|DR|[-€*])? (\^\S+)?
        | [$€£¥]?[ ]?[—–-]+[ ]?%?""",
    re.VERBOSE,
)
_DIGITS = re.compile(r"\d+")
_AFTER_LABEL = re.compile(r": \| (?![^|]*:(?: |$))")
YEAR = re.compile(r"(19|20)\d\d")
MOST_COLUMNS, LONGEST_NAME = 60, 80
EMPTY_COLUMNS = "Empty columns"


def is_amount(cell: Run) -> bool:
    """A dash is one, as it stands for nil. A year or a date is none, since it may name a column."""
    return bool(_AMOUNT.fullmatch(cell.text))


def has_amount(row: Row) -> bool:
    """A number that leads its row is a label."""
    return any(map(is_amount, row[1:] or [cell for cell in row if not LABEL.fullmatch(cell.text)]))


def is_like_any(name: str, cells: Iterable[str]) -> bool:
    """Whether a would-be name differs only in its digits from a cell, as one date or reference does from the next."""
    if name.isdigit() or (shape := _DIGITS.sub("0", name)) == name:
        return False
    return any(_DIGITS.sub("0", cell) == shape for cell in cells)


def written(names: Sequence[str], row: Sequence[str]) -> str:
    pairs = zip(names, row, strict=True)
    return joined(f"{name.removesuffix(':')}: {cell}" if name else cell for name, cell in pairs if cell)


def heading(names: Sequence[str]) -> list[str]:
    """As in Markdown."""
    return [" | ".join(names).strip(), "|".join(["---"] * len(names))]


def aligned(row: Sequence[str]) -> str:
    """A row under a `heading`. A blank cell keeps its place."""
    return " | ".join(row).strip(" ") if any(row[1:]) else row[0]


def joined(cells: Iterable[str]) -> str:
    """A form's label stays with its answer."""
    return _AFTER_LABEL.sub(": ", " | ".join(filter(None, cells)))


def unused(names: Sequence[str], used: Container[str]) -> list[str]:
    """A line for the names that no row shows, if there are any."""
    empty = [name for name in dict.fromkeys(names) if name and name not in used]
    return [f"{EMPTY_COLUMNS}: {', '.join(empty)}"] if empty else []
