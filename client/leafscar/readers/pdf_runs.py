"""A PDF page's text with its places, from two libraries.

pdf-inspector gives whole runs, and is fast. But it may drop text or spaces, and it cannot say where in a run a
letter stands. PDFium can, at several times the cost. So each run is checked against PDFium's text, and PDFium is
asked letter by letter only for what differs, and for the lines where something is drawn over the text.
The two may disagree on where a line stands, so the result is checked again, and PDFium alone reads a page that fails.
"""

import math
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import accumulate, pairwise
from operator import attrgetter

import pdf_inspector
from pdf_inspector import TextItem

from leafscar.readers.layout import Box, Page, Run, bidi, rows_of
from leafscar.readers.layout.check import has_letters_of, same_letters
from leafscar.readers.layout.columns import mark_flows
from leafscar.readers.layout.rows import has_wall, rules_between, text_of
from leafscar.readers.pdf_letters import SLANTED, Band, Letters, paired, turned, within
from leafscar.readers.pdf_marks import Marks, Tick

_STRIKE = 0.17, 0.52  # Ems above the baseline.
_NEIGHBOURS = 40
_LAM_ALEF = frozenset(
    f"{alef}\u0644" for alef in "\u0622\u0623\u0625\u0627"
)  # A ligature that PDFium gives backwards.
_CRACK = 1.5  # Points.
_ACCENTS = dict(
    zip(
        "`´ˆ^˜~¯˘˙¨˚˝ˇ¸˛",
        "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_LOOSE_ACCENT = re.compile(r"[´ˆ˜¯˘˙¨˚˝ˇ¸˛]|[`^~](?:(?<=[aeiounAEIOUN].)| ?[aeiouınAEIOUN])")
_FUSED_SCRIPT = re.compile("[²³¹⁰-₉]")
_FIGURE = r"(?:[$(-]*\d+[.,][\d.,]*\d[%)]*|[$—])"
_ROW_OF_FIGURES = re.compile(rf"\s*{_FIGURE}(?: +{_FIGURE})+\s*")
_PIECE, _TYPED_PIECE, _WORD = (
    re.compile(r"\S+(?: {1,2}\S+)*"),
    re.compile(r"\S+(?: \S+)*"),
    re.compile(r"\S+"),
)

_Stroke = tuple[float, float, float]
"""Where a straight line lies, and where along its way it starts and ends."""


class Inspection:
    """What pdf-inspector makes of a file. Where it fails, that is nothing, and PDFium reads each page."""

    def __init__(self, data: bytes) -> None:
        self.items: dict[int, list[TextItem]] = defaultdict(list)
        self.turns: dict[int, int] = {}
        self.may_have_layers = b"/OCProperties" in data or b"/ObjStm" in data  # The latter packs the catalog.
        try:
            found = pdf_inspector.extract_text_with_positions_and_rotations_bytes(data)
        except BaseException as error:
            if not isinstance(error, ValueError) and type(error).__name__ != "PanicException":
                raise
            return
        for item in found.items:
            if item.item_type == "text":
                self.items[item.page].append(item)
        self.turns = {each.page: 1 if each.rotation == "ccw" else 3 for each in found.page_rotations}


def laid_out(letters: Letters, items: Sequence[TextItem], turn: int, box: Box, marks: Marks) -> Page | None:
    """None if it would lose or double a letter. pdf-inspector has undone `turn`, in quarters anticlockwise."""
    is_bidi = not letters.text.isascii() and bool(bidi.RIGHT_TO_LEFT.search(letters.text))
    is_usable = sum(not item.rotation for item in items) * 2 > len(items) and not (
        turn and (box.left or box.bottom)
    )
    if is_usable and not is_bidi and all(map(_is_plain, items)):
        page = _from_items(letters, items, turn, box, marks)
        if page and has_letters_of(page, letters.text):
            return page
    page = _from_letters(letters, box, marks, is_bidi=is_bidi)
    return page if has_letters_of(page, letters.text) else None


def _from_items(
    letters: Letters, items: Sequence[TextItem], turn: int, box: Box, marks: Marks
) -> Page | None:
    if not same_letters("".join(item.text for item in items), letters.text):
        return None
    rules, walls = _level(marks.strokes, turn), _upright(marks.strokes, turn)
    runs = [run for item in items if not item.rotation for run in _pieces(item, box)]
    # pdf-inspector may have joined a raised digit to its figure, if it made fewer runs than were drawn.
    uneven = letters.uneven(turn) if len(items) < len(marks.texts) else set()
    if bands := _doubtful(runs, rules, walls, uneven, letters):
        runs = [run for run in runs if not within(run.y, bands)]
        runs += _words([each for each in letters.read(turn, bands)[turn] if within(each.y, bands)], rules)
    runs += _ticks(marks.ticks, runs, turn)
    mark_flows(runs, letters.lines(turn))
    notes = [item.text.strip() for item in items if item.rotation]
    return Page(rows_of(runs, walls), turned(box, turn), rules, list(filter(None, notes)), walls)


def _from_letters(letters: Letters, box: Box, marks: Marks, *, is_bidi: bool) -> Page:
    by_turn = letters.read()
    turn = max(range(SLANTED), key=lambda each: len(by_turn[each]))
    rules, walls = _level(marks.strokes, turn), _upright(marks.strokes, turn)
    upright, slanted = by_turn.pop(turn), by_turn.pop(SLANTED, [])
    runs = _words(_from_the_left(upright) if is_bidi else upright, rules)
    notes = [text_of(row) for other in by_turn.values() for row in rows_of(_words(other, ()))]
    notes.append("".join(letter.text for letter in slanted).strip())
    runs += _ticks(marks.ticks, runs, turn)
    from_right = is_bidi and bidi.runs_from_right(letters.text)
    mark_flows(runs, [] if from_right else letters.lines(turn))
    page = Page(rows_of(runs, walls), turned(box, turn), rules, list(filter(None, notes)), walls)
    return bidi.as_read(page, from_right=from_right) if is_bidi else page


def _from_the_left(letters: list[Run]) -> list[Run]:
    """With spaces by their places. PDFium turns Hebrew and Arabic words round, but not always their order."""
    placed: list[Run] = []
    for letter in letters:
        letter.text = letter.text.lstrip()
        # A vowel sign goes with its letter, and the letters of a ligature share one box.
        last = placed[-1] if placed and abs(placed[-1].y - letter.y) < letter.size / 2 else None
        is_part = last and (
            unicodedata.combining(letter.text) or (last.left, last.right) == (letter.left, letter.right)
        )
        if last and is_part:
            is_turned = bidi.RIGHT_TO_LEFT.match(letter.text) and last.text + letter.text not in _LAM_ALEF
            last.text = letter.text + last.text if is_turned else last.text + letter.text
        else:
            placed.append(letter)
    placed.sort(key=lambda letter: (-round(letter.y), letter.left))
    for last, letter in pairwise(placed):
        if letter.left - last.right > 0.15 * letter.size:
            letter.text = f" {letter.text}"
    return placed


def _ticks(ticks: Sequence[Tick], runs: Sequence[Run], turn: int) -> list[Run]:
    """Each on the line of the printed words that it stands beside."""
    placed, height = [], attrgetter("y")
    lines = sorted(runs, key=height) if ticks else []
    for tick in ticks:
        box = turned(tick.box, turn)
        level = lines[
            bisect_left(lines, box.bottom - 3, key=height) : bisect_left(lines, box.top, key=height)
        ]
        if level:
            beside = min(level, key=lambda run: max(run.left - box.right, box.left - run.right))
            placed.append(Run(f" {tick.sign} ", box.left, box.right, beside.y, beside.size))
    return placed


def _is_plain(item: TextItem) -> bool:
    """False for a scan's hidden text, which is seldom level, and for text whose width is only a guess."""
    return item.render_mode != 3 and item.advance_known


def _pieces(item: TextItem, box: Box) -> Iterator[Run]:
    """Divided where spaces stand for a gutter, as in a statement that was made for a line printer."""
    text, left, y, size = item.text, item.x + box.left, item.y + box.bottom, max(item.font_size, 1)
    are_figures = text[-1:] in "0123456789)%$— " and _ROW_OF_FIGURES.fullmatch(text)
    if not are_figures and "  " not in text and text == text.strip():
        yield from [Run(text, left, left + item.width, y, size, item.is_bold)] if text else []
        return
    is_typed = item.fixed_pitch or "Courier" in item.font
    edges = [0, *accumulate(0.55 if each == " " and not is_typed else 1 for each in text)]
    unit = item.width / edges[-1]
    for piece in (_WORD if are_figures else _TYPED_PIECE if is_typed else _PIECE).finditer(text):
        start, end = left + unit * edges[piece.start()], left + unit * edges[piece.end()]
        inset = min(0.3 * size, (end - start) / 3) if are_figures else 0
        spaced = text[max(0, piece.start() - 1) : piece.end() + 1]
        yield Run(spaced, start + inset, end - inset, y, size, item.is_bold)


def _doubtful(
    runs: list[Run], rules: Sequence[Box], walls: Sequence[Box], uneven: Set[int], letters: Letters
) -> list[Band]:
    """The lines that PDFium spells otherwise, or that have a stroke, an accent or other text over them."""
    runs.sort(key=attrgetter("y"))
    has_accents, bands = _LOOSE_ACCENT.search(letters.text), list[Band]()
    for at, run in enumerate(runs):
        is_doubtful = (
            not letters.respell(run)
            or round(run.y) in uneven
            or (rules and _is_struck(run, rules))
            or (walls and has_wall(walls, run.left + run.size, run.right - run.size, run))
            or (has_accents and _LOOSE_ACCENT.search(run.text))
            or (not run.text.isascii() and _FUSED_SCRIPT.search(run.text))
        )
        reach = run.size / 4
        for other in runs[at + 1 : at + _NEIGHBOURS]:
            if is_doubtful or other.y - run.y > 0.7 * run.size:
                break
            is_doubtful = other.left + reach < run.right and run.left + reach < other.right
        if is_doubtful:
            bands.append((run.y - 0.45 * run.size, run.y + 0.72 * run.size))
    return sorted(bands, key=lambda band: band[1])


def _through(run: Run, rules: Sequence[Box]) -> Sequence[Box]:
    return rules_between(rules, run.y + _STRIKE[0] * run.size, run.y + _STRIKE[1] * run.size)


def _is_struck(run: Run, rules: Sequence[Box]) -> bool:
    if not (through := _through(run, rules)):
        return False
    inset = min(0.3 * run.size, (run.right - run.left) / 2)
    return any(rule.left < run.right - inset and run.left + inset < rule.right for rule in through)


def _level(strokes: Sequence[Box], turn: int) -> list[Box]:
    """From the bottom up."""
    boxes = (turned(stroke, turn) for stroke in strokes)
    return [
        Box(start, y, end, y)
        for y, start, end in _joined(
            ((bottom + top) / 2, left, right)
            for left, bottom, right, top in boxes
            if right - left > top - bottom
        )
    ]


def _upright(strokes: Sequence[Box], turn: int) -> list[Box]:
    """From the left."""
    boxes = (turned(stroke, turn) for stroke in strokes)
    return [
        Box(x, start, x, end)
        for x, start, end in _joined(
            ((left + right) / 2, bottom, top)
            for left, bottom, right, top in boxes
            if right - left < top - bottom
        )
    ]


def _joined(lines: Iterable[_Stroke]) -> list[_Stroke]:
    """With those that meet end to end made one."""
    joined: list[_Stroke] = []
    for place, start, end in sorted((round(2 * place) / 2, start, end) for place, start, end in lines):
        if joined and joined[-1][0] == place and start < joined[-1][2] + _CRACK:
            _, start, before = joined.pop()
            end = max(end, before)
        joined.append((place, start, end))
    return joined


def _words(letters: list[Run], rules: Sequence[Box]) -> list[Run]:
    """Joins the letters that were drawn one after the other."""
    words: list[Run] = []
    last, through = Run("", 0, 0, math.inf, 1), rules
    for letter in _accented(letters):
        text, size, gap = letter.text, letter.size, letter.left - last.right
        if letter.y != last.y:
            through = _through(letter, rules)
        if through:
            letter.struck = _is_struck(letter, through)
        # The letters of a ligature share one box.
        is_next = abs(letter.y - last.y) < 0.16 * size and (gap > -0.5 * size or letter.left == last.left)
        is_alike = letter.struck == last.struck and (text == "_") == (last.text[-1:] == "_")
        if is_next and is_alike and gap < 0.3 * size and text[0] != " " and 0.9 < size / last.size < 1.1:
            words[-1].text += text
            words[-1].right = letter.right
        else:  # A word keeps to the line of the one before it, though a scan be askew.
            y = words[-1].y if is_next else letter.y
            words.append(Run(text, letter.left, letter.right, y, size, letter.bold, letter.struck))
        last = letter
    for word in words:
        word.text = paired(word.text)
    return words


def _accented(letters: list[Run]) -> list[Run]:
    """With each accent that is drawn over a letter, as TeX draws them, made part of that letter."""
    accents = [at for at, letter in enumerate(letters) if letter.text[-1] in _ACCENTS]
    by_place = (
        sorted((each for each in letters if each.text[-1].isalpha()), key=attrgetter("y")) if accents else []
    )
    for at in accents:
        accent, middle = letters[at], (letters[at].left + letters[at].right) / 2
        low, high = (
            bisect_left(by_place, accent.y + share * accent.size, key=attrgetter("y"))
            for share in (-0.5, 0.3)
        )
        for letter in by_place[low : min(high, low + 500)]:
            if letter.left < middle < letter.right and letter.text and letter.text[-1] not in _ACCENTS:
                base = letter.text.replace("ı", "i")
                letter.text, accent.text = unicodedata.normalize("NFC", base + _ACCENTS[accent.text[-1]]), ""
                break
    kept = [(at, letter) for at, letter in enumerate(letters) if letter.text]
    for (before, last), (at, letter) in pairwise(kept if accents else []):
        if at - before > 1 and abs(letter.y - last.y) < last.size / 4:  # PDFium's spaces follow the pen.
            letter.text = (" " if letter.left - last.right > 0.15 * last.size else "") + letter.text.lstrip()
    return [letter for _, letter in kept]
