"""The visible text of an HTML element, in runs."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from lxml import etree

from leafscar.readers.draft import Draft
from leafscar.readers.runs import HIDDEN_TEXT, Run
from leafscar.readers.symbols import in_font
from leafscar.readers.web_styles import declarations
from leafscar.readers.web_visibility import Ink, hides_box

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = frozenset(("title", "script", "style", "template", "svg", "xml", "annotation", "annotation-xml"))
_LINES = frozenset(("br", "li", "dt", "dd", "tr", "option"))
_BLOCKS = frozenset((
    "address", "article", "aside", "blockquote", "caption", "center", "details", "div", "dl", "fieldset",
    "figcaption", "figure", "footer", "header", "hr", "main", "nav", "ol", "p", "pre", "section",
    "summary", "table", "td", "th", "ul", *HEADINGS,
))  # fmt: skip
_AS_STYLE = {
    "color": "color",
    "text": "color",
    "bgcolor": "background-color",
    "background": "background-image",
}
_NEW_LINE = Run("\n")
NEW_PARAGRAPH, NEW_PAGE, QUOTE, UNQUOTE = (Run("\n\n") for _ in range(4))
"""They read alike, and are told apart with `is`."""
_PAGE_BREAK = re.compile(r"break-(before|after)\s*:\s*(?:always|page)")
_SPACE = re.compile(r"\s+")
_BOLD = re.compile(r"bold|\b[6-9]00\b")
_LIFTED = re.compile(r"-\.?\d")


class Look(NamedTuple):
    struck: bool = False
    raised: bool = False
    bold: bool = False
    font: str = ""
    verbatim: bool = False
    hidden: bool = False
    ink: Ink = Ink()

    def within(self, element: Any) -> "Look":
        if "hidden" in element.attrib:
            return Look(hidden=True)
        older = [f"{_AS_STYLE[name]}:{value};" for name, value in element.items() if name in _AS_STYLE]
        return _look(self, element.tag, "".join(older) + element.get("style", ""), element.get("face", ""))

    def run(self, draft: Draft, text: str) -> Run:
        if not self.ink.shows:
            _note_hidden(draft, [text])
            return Run(" ")
        text = text if self.verbatim else _SPACE.sub(" ", text)
        return Run(in_font(text, self.font), self.struck, self.raised, self.bold)


def flow(
    draft: Draft, root: Any, outer: Look, stands_apart: Callable[[Any], bool]
) -> Iterator[Run | tuple[Any, Look]]:
    """An element that stands apart, such as a table, comes whole, with the look that is around it."""
    walk, looks = etree.iterwalk(root, events=("start", "end")), [outer]
    for event, element in walk:
        if event == "end":
            looks.pop()
            if element.tag in _BLOCKS:
                yield UNQUOTE if element.tag == "blockquote" else NEW_PARAGRAPH
            if _breaks(element, "after"):
                yield NEW_PAGE
            if element.tail and element is not root:
                yield looks[-1].run(draft, element.tail)
            continue
        looks.append(look := looks[-1].within(element))
        if _breaks(element, "before"):
            yield NEW_PAGE
        if element.tag in _BLOCKS:
            yield QUOTE if element.tag == "blockquote" else NEW_PARAGRAPH
        elif element.tag in _LINES:
            yield _NEW_LINE
        if element.tag in _UNSEEN or is_hidden(draft, element, look):
            walk.skip_subtree()
        elif element is not root and stands_apart(element):
            yield element, looks[-2]
            walk.skip_subtree()
        elif element.text:
            yield look.run(draft, element.text)


def _breaks(element: Any, side: str) -> bool:
    style = element.get("style")
    return (
        bool(style) and ("reak-" in style or "REAK-" in style) and side in _PAGE_BREAK.findall(style.lower())
    )


def is_hidden(draft: Draft, element: Any, look: Look) -> bool:
    """If so, and it holds words, the draft says that they are left out."""
    if look.hidden:
        _note_hidden(draft, element.itertext())
    return look.hidden


def _note_hidden(draft: Draft, texts: Iterable[str]) -> None:
    if any(character.isalnum() for text in texts for character in text):
        draft.notice(HIDDEN_TEXT)


@lru_cache(maxsize=4096)
def _look(outer: Look, tag: str, attribute: str, face: str) -> Look:
    style = declarations(attribute)
    line = style.get("text-decoration", "") + style.get("text-decoration-line", "")
    lifted = style.get("position") == "relative" and _LIFTED.match(style.get("top", ""))  # As in SEC filings.
    weight = style.get("font-weight") or style.get("font")
    return Look(
        struck=outer.struck or "line-through" in line or (tag in ("s", "strike", "del") and line != "none"),
        raised=tag == "sup"
        or (tag not in _BLOCKS and (outer.raised or style.get("vertical-align") == "super" or bool(lifted))),
        bold=bool(_BOLD.search(weight)) if weight else outer.bold or tag in ("b", "strong", "th"),
        font=(style.get("font-family") or face).partition(",")[0].strip("'\" ")
        or ("" if "font" in style else outer.font),
        verbatim=outer.verbatim or tag == "pre",
        hidden=hides_box(style),
        ink=outer.ink.within(tag, style),
    )
