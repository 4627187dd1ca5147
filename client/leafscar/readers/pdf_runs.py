"""A PDF page's letters as rows of cells, with the lines and the ticks that are drawn among them."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter

from leafscar.readers.layout import Box, Page, Run, bidi, rows_of
from leafscar.readers.layout.check import has_letters_of
from leafscar.readers.layout.columns import mark_flows
from leafscar.readers.layout.rows import has_wall, rules_between, text_of
from leafscar.readers.pdf_letters import SLANTED, ByTurn, Letters, paired, turned
from leafscar.readers.pdf_marks import Marks, Tick

_STRIKE = 0.17, 0.52  # Ems above the baseline.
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

_Stroke = tuple[float, float, float]
"""Where a straight line lies, and where along its way it starts and ends."""


def laid_out(letters: Letters, box: Box, marks: Marks) -> Page | None:
    """None if it would lose or double a letter."""
    is_bidi = not letters.text.isascii() and bool(bidi.RIGHT_TO_LEFT.search(letters.text))
    rules, walls = _level(marks.strokes, 0), _upright(marks.strokes, 0)

    def is_crossed(run: Run) -> bool:
        return _is_struck(run, rules) or has_wall(walls, run.left + run.size, run.right - run.size, run)

    if is_bidi or _LOOSE_ACCENT.search(letters.text):
        by_turn = ByTurn(list, {turn: _accented(each) for turn, each in letters.singly().items()})
    else:
        by_turn = letters.in_phrases(is_crossed if marks.strokes else lambda run: False)
    if turn := max(range(SLANTED), key=lambda each: sum(len(run.text) for run in by_turn[each])):
        rules, walls = _level(marks.strokes, turn), _upright(marks.strokes, turn)
    upright, slanted = by_turn.pop(turn), by_turn.pop(SLANTED, [])
    runs = _words(_from_the_left(upright) if is_bidi else upright, rules)
    notes = [text_of(row) for other in by_turn.values() for row in rows_of(_words(other, ()))]
    notes.append("".join(letter.text for letter in slanted).strip())
    runs += _ticks(marks.ticks, runs, turn)
    from_right = is_bidi and bidi.runs_from_right(letters.text)
    mark_flows(runs, [] if from_right else letters.lines(turn))
    page = Page(rows_of(runs, walls), turned(box, turn), rules, list(filter(None, notes)), walls)
    page = bidi.as_read(page, from_right=from_right) if is_bidi else page
    return page if has_letters_of(page, letters.text) else None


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
    for letter in letters:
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
