"""Text from words that have only a place on a page, as those of a PDF or of OCR have. It does no I/O.

    rows      runs of text to rows of cells, with raised digits and struck words marked
    margins   running heads and feet, out of the sentences that cross pages
    lattices  tables that have a line around each cell
    columns   columns of prose, one after the other
    tables    cells that line up, as the rows of any other table: by `stretches`, `grids` and `headers`
    check     that those three kept every word once
    bidi      Hebrew and Arabic, in the order in which they are read
    hyphens   words that the end of a line broke

Distances are in points with y upwards, or in ems: multiples of the size of the type.
"""

from collections.abc import Sequence

from leafscar.readers.layout import check, columns, hyphens, margins
from leafscar.readers.layout.cells import EMPTY_COLUMNS
from leafscar.readers.layout.lattices import Lattices
from leafscar.readers.layout.rows import Box, Page, Row, Run, rows_of, text_of
from leafscar.readers.layout.tables import Tables

__all__ = ["Box", "Page", "Row", "Run", "rows_of", "texts"]


def texts(pages: Sequence[Page]) -> list[str]:
    """Each page's lines, in reading order. A page that fails the check gives its rows as they are, and is marked."""
    lattices, tables, parts, bodies = Lattices(), Tables(), margins.divide(pages), []
    for page, part in zip(pages, parts, strict=True):
        lines = tables.lines(columns.in_order(lattices.collapsed(part.body, page), page.rules), page.rules)
        if not check.has_words_of(lines, part.body, [EMPTY_COLUMNS, *lattices.repeated, *tables.repeated]):
            lines, page.is_plain = list(map(text_of, part.body)), True
        bodies.append(lines)
    return hyphens.mended(["\n".join(lines) for lines in margins.placed(bodies, parts)])
