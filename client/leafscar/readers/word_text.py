"""The text of a DOCX paragraph, as it would print with its tracked changes accepted."""

from collections.abc import Iterator
from typing import Any

from leafscar.readers.runs import Run, marked
from leafscar.readers.symbols import in_font
from leafscar.readers.word_math import MATH, linear
from leafscar.readers.word_styles import OFF, Styles, W, value_of

PARAGRAPH = f"{W}p"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # A second copy.
_UNPRINTED = frozenset((f"{W}del", f"{W}moveFrom", f"{W}pPr", f"{W}rPr", f"{W}rt", _FALLBACK))
_CHARACTERS = {f"{W}tab": "\t", f"{W}ptab": "\t", f"{W}br": "\n", f"{W}cr": "\n", f"{W}noBreakHyphen": "-"}
_PRINTED = frozenset((f"{W}t", f"{W}sym", f"{W}ffData", f"{MATH}oMath", PARAGRAPH, *_CHARACTERS))


def find(parent: Any, tags: frozenset[str]) -> Iterator[Any]:
    """The outermost printed descendants with one of these tags."""
    for child in parent:
        if (tag := child.tag) in tags:
            yield child
        elif tag not in _UNPRINTED and len(child):
            yield from find(child, tags)


def text_of(paragraph: Any, styles: Styles) -> str:
    return marked(runs_of(paragraph, styles)).strip()


def runs_of(paragraph: Any, styles: Styles) -> Iterator[Run]:
    paragraph_style = value_of(paragraph, "w:pPr", "w:pStyle")
    for node in find(paragraph, _PRINTED):
        if node.tag == PARAGRAPH:  # In a text box.
            yield Run(f"\n{text_of(node, styles)}\n")
        elif node.tag == f"{MATH}oMath":
            yield Run(linear(node) + ("\n" if node.getparent().tag == f"{MATH}oMathPara" else ""))
        elif node.tag == f"{W}ffData":
            yield Run(_answer(node))
        elif styles.hides(look := styles.look(node.getparent(), paragraph_style), paragraph):
            styles.hid_text |= bool((node.text or "").strip())
        else:
            yield Run(
                _characters(node, look.get("rFonts", "")),
                struck="strike" in look or "dstrike" in look,
                raised=look.get("vertAlign") == "superscript" or look.get("position", "0")[:1] not in "-0",
                bold="b" in look,
            )


def _characters(node: Any, font: str) -> str:
    if node.tag == f"{W}sym":
        return in_font(chr(int(node.get(f"{W}char", "FFFD"), 16)), node.get(f"{W}font", ""))
    return _CHARACTERS.get(node.tag) or in_font(node.text or "", font)


def _answer(field: Any) -> str:
    """That of a check box or a drop-down list. Other fields keep theirs as text."""
    if (box := field.find(f"{W}checkBox")) is not None:
        states = (value_of(box, "w:checked"), value_of(box, "w:default"), "0")
        return "☐" if next(state for state in states if state is not None) in OFF else "☒"
    if (choices := field.find(f"{W}ddList")) is not None:
        chosen = int(value_of(choices, "w:result") or value_of(choices, "w:default") or 0)
        return "".join(each.get(f"{W}val", "") for each in choices.findall(f"{W}listEntry")[chosen:][:1])
    return ""
