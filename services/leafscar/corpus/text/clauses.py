"""Cuts a long text into chunks that follow its clauses, and keep its tables together.

A question is most often answered by one clause, and whatever else a chunk holds dilutes it. But a row of
figures means nothing without its heading and the rows round it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from leafscar.corpus.text.chunking import Span, split, split_between
from leafscar.corpus.text.tables import Table, tables_in

TABLE_TOKENS = 1000
"""A table of figures that is no larger than this, with its caption, is one chunk whatever the limit is."""
WHOLE_TOKENS = 512
"""The same for a document, and the size of a larger table's chunks."""
LONG_CHUNKS = 3
"""A document with this many chunks is long: it can be searched within, and its chunks are excerpts."""

_NUMBER = r"(?:\d{1,3}(?:\.\d{1,3})+\.?(?:\(\w{1,4}\))*|\d{1,3}[a-z]?[.)]|(?i:article|section) [\dIVXL.]+)"
_CLAUSE = re.compile(
    rf"""
      (?: \n | (?<=[.;:])[ ] ) [^\S\n]{{0,80}} (?= (?-x:{_NUMBER}) \s+ ["“(\[]? [^\W\d_a-z] )  # A numbered clause.
    | (?<=[.!?。！？]) ["”)]? [^\S\n]{{0,80}} \n (?= \s{{0,200}} ["“\#]? [^\W\d_a-z] )  # A paragraph after a full stop.
    """,
    re.VERBOSE,
)
_SHORTEST_CHARACTERS = 250  # A heading, or a clause of a line or two, goes with what follows it.
_WINDOW, _LONGEST_MATCH = 1 << 16, 1000


class Piece(NamedTuple):
    span: Span
    table: Table | None = None
    """The table that it is, or is a part of."""


def split_clauses(
    text: str, count: Callable[[str], int], *, limit: int, breaks: Sequence[int] = ()
) -> Iterator[Piece]:
    """Like `chunking.split`, but a chunk also ends where a clause does, and a table of figures is kept whole."""
    whole = max(limit, WHOLE_TOKENS)
    if len(text) < 8 * whole and len(spans := list(split(text, count, limit=whole, breaks=breaks))) == 1:
        yield Piece(spans[0])
        return
    edges = sorted({0, len(text), *(offset for offset in breaks if 0 < offset < len(text))})
    for start, end in pairwise(edges):
        for table in tables_in(text, start, end):
            yield from map(Piece, _prose(text, start, table.start, count, limit))
            yield from (Piece(span, table) for span in _rows(text, table, count, limit))
            start = table.end
        yield from map(Piece, _prose(text, start, end, count, limit))


def _prose(text: str, start: int, end: int, count: Callable[[str], int], limit: int) -> Iterator[Span]:
    cuts = () if limit >= WHOLE_TOKENS else _clause_starts(text, start, end)
    for low, high in pairwise([start, *cuts, end]):
        yield from split_between(text, low, high, count, limit)


def _rows(text: str, table: Table, count: Callable[[str], int], limit: int) -> Iterator[Span]:
    if table.is_of_figures:
        is_whole = (
            table.end - table.start < 8 * TABLE_TOKENS
            and count(text[table.start : table.end]) <= TABLE_TOKENS
        )
        limit = max(limit, TABLE_TOKENS if is_whole else WHOLE_TOKENS)
    return split_between(text, table.start, table.end, count, limit)


def _clause_starts(text: str, start: int, end: int) -> Iterator[int]:
    """A window at a time: a search holds the GIL until it finds something."""
    last = reached = start
    for low in range(start, end, _WINDOW):
        for clause in _CLAUSE.finditer(text, max(low, reached), min(low + _WINDOW + _LONGEST_MATCH, end)):
            if clause.start() < low + _WINDOW and (reached := clause.end()) - last >= _SHORTEST_CHARACTERS:
                yield (last := reached)
