"""What a DOCX paragraph's style makes of it: a heading, or a numbered clause.

A clause's number is not in the file. Word counts it out when it draws the page, and so must we, or
"subject to clause 4.2" would lead nowhere.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from docx.oxml.ns import qn

from leafscar.readers.numerals import spell

_BODY_TEXT = "9"  # The outline level of a paragraph that is no heading.


def value_of(element: Any, *path: str) -> str | None:
    """The `w:val` at this path: empty if the element there has none, and None if there is no element."""
    found = None if element is None else element.find("/".join(map(qn, path)))
    return None if found is None else str(found.get(qn("w:val"), ""))


def _index(parents: Sequence[Any], tag: str, key: str) -> dict[str, Any]:
    return {child.get(qn(key)): child for parent in parents for child in parent.findall(qn(tag))}


class Styles:
    def __init__(self, styles: Sequence[Any], numbering: Sequence[Any]) -> None:
        self._styles = _index(styles, "w:style", "w:styleId")
        self._lists = _index(numbering, "w:num", "w:numId")
        self._schemes = _index(numbering, "w:abstractNum", "w:abstractNumId")
        self._counters: dict[str, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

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

    def _lineage(self, paragraph: Any) -> Iterator[Any]:
        name, seen = value_of(paragraph, "w:pPr", "w:pStyle"), set()
        while name in self._styles and name not in seen:
            seen.add(name)
            yield self._styles[name]
            name = value_of(self._styles[name], "w:basedOn")
