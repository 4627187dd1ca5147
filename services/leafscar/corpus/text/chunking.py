"""Cuts a text into token-sized chunks at its most natural boundaries.

Counting tokens is the cost, so each cut is placed by the characters-per-token of the chunk before it and
counted once, to check. Among equally natural boundaries a hash of the nearby text decides, not the
distance from the last cut. After an edit the cuts therefore fall back into step within a few chunks, and
the rest of the document is not embedded again.
"""

import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

_CLOSERS = "\"'”’»)\\]」』）"
_BOUNDARIES = tuple(
    re.compile(pattern)
    for pattern in (
        r"\n[^\S\n]*\n|\f",  # A paragraph.
        rf"[.!?。！？؟।][{_CLOSERS}]?[^\S\n]*\n",  # A line that ends a sentence, unlike most wrapped lines.
        r"\n",
        rf"[.!?؟।][{_CLOSERS}]?\s(?![a-z])|[。！？][{_CLOSERS}]?",  # A sentence.
        r"\s|[，、；]",  # A word, or a clause where words have no spaces.
    )
)
_VISIBLE = re.compile(r"\S")

_USUAL_WIDTH = 4.5  # Characters a token, in English prose.
_WIDEST = 8  # Keeps a chunk's length bounded where tokens are very long, as in rules of dashes.
_FILL = 0.95  # How near the limit we aim.


class Span(NamedTuple):
    """A chunk: `text[start:end]`, which has no white space at either end."""

    start: int
    end: int
    tokens: int


def split(
    text: str, count: Callable[[str], int], *, limit: int = 512, breaks: Sequence[int] = ()
) -> Iterator[Span]:
    """Chunks of at most `limit` tokens that hold all of `text` but the white space between them.

    No chunk crosses an offset in `breaks`. Only a single character may exceed the limit.
    """
    edges = sorted({0, len(text), *(offset for offset in breaks if 0 < offset < len(text))})
    for start, end in pairwise(edges):
        yield from split_between(text, start, end, count, limit)


def split_between(text: str, start: int, end: int, count: Callable[[str], int], limit: int) -> Iterator[Span]:
    width, end = _USUAL_WIDTH, _trimmed(text, start, end)
    while visible := _VISIBLE.search(text, start, end):
        start = visible.start()
        # The rest may be one chunk, and that is worth a count even where it looks too long.
        stop = end if end - start <= limit * _WIDEST else _cut(text, start, end, limit * width * _FILL)
        while True:
            stop = _trimmed(text, start, stop)
            tokens = count(text[start:stop])
            width = min(_WIDEST, (stop - start) / max(1, tokens))
            if tokens <= limit or stop - start == 1:
                break
            stop = _cut(text, start, end, limit * width * _FILL)
        yield Span(start, stop, tokens)
        start = stop


def _cut(text: str, start: int, end: int, room: float) -> int:
    """The best place to cut in the second half of `room` characters, without leaving a tiny chunk before `end`."""
    reach = max(1, int(min(room, end - start - room / 4)))
    low, high = start + reach // 2, start + reach
    for boundary in _BOUNDARIES:
        if places := [match.end() for match in boundary.finditer(text, low, high)]:
            return min(places, key=lambda at: zlib.crc32(text[at : at + 32].encode(errors="replace")))
    # No boundary at all: at least keep an accent with its letter.
    return next(
        (at for at in range(high, low, -1) if not unicodedata.combining(text[at : at + 1] or " ")), high
    )


def _trimmed(text: str, start: int, end: int) -> int:
    while end > start and text[end - 1].isspace():
        end -= 1
    return end
