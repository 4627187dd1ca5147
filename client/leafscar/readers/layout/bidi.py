"""Hebrew and Arabic. A page shows them from the right, and text holds them in the order in which they are read."""

import re
from dataclasses import replace

from leafscar.readers.layout.rows import Box, Page

_RIGHT = (
    "\u0590-\u065f\u066d-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"  # Their digits run from the left.
)
RIGHT_TO_LEFT = re.compile(f"[{_RIGHT}]")
_LETTER = rf"[^\W\d_{_RIGHT}]"
_LEFT_TO_RIGHT = re.compile(_LETTER)
_FROM_RIGHT = re.compile(rf"[{_RIGHT}](?:(?:(?!{_LETTER}).)*[{_RIGHT}])?")
_FROM_LEFT = re.compile(
    rf"{_LETTER}(?:[^{_RIGHT}]*{_LETTER})?(?:[-/.]?\d)* | [$€£₪%]?\d(?:[-+.,:/٫٬]?\d)*[$€£₪%]?", re.VERBOSE
)
_OPENS, _CLOSES = re.compile(r"(?<!\S)[)\]](?=\w)"), re.compile(r"(?<=\S)[(\[](?![\w$€£₪])")
_MIRRORED = str.maketrans("()[]", ")(][")


def runs_from_right(text: str) -> bool:
    return len(RIGHT_TO_LEFT.findall(text)) > len(_LEFT_TO_RIGHT.findall(text))


def as_read(page: Page, *, from_right: bool) -> Page:
    """Takes a page whose cells hold their letters from the left. One that is read `from_right` is mirrored."""
    for cell in (cell for row in page.rows for cell in row if RIGHT_TO_LEFT.search(cell.text)):
        if from_right or runs_from_right(cell.text):
            cell.text = _reversed(cell.text)
        else:
            cell.text = _FROM_RIGHT.sub(lambda found: _reversed(found[0]), cell.text)
    if not from_right:
        return page
    rows = [[replace(cell, left=-cell.right, right=-cell.left) for cell in row[::-1]] for row in page.rows]
    rules, walls = list(map(_mirrored, page.rules)), list(map(_mirrored, page.walls[::-1]))
    return replace(page, rows=rows, box=_mirrored(page.box), rules=rules, walls=walls)


def _reversed(shown: str) -> str:
    """Figures and the words of other scripts keep their order. Files differ in which way a bracket faces."""
    text = _FROM_LEFT.sub(lambda found: found[0][::-1], shown)[::-1]
    for wrong in (_OPENS, _CLOSES):
        text = wrong.sub(lambda found: found[0].translate(_MIRRORED), text)
    return text


def _mirrored(box: Box) -> Box:
    return Box(-box.right, box.bottom, -box.left, box.top)
