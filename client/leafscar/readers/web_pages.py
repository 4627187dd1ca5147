"""HTML that was laid out for print, as a filing is: its page numbers, running heads and bold headings."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

_LONGEST_LINE, _MOST_RUNNING = 120, 3  # Characters; lines on one side of a page break.
_PAGE_NUMBER = re.compile(
    r"^\W*(?:page )?(?:(?:[A-Z]-)?\d{1,3}|[ivx]{1,5})(?: of \d+)?\W*$|[ |]+\d{1,3}$", re.I
)
_RANKS = re.compile(r"(part [ivx\d]+\b)|(item \d)|", re.IGNORECASE)


@dataclass(slots=True)
class Block:
    """A paragraph, an element that is written whole, or a page break."""

    text: str = ""
    bold: bool = False
    quoted: int = 0
    """How many quotations it is in."""
    structure: Any = None
    """A table or a heading, with the look that is around it."""
    is_break: bool = False

    @property
    def is_line(self) -> bool:
        return 0 < len(self.text) <= _LONGEST_LINE and "\n" not in self.text


def heading_level(block: Block) -> int:
    """0 unless it is a bold line of words that is no sentence."""
    if not (block.bold and block.is_line and any(map(str.isalpha, block.text))):
        return 0
    rank = next(_RANKS.finditer(block.text)).lastindex
    return rank or (0 if block.text[-1] in ".,;:!" or block.text[0].islower() else 3)


def without_margins(blocks: Sequence[Block]) -> tuple[list[Block], list[str]]:
    """The body, with each sentence whole that crosses a page, and once each the lines that come on most pages."""
    breaks = [at for at, block in enumerate(blocks) if block.is_break]
    sides = [(side, _beside(blocks, at, side)) for at in breaks for side in (-1, 1)]
    counts = Counter(key for side, lines in sides for key in {(side, _words(blocks[n], side)) for n in lines})
    running: dict[int, str] = {}
    for side, lines in sides:
        for at in lines:
            if counts[side, words := _words(blocks[at], side)] < max(2, len(breaks) / 2):
                break
            running[at] = words
            if not words and side < 0 and at - 1 in lines and not _words(blocks[at - 1], side):
                break  # A page has one number.
    body: list[Block] = []
    after_break = False
    for block in (block for at, block in enumerate(blocks) if at not in running):
        is_prose = after_break and body and not (body[-1].structure or block.structure)
        if is_prose and body[-1].text[-1:].isalnum() and block.text[:1].islower():
            block.text, block.bold = f"{body.pop().text} {block.text}", False
        if not (after_break := block.is_break):
            body.append(block)
    return body, list(dict.fromkeys(filter(None, running.values())))


def _beside(blocks: Sequence[Block], at: int, side: int) -> list[int]:
    near = range(at + side, at + side * (_MOST_RUNNING + 1), side)
    return list(takewhile(lambda n: 0 <= n < len(blocks) and blocks[n].is_line, near))


def _words(block: Block, side: int) -> str:
    """Without its page number. At the top of a page, `Note 4` is a heading."""
    found = _PAGE_NUMBER.search(block.text)
    return block.text[: found.start()] if found and (side < 0 or not found.start()) else block.text
