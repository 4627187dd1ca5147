"""Tables that stand beside each other on a sheet, whose rows have nothing to do with each other."""

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice, pairwise

from leafscar.readers.draft import Draft
from leafscar.readers.grid import Row
from leafscar.readers.tables import write_rows
from leafscar.readers.values import is_figure, is_filler

_SAMPLE_ROWS = 200


def write_grid(
    draft: Draft, rows: Iterable[Row], hidden_columns: Container[int] = (), *, headed: bool = False
) -> None:
    """As `write_rows`, but tables that an empty column divides come one after the other."""
    rest = iter(rows)
    sample = list(islice(rest, _SAMPLE_ROWS))
    edges = list(_edges(draft, sample, hidden_columns))
    if not edges:
        return write_rows(draft, chain(sample, rest), headed=headed)
    tables: list[list[Row]] = [[] for _ in range(len(edges) + 1)]
    last: dict[int, int] = {}
    for number, row in enumerate(chain(sample, rest)):
        for cell in row:
            place = bisect_right(edges, cell.column)
            if last.get(place) != number:
                if last.get(place, number) < number - 1:
                    tables[place].append([])
                tables[place].append([])
                last[place] = number
            tables[place][-1].append(cell)
    for table in tables:
        write_rows(draft, table, headed=headed)


def _edges(draft: Draft, sample: list[Row], hidden: Container[int]) -> Iterator[int]:
    """The first column of each table but the first. One table may have an empty column too, as a spacer."""
    columns: dict[int, dict[int, str]] = {}
    for number, row in enumerate(sample):
        for cell in row if len(row) > 1 else ():  # A title may reach across several tables.
            for column in range(cell.column, cell.end):
                columns.setdefault(column, {})[number] = cell.text
    blocks: list[list[int]] = []
    for column in sorted(columns):
        if not blocks or any(each not in hidden for each in range(blocks[-1][-1] + 1, column)):
            blocks.append([])
        blocks[-1].append(column)
    for left, right in pairwise(blocks):
        labels = columns[right[0]].values()
        if min(len(left), len(right)) < 2 or sum(is_figure(t) or is_filler(t) for t in labels) * 2 >= len(
            labels
        ):
            continue
        ours, theirs = ({number for column in block for number in columns[column]} for block in (left, right))
        if ours != theirs and max(theirs) - min(theirs) + 1 == len(theirs) > 2:
            yield right[0]
        else:
            draft.notice(
                "Cells on both sides of an empty column are read as one table. If they are two, part them."
            )
