"""PDFium's text of a page, and the place of any letter in it."""

import ctypes
import math
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence, Set
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from pypdfium2 import raw

from leafscar.readers.layout import Box, Run
from leafscar.readers.layout.hyphens import BREAK

_LEAP = 30  # Points.
SLANTED = 4  # Beside the quarter turns, 0 to 3.
_WITH_DIGIT = re.compile(r"(?<!\S)(?:\S+\d|\d\S+)")
_COMPOUND = re.compile("[²³¹⁰-₉ﬀ-ﬆ]")
_SPACED_LETTER = re.compile(r" ?\S")
_LONE_LINE_END = re.compile(
    r"\n(?<!\r\n)|\r(?!\n)"
)  # Some fonts say so of their space. PDFium ends a line with both.
_MARK = re.compile(f"[\x02{BREAK}]")
_LINE = re.compile(rf"[^\r\n{BREAK}]+{BREAK}?")

Band = tuple[float, float]
"""The lowest and the highest baseline of a line."""


def within(y: float, bands: Sequence[Band], above: float = 0) -> bool:
    at = bisect_left(bands, y, key=lambda band: band[1])
    return at < len(bands) and bands[at][0] <= y + above


def turned(box: Box, turn: int) -> Box:
    """As it is seen by one who reads text of that turn."""
    for _ in range(turn % SLANTED):
        box = Box(box.bottom, -box.right, box.top, -box.left)
    return box


def _plain(text: str) -> str:
    """With ligatures and raised digits spelled out, since the libraries differ in that."""
    return (
        text if text.isascii() else _COMPOUND.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    )


def _by_index(textpage: Any) -> str:
    """The text with a character for each that PDFium counts, whose mark for a hyphen is also for an unknown glyph."""
    text: str = textpage.get_text_range(errors="replace")
    if len(text) != (count := textpage.count_chars()):
        codes = (raw.FPDFText_GetUnicode(textpage.raw, at) for at in range(count))
        text = "".join(chr(code if 0 < code <= 0x10FFFF else 0xFFFD) for code in codes)
    text = _LONE_LINE_END.sub(" ", text)
    return _MARK.sub(
        lambda mark: BREAK if raw.FPDFText_IsHyphen(textpage.raw, mark.start()) else "\ufffd", text
    )


