"""What an OpenDocument style makes of text: how it looks, and the number of its clause."""

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

from lxml import etree

from leafscar.readers.numerals import BY_EXAMPLE, spell
from leafscar.readers.runs import Run, is_white
from leafscar.readers.symbols import in_font

_URN = "{urn:oasis:names:tc:opendocument:xmlns:%s:1.0}"
OFFICE, STYLE, TABLE, TEXT, DRAW = (_URN % name for name in ("office", "style", "table", "text", "drawing"))
_LONGEST_LINEAGE, _DEEPEST_LIST = 20, 10
_TINY = re.compile(r"(?:1|0?\.\d+)pt")
_BACKDROPS = etree.XPath(
    "boolean(//@fo:background-color[. != 'transparent' and . != '#ffffff'] | //style:background-image/@*"
    " | //style:map[@style:apply-style-name][not(parent::number:*)] | //draw:*)",
    namespaces={
        prefix: (_URN % name).strip("{}")
        for prefix, name in (
            ("fo", "xsl-fo-compatible"),
            ("style", "style"),
            ("draw", "drawing"),
            ("number", "datastyle"),
        )
    },
)

Look = dict[str, str]


class Styles:
    def __init__(self, parts: Sequence[Any]) -> None:
        """Where two parts have a style of the same name, the later one's holds."""
        groups = [
            group
            for part in parts
            for group in part.iterchildren(f"{OFFICE}styles", f"{OFFICE}automatic-styles")
        ]
        self._styles = {
            (style.get(f"{STYLE}family", "list"), style.get(f"{STYLE}name")): style
            for group in groups
            for style in group.iterchildren(f"{STYLE}style", f"{TEXT}list-style", f"{TEXT}outline-style")
        }
        self._is_on_paper = not any(map(_BACKDROPS, parts))
        self._looks: dict[tuple[str, str | None], Look] = {}

    def look(self, family: str, name: str | None) -> Look:
        """The properties of the text, and whether a sheet or a slide is shown, by their names with no prefix."""
        if (family, name) not in self._looks:
            holders = (
                f"{STYLE}text-properties",
                f"{STYLE}table-properties",
                f"{STYLE}drawing-page-properties",
            )
            layers = (each for style in self._lineage(family, name) for each in style.iterchildren(holders))
            self._looks[family, name] = dict(ChainMap(*map(_attributes, layers)))
        return self._looks[family, name]

    def hides(self, look: Look) -> bool:
        """Whether text is marked as hidden, is at most a point high, or is white in a file with no other ground."""
        if look.get("display") == "none" or _TINY.fullmatch(look.get("font-size", "")):
            return True
        is_automatic = look.get("use-window-font-color") == "true"
        return self._is_on_paper and not is_automatic and is_white(look.get("color", ""))

    def is_title(self, name: str | None) -> bool:
        return any(style.get(f"{STYLE}name") == "Title" for style in self._lineage("paragraph", name))

    def levels(self, name: str | None) -> list[Look]:
        """Those of a list style, from the outermost."""
        style = self._styles.get(("list", name), ())
        found = {level.get(f"{TEXT}level"): _attributes(level) for level in style}
        return [found.get(str(depth + 1), {}) for depth in range(_DEEPEST_LIST)]

    def _lineage(self, family: str, name: str | None) -> Iterator[Any]:
        for _ in range(_LONGEST_LINEAGE):  # They may run in a circle.
            if (style := self._styles.get((family, name))) is None:
                return
            yield style
            name = style.get(f"{STYLE}parent-style-name")


class Numbering:
    """Counts the items of one list, which may be broken off and go on later."""

    def __init__(self, levels: list[Look]) -> None:
        self._levels = levels
        self._counts: list[int] = []

    def next_label(self, depth: int, start: str | None = None) -> str:
        """Such as `4.2` or `(b)`. The outermost depth is 0."""
        depth = min(depth, _DEEPEST_LIST - 1)
        level, is_first = self._levels[depth], len(self._counts) <= depth
        firsts = (int(each.get("start-value", 1)) for each in self._levels[len(self._counts) : depth + 1])
        self._counts = [*self._counts[: depth + 1], *firsts]
        self._counts[depth] = int(start) if start else self._counts[depth] + (not is_first)
        if "num-format" not in level:
            return "-"
        shown = list(zip(self._counts, self._levels, strict=False))[-int(level.get("display-levels", 1)) :]
        numbers = (
            spell(n, BY_EXAMPLE.get(each["num-format"], "decimal"))
            for n, each in shown
            if each.get("num-format")
        )
        return f"{level.get('num-prefix', '')}{'.'.join(numbers)}{level.get('num-suffix', '')}".strip()


def run_in(look: Look, text: str) -> Run:
    height = look.get("text-position", "0")
    lines = [look[name] for name in ("text-line-through-style", "text-line-through-type") if name in look]
    return Run(
        in_font(text, look.get("font-name", "").rstrip("1")),  # LibreOffice numbers a font's second entry.
        struck=bool(lines) and "none" not in lines,
        raised=height.startswith("super") or height[:1] in "123456789",
        bold=look.get("font-weight") in ("bold", "600", "700", "800", "900"),
    )


def _attributes(element: Any) -> Look:
    return {name.rpartition("}")[2]: value for name, value in element.items()}
