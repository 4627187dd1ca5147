"""Chinese and Japanese that is set in vertical lines."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from pypdfium2 import raw

from leafscar.readers.layout import Run
from leafscar.readers.pdf_letters import paired
from leafscar.readers.pdf_marks import Marks

_SQUARE = re.compile("[\u3000-\u9fff\uac00-\ud7af]")
_SLANT = 0.001


def reveal(marks: Marks) -> None:
    """PDFium skips text with no width, which a vertical line has if its font is not at hand. A slant gives it some."""
    lefts, bottoms, rights, tops = marks.objects.edges
    for at in [at for at in marks.texts if rights[at] - lefts[at] < 0.01 < tops[at] - bottoms[at]]:
        raw.FPDFPageObj_Transform(marks.objects.thing(at), 1, 0, _SLANT, 1, -_SLANT * tops[at], 0)


def may_be_vertical(text: str) -> bool:
    return not text.isascii() and len(_SQUARE.findall(text)) * 4 > len(text)


def vertical_lines(letters: Sequence[Run]) -> list[str]:
    """From the right, and tier by tier, if most letters stand under the one before. Else none."""
    steps = [_step(*pair) for pair in pairwise(letters)]
    if steps.count("down") <= steps.count("across"):
        return []
    lines = [[letters[0]]]
    for step, letter in zip(steps, letters[1:], strict=True):
        if not step:
            lines.append([])
        lines[-1].append(replace(letter, text=letter.text.strip()) if step == "down" else letter)
    tiers: list[list[list[Run]]] = []
    floor = math.inf
    for line in sorted(lines, key=lambda line: -line[0].y):
        if line[0].y < floor:
            tiers.append([])
        tiers[-1].append(line)
        floor = min(floor, line[-1].y - line[-1].size)
    ordered = (line for tier in tiers for line in sorted(tier, key=lambda line: -line[0].left))
    return [paired("".join(letter.text for letter in line)) for line in ordered]


def _step(last: Run, letter: Run) -> str:
    across, down = (letter.left - last.left) / last.size, (last.y - letter.y) / last.size
    if abs(across) < 0.8 and 0.3 < down < 2.5:
        return "down"
    return "across" if abs(down) <= 0.3 and 0 <= across < 1.4 else ""