def paired(text: str) -> str:
    """PDFium may give the two halves of a character beyond U+FFFF."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Letters:
    """PDFium's text of a page, with a space for each letter that is `hidden`."""

    def __init__(self, textpage: Any, hidden: Set[int] = frozenset()) -> None:
        self._page = textpage.raw
        self._by_index = _by_index(textpage)
        if hidden:
            self._by_index = "".join(" " if at in hidden else each for at, each in enumerate(self._by_index))
        self.text = paired(self._by_index)
        self._words = _plain(self.text.replace(BREAK, "- ")).split()
        self._spaced, self._known = " ".join(self._words), set(self._words)
        self.count = len(self._spaced) - self._spaced.count(" ")
        """How many are not spaces."""
        self._box, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()

    def respell(self, run: Run) -> bool:
        """Gives a run the spaces that PDFium has in it. False if PDFium lacks these letters in this order."""
        if (
            run.text in self._known
            or run.text in self._spaced
            or " ".join(parts := _plain(run.text).split()) in self._spaced
        ):
            return True
        squeezed, ends = self._squeezed
        if (start := squeezed.find(wanted := "".join(parts))) < 0:
            return False
        end = start + len(wanted)
        cuts = [start, *ends[bisect_right(ends, start) : bisect_left(ends, end)], end]
        run.text = run.text.replace(run.text.strip(), " ".join(squeezed[a:b] for a, b in pairwise(cuts)))
        return True

    @cached_property
    def _squeezed(self) -> tuple[str, list[int]]:
        """The text with no spaces, and where in it each word ends."""
        return "".join(self._words), list(accumulate(map(len, self._words)))

    def lines(self, turn: int) -> list[Run]:
        """In the order in which they were drawn. Empty unless the pen leaps up and right, as to a new column."""
        found = [line for line in _LINE.finditer(self._by_index) if not line[0].isspace()]
        starts = [self._origin(line.start(), turn) for line in found]
        if not any(
            next_x > x + _LEAP and next_y > y + _LEAP for (x, y), (next_x, next_y) in pairwise(starts)
        ):
            return []
        lines = []
        for line, (_, y) in zip(found, starts, strict=True):
            first, last = (
                self._place(at, turn) for at in (line.start(), line.start() + len(line[0].rstrip()) - 1)
            )
            lines.append(Run(line[0].strip(), first.left, last.right, y, max(1, first.top - first.bottom)))
        return lines

    def uneven(self, turn: int) -> set[int]:
        """The baselines, to a point, of the words whose first letter and last digit are not level."""
        ends = ((word.start(), word.end() - 1) for word in _WITH_DIGIT.finditer(self._by_index))
        pairs = ((self._baseline(first, turn), self._baseline(last, turn)) for first, last in ends)
        return {
            round(y + slip)
            for pair in pairs
            if abs(pair[0] - pair[1]) > 1
            for y in pair
            for slip in (-0.3, 0.3)
        }

    def _place(self, at: int, turn: int) -> Box:
        raw.FPDFText_GetLooseCharBox(self._page, at, box := self._box)
        return turned(Box(box.left, box.bottom, box.right, box.top), turn)

    def read(self, turn: int = 0, bands: Sequence[Band] = ()) -> dict[int, list[Run]]:
        """By their turn, in the order in which they were drawn. With `bands`, only the lines that touch one."""
        by_turn = defaultdict[int, list[Run]](list)
        for line in _LINE.finditer(self._by_index):
            if bands:
                low, high = sorted(self._baseline(at, turn) for at in (line.start(), line.end() - 1))
                if not within(low, bands, high - low):
                    continue
            self._read_line(line[0].replace(BREAK, "-"), line.start(), by_turn)
        return by_turn

    def in_turn(self) -> list[Run]:
        """Each letter at its origin, in the order in which they were drawn."""
        letters = []
        for found in _SPACED_LETTER.finditer(self._by_index):
            (x, y), size = self._origin(at := found.end() - 1, 0), self._style(at)[2]
            letters.append(Run(found[0], x, x, y, size))
        return letters

    def _read_line(self, line: str, start: int, by_turn: dict[int, list[Run]]) -> None:
        box, last, space = self._box, None, ""
        for at, letter in enumerate(line, start):
            if letter.isspace():
                space = " "
                continue
            raw.FPDFText_GetLooseCharBox(self._page, at, box)
            left, bottom, right, top = box.left, box.bottom, box.right, box.top
            if (bottom, top) != last:  # Else it is like the letter before, which saves four calls.
                last, (turn, y, size, bold) = (bottom, top), self._style(at)
            if turn:
                left, _, right, _ = turned(Box(left, bottom, right, top), turn)
            by_turn[turn].append(Run(space + letter, left, right, y, size, bold))
            space = ""

    def _style(self, at: int) -> tuple[int, float, float, bool]:
        matrix = self._matrix
        raw.FPDFText_GetMatrix(self._page, at, matrix)
        quarters = math.atan2(matrix.b, matrix.a) / (math.pi / 2)
        turn = round(quarters) % 4 if abs(quarters - round(quarters)) < 0.1 else SLANTED
        size = abs(raw.FPDFText_GetFontSize(self._page, at)) * math.hypot(matrix.c, matrix.d)
        return turn, self._baseline(at, turn), max(size, 1), raw.FPDFText_GetFontWeight(self._page, at) >= 600

    def _baseline(self, at: int, turn: int) -> float:
        return self._origin(at, turn)[1]

    def _origin(self, at: int, turn: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._page, at, self._x, self._y)
        x, y = self._x.value, self._y.value
        return ((x, y), (y, -x), (-x, -y), (-y, x))[turn % SLANTED]
