"""What a DOCX paragraph's style makes of it: a heading, a numbered clause, or text that is struck out.

A clause's number is not in the file. Word counts it out when it draws the page, and so must we, or
"subject to clause 4.2" would lead nowhere.
"""

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

from leafscar.readers.numerals import spell
from leafscar.readers.runs import is_white

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
OFF = ("0", "false", "off")

_BODY_TEXT = "9"  # The outline level of a paragraph that is no heading.
_MARKS, _INKS = (
    ("b", "strike", "dstrike", "vertAlign", "position", "rFonts"),
    ("vanish", "color", "sz", "shd", "highlight"),
)
_LOOKS = tuple(W + name for name in (*_MARKS, *_INKS))
_BACKDROPS = (f"{W}background", f"{W}pict", "{*}anchor")
_LONGEST_LINEAGE = 20


def value_of(element: Any, *path: str) -> str | None:
    """The `w:val` at this path: empty if the element there has none, and None if there is no element."""
    for name in path:
        if element is None:
            break
        element = next(element.iterchildren(_tag(name)), None)
    return None if element is None else str(element.get(f"{W}val", ""))


def _tag(name: str) -> str:
    return W + name.removeprefix("w:")


def _index(parents: Sequence[Any], tag: str, key: str) -> dict[str, Any]:
    return {child.get(_tag(key)): child for parent in parents for child in parent.iterchildren(_tag(tag))}


def _own_look(holder: Any) -> dict[str, str]:
    return {
        each.tag.removeprefix(W): each.get(f"{W}fill") or each.get(f"{W}val") or each.get(f"{W}ascii", "")
        for properties in holder.iterchildren(f"{W}rPr")
        for each in properties.iterchildren(_LOOKS)
    }


def has_backdrop(part: Any) -> bool:
    return next(part.iter(*_BACKDROPS), None) is not None


class Styles:
    def __init__(self, styles: Sequence[Any], numbering: Sequence[Any]) -> None:
        self._styles = _index(styles, "w:style", "w:styleId")
        self._lists = _index(numbering, "w:num", "w:numId")
        self._schemes = _index(numbering, "w:abstractNum", "w:abstractNumId")
        self._counters: dict[str, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()
        self._looks: dict[str | None, dict[str, str]] = {}
        self.is_on_paper = False
        """Whether the pages are white, with nothing floating on them that white text could stand on."""
        self.hid_text = False
        """Whether any text so far was hidden by its look."""

    def look(self, run: Any, paragraph_style: str | None) -> dict[str, str]:
        """The properties that are in force, such as `strike`: the run's own over those of its styles."""
        look = (
            self._look_of(paragraph_style)
            | self._look_of(value_of(run, "w:rPr", "w:rStyle"))
            | _own_look(run)
        )
        return {name: value for name, value in look.items() if value not in OFF}

    def hides(self, look: dict[str, str], paragraph: Any) -> bool:
        """Whether text is marked as hidden, is at most a point high, or is white on white."""
        if "vanish" in look or look.get("sz") in ("1", "2"):
            return True
        if not (self.is_on_paper and is_white(look.get("color", ""))):
            return False
        holders = [paragraph, *self._lineage(paragraph)]
        for cell in paragraph.iterancestors(f"{W}tc"):
            table = next(cell.iterancestors(f"{W}tbl"))
            holders += [cell, table]
            if (style := self._styles.get(value_of(table, "w:tblPr", "w:tblStyle") or "")) is not None:
                holders += [style, *style.iterchildren(f"{W}tblStylePr")]
        fills = [shade.get(f"{W}fill", "") for each in holders for shade in each.iterfind(f"*/{W}shd")]
        fills += [look.get("shd", "auto"), look.get("highlight", "none")]
        return all(fill in ("auto", "none", "white") or is_white(fill) for fill in fills)

    def role(self, paragraph: Any) -> str:
        """`title`, `heading`, or nothing."""
        if any((value_of(style, "w:name") or "").lower() == "title" for style in self._lineage(paragraph)):
            return "title"
        return "" if self._property(paragraph, "w:outlineLvl") in (None, _BODY_TEXT) else "heading"

    def level(self, heading: Any) -> int:
        """0 for the title, and from 1 for the others."""
        if self.role(heading) == "title":
            return 0
        outline = self._property(heading, "w:outlineLvl") or ""
        return int(outline) + 1 if outline.isdecimal() else 1

    def next_label(self, paragraph: Any) -> str:
        """Counts the paragraph in its list, and gives its label, such as `4.2` or `(b)`."""
        list_id = self._property(paragraph, "w:numPr", "w:numId") or ""
        depth = int(self._property(paragraph, "w:numPr", "w:ilvl") or 0)
        scheme = value_of(self._lists.get(list_id), "w:abstractNumId") or ""
        if scheme not in self._schemes:
            return ""
        overrides = _index([self._lists[list_id]], "w:lvlOverride", "w:ilvl")
        levels = _index([self._schemes[scheme], *overrides.values()], "w:lvl", "w:ilvl")

        def first(level: int) -> int:
            return int(value_of(levels.get(str(level)), "w:start") or 1)

        # Lists of one scheme share their counters, unless a list says where it starts.
        counters = {level: n for level, n in self._counters.get(scheme, {}).items() if level <= depth}
        counters[depth] = counters.get(depth, first(depth) - 1) + 1
        if (list_id, depth) not in self._begun:
            counters[depth] = int(value_of(overrides.get(str(depth)), "w:startOverride") or counters[depth])
        self._begun.add((list_id, depth))
        self._counters[scheme] = counters

        def spelled(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            legal = value_of(levels.get(str(depth)), "w:isLgl") is not None
            style = "decimal" if legal else value_of(levels.get(str(level)), "w:numFmt") or "decimal"
            return spell(counters.setdefault(level, first(level)), style)

        if value_of(levels.get(str(depth)), "w:numFmt") == "bullet":
            return "-"
        return re.sub(r"%([1-9])", spelled, value_of(levels.get(str(depth)), "w:lvlText") or "")

    def _property(self, paragraph: Any, *path: str) -> str | None:
        values = (value_of(holder, "w:pPr", *path) for holder in (paragraph, *self._lineage(paragraph)))
        return next((value for value in values if value is not None), None)

    def _look_of(self, name: str | None) -> dict[str, str]:
        if name not in self._looks:
            self._looks[name] = dict(ChainMap(*map(_own_look, self._bases(name))))
        return self._looks[name]

    def _lineage(self, paragraph: Any) -> Iterator[Any]:
        return self._bases(value_of(paragraph, "w:pPr", "w:pStyle"))

    def _bases(self, name: str | None) -> Iterator[Any]:
        """A style, and those that it is based on, which may run in a circle."""
        for _ in range(_LONGEST_LINEAGE):
            if name is None or name not in self._styles:
                return
            yield self._styles[name]
            name = value_of(self._styles[name], "w:basedOn")
