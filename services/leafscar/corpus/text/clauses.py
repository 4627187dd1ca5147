"""Cuts a long text into chunks that follow its clauses, and keep its tables together.

A question is most often answered by one clause, and whatever else a chunk holds dilutes it. But a row of
figures means nothing without its heading and the rows round it.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from leafscar.corpus.text.chunking import Span, split

TABLE_TOKENS = 512
"""A table's chunks may be this large whatever the limit is, and so may a document that is one chunk."""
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
_FIGURE = re.compile(r"(?<!\S)(?:[-+($€£¥]*\d[\d,.]*[%)]*|[$€£|])(?!\S)")
# Possessive, so that a wide row is not gone through twice. A match holds the GIL, so rows come a few at a time.
_PIPE_HEADER = re.compile(r"([^|\n]*+\|.*+)\n[ |:]*+-[- :]*+\|[-| :]*+\n")
_PIPE_ROWS = re.compile(r"(?:[^|\n]*+\|.*+(?:\n|\Z)){1,1000}+")
_RULE = re.compile(r"\n[ |:]*+-[- :]*+\|")
_LONGEST_HEADER = 1000
_WINDOW, _LONGEST_MATCH = 1 << 16, 1000


def split_clauses(
    text: str, count: Callable[[str], int], *, limit: int, breaks: Sequence[int] = ()
) -> Iterator[Span]:
    """Like `chunking.split`, but a chunk also ends where a clause does."""
    largest = max(limit, TABLE_TOKENS)
    if len(text) < 8 * largest and len(whole := list(split(text, count, limit=largest, breaks=breaks))) == 1:
        yield from whole
        return
    edges, held = sorted(breaks), None
    cuts = breaks if limit >= TABLE_TOKENS else [*breaks, *_clause_starts(text, edges)]
    for span in split(text, count, limit=limit, breaks=cuts):
        if (
            held
            and _is_table(text, span)
            and bisect_right(edges, held.start) == bisect_right(edges, span.start)
        ):
            tokens = held.tokens + span.tokens <= largest and count(text[held.start : span.end])
            if 0 < tokens <= largest:
                held = Span(held.start, span.end, tokens)
                continue
        if held:
            yield held
        held = span
    if held:
        yield held


class TableHeaders:
    """Finds the header of the Markdown table that contains an offset, if the header comes before that offset."""

    def __init__(self, text: str) -> None:
        self._tables: list[tuple[int, int, str]] = []
        end = 0
        for rule in _matches(_RULE, text):
            start = text.rfind("\n", 0, rule.start()) + 1
            if start >= end and (header := _PIPE_HEADER.match(text, start)):
                end = header.end()
                while rows := _PIPE_ROWS.match(text, end):
                    end = rows.end()
                self._tables.append((header.end(1), end, header[1].strip()[:_LONGEST_HEADER]))

    def at(self, offset: int) -> str:
        before = bisect_right(self._tables, offset, key=lambda table: table[0])
        _, end, header = self._tables[before - 1] if before else (0, 0, "")
        return header if offset < end else ""


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """`finditer`, a window at a time: a search holds the GIL until it finds something."""
    end = 0
    for start in range(0, len(text), _WINDOW):
        for match in pattern.finditer(text, max(start, end), start + _WINDOW + _LONGEST_MATCH):
            if match.start() < start + _WINDOW:
                end = match.end()
                yield match


def _clause_starts(text: str, edges: Sequence[int]) -> Iterator[int]:
    last = 0
    for clause in _matches(_CLAUSE, text):
        section = edges[at - 1] if (at := bisect_right(edges, clause.end())) else 0
        if clause.end() - max(last, section) >= _SHORTEST_CHARACTERS:
            yield (last := clause.end())


def _is_table(text: str, span: Span) -> bool:
    piece = text[span.start : span.end]
    return 6 * len(_FIGURE.findall(piece)) >= max(len(piece.split()), 24)
