"""PDFium's text of a page, and the place of any letter in it."""

import ctypes
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import count, pairwise, repeat
from typing import Any

from pypdfium2 import raw

from leafscar.readers.layout import Box, Run
from leafscar.readers.layout.hyphens import BREAK
from leafscar.readers.pdf_objects import ADDRESS, INT, by_address

_LEAP = 30  # Points.
_SPACE = 0.1  # Of a letter's height.
SLANTED = 4  # Beside the quarter turns, 0 to 3.
_WORD = re.compile(rf"[^\s{BREAK}]*\d|[^\s{BREAK}]+{BREAK}?|{BREAK}")  # A raised digit may end one.
_SIGN = re.compile(r"[^\w\s]++(?!\s?[^\W\d]|\d)")  # Such as `$`, which a table may set apart from its figure.
_BOLD = re.compile(rb"bold|black|heavy|demi|-medi(?:ital)?$|cmbx", re.IGNORECASE)
_BOX = by_address(raw.FPDFText_GetLooseCharBox, INT, ADDRESS, INT, ADDRESS)
_SPACED_LETTER = re.compile(r" ?\S")
_LONE_LINE_END = re.compile(
    r"\n(?<!\r\n)|\r(?!\n)"
)  # Some fonts say so of their space. PDFium ends a line with both.
_MARK = re.compile(f"[\x02{BREAK}]")
_LINE = re.compile(rf"[^\r\n{BREAK}]+{BREAK}?")

ByTurn = defaultdict[int, list[Run]]
"""Runs by the quarters, anticlockwise, that they are turned."""
_Phrase = tuple[int, int, float, float, tuple[float, float] | None]
"""Its start and end in the text, its left and right, and its bottom and top if it is level."""


def turned(box: Box, turn: int) -> Box:
    """As it is seen by one who reads text of that turn."""
    for _ in range(turn % SLANTED):
        box = Box(box.bottom, -box.right, box.top, -box.left)
    return box


