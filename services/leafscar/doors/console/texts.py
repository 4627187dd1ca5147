"""A document's text from its passages, its metadata as text, and what differs between two texts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal

from leafscar.v1.common_pb2 import Chunk

Piece = tuple[Literal["same", "removed", "added"], str]

_WORD = re.compile(r"\s+|\S+")
_MOST_WORDS = 4000  # Comparing is quadratic, so a longer range is shown as replaced whole.
_CONTEXT = 200


def text_of(chunks: Iterable[Chunk]) -> str:
    """Joins passages so that every character keeps its offset. Only white space lies between two passages."""
    pieces, end = [], 0
    for passage in (chunk.passage for chunk in chunks):
        gap = passage.start - end
        pieces.append((" " if gap == 1 else "\n" * gap) + passage.text[max(-gap, 0) :])
        end = max(end, passage.start + len(passage.text))
    return "".join(pieces)


def plain(value: object) -> str:
    """A value of metadata as it was given: the API's only kind of number is a double."""
    match value:
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case list():
            return ", ".join(map(plain, value))
        case dict():
            return "; ".join(f"{key}: {plain(value[key])}" for key in sorted(value))
    return "" if value is None else str(value)


def changes(before: str, after: str) -> Iterator[Sequence[Piece]]:
    """Yields each difference, with a little of the text around it."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for kind, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            lead, trail = "".join(new[max(c - 2, 0) : c])[-_CONTEXT:], "".join(new[d : d + 2])[:_CONTEXT]
            yield [("same", lead), *_by_words("".join(old[a:b]), "".join(new[c:d])), ("same", trail)]


def _by_words(before: str, after: str) -> Iterator[Piece]:
    old, new = _WORD.findall(before), _WORD.findall(after)
    if len(old) + len(new) > _MOST_WORDS:
        old, new = [before], [after]
    for kind, a, b, c, d in SequenceMatcher(str.isspace, old, new, autojunk=False).get_opcodes():
        if kind != "equal" and a < b:
            yield "removed", "".join(old[a:b])
        if c < d:
            yield "same" if kind == "equal" else "added", "".join(new[c:d])
