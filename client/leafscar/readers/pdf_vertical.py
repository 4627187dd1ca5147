"""Chinese and Japanese that is set in vertical lines."""

import re
from collections.abc import Sequence
from itertools import pairwise

from pypdfium2 import raw

from leafscar.readers.layout import Run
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
    """The lines in the order in which they were drawn, if most letters stand under the one before. Else none."""
    steps = [_step(*pair) for pair in pairwise(letters)]
    if steps.count("down") <= steps.count("across"):
        return []
    lines = [letters[0].text]
    for step, letter in zip(steps, letters[1:], strict=True):
        if not step:
            lines.append("")
        lines[-1] += letter.text.strip() if step == "down" else letter.text
    return [line.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for line in lines]


def _step(last: Run, letter: Run) -> str:
    across, down = (letter.left - last.left) / last.size, (last.y - letter.y) / last.size
    if abs(across) < 0.8 and 0.3 < down < 2.5:
        return "down"
    return "across" if abs(down) <= 0.3 and across >= 0 else ""
