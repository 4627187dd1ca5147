"""CSV and TSV, whatever they are really separated by."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.grid import Cell
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.side_by_side import write_grid

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = "\t;,|"  # A tie goes to the earlier, which is the rarer within a cell.
_GUARDED = re.compile(r'="((?:[^"]|"")*+)"\s*')
_DECLARED = re.compile(r'"?sep=(.)"?[,;]*\n', re.IGNORECASE)  # Excel's own hint.


def read_delimited(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft = Draft()
    text = decode(file.read(), encoding=reading.encoding, notice=draft.notice)
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FILE_BYTES))
    if declared := _DECLARED.match(text):
        text, delimiter = text[declared.end() :], declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text[:200_000], candidate))
    if not _regularity(text[:200_000], delimiter)[0]:
        delimiter = "\t"  # One column, in which a comma is just a comma.
    rows = (enumerate(map(_shown, row)) for row in _rows(text, delimiter))
    write_grid(draft, ([Cell(value, column) for column, value in row if value] for row in rows), headed=True)
    return draft


def _shown(cell: str) -> str:
    """Exports write `="00417"`, so that Excel keeps the zeros."""
    if cell.startswith('="') and (guarded := _GUARDED.fullmatch(cell)):
        cell = guarded[1].replace('""', '"')
    return one_line(cell)


def _reader(text: str, delimiter: str, *, strict: bool = False) -> "Reader":
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _regularity(sample: str, delimiter: str) -> tuple[float, int]:
    """The share of rows that this delimiter cuts into the same number of cells, and that number."""
    widths = [len(row) for row in islice(_reader(sample, delimiter), 200) if any(row)]
    counts = Counter(width for width in widths if width > 1)
    return max(((count / len(widths), width) for width, count in counts.items()), default=(0, 0))


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    line = _line_of_stray_quote(text, delimiter)
    if line is None:
        return _reader(text, delimiter)
    if delimiter == "\t":  # Many writers of TSV never quote, so a quotation mark is text.
        return csv.reader(io.StringIO(text), delimiter=delimiter, quoting=csv.QUOTE_NONE)
    raise InvalidArgument(
        f"A quotation mark on line {line} is not closed where its cell ends, and would swallow the rows "
        'after it. Close it, and write "" for a quotation mark within a cell.'
    )


def _line_of_stray_quote(text: str, delimiter: str) -> int | None:
    """Where a cell opens a quotation that runs on into other rows, if one does."""
    reader, last = _reader(text, delimiter, strict=True), 0
    while True:
        try:
            next(reader)
        except StopIteration:
            return None
        except csv.Error as error:
            if reader.line_num > last + 1 or "end of data" in str(error):
                return last + 1
        last = reader.line_num