def _by_index(textpage: Any) -> str:
    """The text with a character for each that PDFium counts, whose mark for a hyphen is also for an unknown glyph."""
    text: str = textpage.get_text_range(errors="replace")
    if len(text) != (length := textpage.count_chars()):
        codes = (raw.FPDFText_GetUnicode(textpage.raw, at) for at in range(length))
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
        self._box, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._font = ctypes.create_string_buffer(128)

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

    def _place(self, at: int, turn: int) -> Box:
        raw.FPDFText_GetLooseCharBox(self._page, at, box := self._box)
        return turned(Box(box.left, box.bottom, box.right, box.top), turn)

    def singly(self) -> ByTurn:
        """Each letter, in the order in which they were drawn."""
        by_turn = ByTurn(list)
        self._read_letters(0, len(self._by_index), by_turn)
        return by_turn

    def in_phrases(self, is_doubtful: Callable[[Run], bool]) -> ByTurn:
        """The same in a fraction of the time: only a phrase that is doubtful or not level comes letter by letter."""
        by_turn, last = ByTurn(list), None
        for start, end, left, right, band in self._phrases():
            if band and band != last:  # Else it is like the phrase before, which saves three calls.
                last, (turn, y, size) = band, self._style(start)
            if band and not turn:
                text = self._by_index[start:end].replace(BREAK, "-")
                run = Run(
                    self._space(start) + text,
                    left,
                    right,
                    y,
                    size,
                    self._is_bold(start) and self._is_bold(end - 1),
                )
                if "_" not in text and not is_doubtful(run):
                    by_turn[0].append(run)
                    continue
            self._read_letters(start, end, by_turn)
        return by_turn

    def _phrases(self) -> Iterator[_Phrase]:
        """Joins the words that follow each other closely in one size of type, by their first and last letters."""
        text = self._by_index
        spans = [word.span() for word in _WORD.finditer(text)]
        firsts, lasts = self._boxes([at for at, _ in spans]), self._boxes([end - 1 for _, end in spans])
        start = end = 0
        left = right = 0.0
        band, is_open = None, False
        for (at, stop), (x, top, _, bottom), (_, last_top, last_x, last_bottom) in zip(
            spans, firsts, lasts, strict=True
        ):
            height = top - bottom
            is_level = (
                top == last_top and bottom == last_bottom and 0 < last_x - x < 1.5 * height * (stop - at)
            )
            is_word = is_level and (text[at].isalnum() or not _SIGN.match(text, at))
            if (
                is_open
                and is_word
                and band == (bottom, top)
                and -0.1 * height < x - right < 0.45 * height
                and at - end < 2
            ):
                end, right = stop, last_x
                continue
            if end:
                yield start, end, left, right, band
            start, end, left, right, band, is_open = (
                at,
                stop,
                x,
                last_x,
                (bottom, top) if is_level else None,
                is_word,
            )
        if end:
            yield start, end, left, right, band

    def _boxes(self, indexes: Sequence[int]) -> Iterator[tuple[float, ...]]:
        """The left, top, right and bottom of each letter."""
        edges = array("f", (0, 0, 0, 0)) * len(indexes)
        places = count(edges.buffer_info()[0], 4 * edges.itemsize)
        sum(map(_BOX, repeat(ctypes.cast(self._page, ADDRESS).value), indexes, places))
        return zip(*[iter(edges)] * 4, strict=True)

    def in_turn(self) -> list[Run]:
        """Each letter at its origin, in the order in which they were drawn."""
        letters = []
        for found in _SPACED_LETTER.finditer(self._by_index):
            (x, y), size = self._origin(at := found.end() - 1, 0), self._style(at)[2]
            letters.append(Run(found[0], x, x, y, size))
        return letters

    def _read_letters(self, start: int, end: int, by_turn: ByTurn) -> None:
        text, last = self._by_index, None
        indexes = [at for at in range(start, end) if not text[at].isspace()]
        for at, (left, top, right, bottom) in zip(indexes, self._boxes(indexes), strict=True):
            space = self._space(at)
            if (bottom, top) != last:
                last, (turn, y, size), bold = (bottom, top), self._style(at), self._is_bold(at)
            elif space:
                bold = self._is_bold(at)
            if turn:
                left, _, right, _ = turned(Box(left, bottom, right, top), turn)
            by_turn[turn].append(Run(space + text[at].replace(BREAK, "-"), left, right, y, size, bold))

    def _space(self, at: int) -> str:
        """The one before a letter, if there is one on its line. PDFium may end a line after each letter."""
        if (before := self._by_index[at - 1 : at]) != "\n":
            return " " * before.isspace()
        (_, _, right, last_bottom), (left, top, _, bottom) = self._boxes((at - 3, at))
        return " " * (abs(bottom - last_bottom) < 1 and left - right > _SPACE * (top - bottom))

    def _style(self, at: int) -> tuple[int, float, float]:
        """A letter's turn, baseline and size."""
        matrix = self._matrix
        raw.FPDFText_GetMatrix(self._page, at, matrix)
        quarters = math.atan2(matrix.b, matrix.a) / (math.pi / 2)
        turn = round(quarters) % 4 if abs(quarters - round(quarters)) < 0.1 else SLANTED
        size = abs(raw.FPDFText_GetFontSize(self._page, at)) * math.hypot(matrix.c, matrix.d)
        return turn, self._origin(at, turn)[1], max(size, 1)

    def _is_bold(self, at: int) -> bool:
        """By the font's name. The weight that PDFium gives is a guess from the width of its stems."""
        size = raw.FPDFText_GetFontInfo(self._page, at, self._font, len(self._font), None)
        return 0 < size <= len(self._font) and bool(_BOLD.search(self._font.value))

    def _origin(self, at: int, turn: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(self._page, at, self._x, self._y)
        x, y = self._x.value, self._y.value
        return ((x, y), (y, -x), (-x, -y), (-y, x))[turn % SLANTED]
