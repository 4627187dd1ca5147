"""The little of CSS that bears on what HTML says: what is hidden, struck out, raised or numbered."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import cssselect2
import tinycss2

from leafscar.readers import limits

BEFORE = "data-leafscar-before"
"""The attribute that gets the style of an element's `::before`."""

_DECLARATION = re.compile(r"""(?<![\w-])([\w-]++)\s*+:\s*+((?:"[^"]*+"|'[^']*+'|[^;!])*+)""")
# What a style sheet hides is read all the same, since it is as likely to be a closed tab.
_OF_NOTE = re.compile(
    r"line-through|list-style|counter|super|symbol|wingdings|(?<![\w-])top\s*:\s*-", re.IGNORECASE
)
_FROM_SHEETS = (
    "text-decoration",
    "list-style",
    "counter",
    "content",
    "vertical-align",
    "font",
    "position",
    "top",
)


@lru_cache(maxsize=4096)
def declarations(style: str) -> dict[str, str]:
    """Those in a `style` attribute. Only text in quotes keeps its case."""
    found = _DECLARATION.findall(style)
    return {name.lower(): (value if name == "content" else value.lower()).strip() for name, value in found}


def apply_style_sheets(root: Any, linked: str = "") -> None:
    """Copies the rules that matter into the `style` of each element that they select."""
    css = "\n".join([linked, *(each.text or "" for each in root.iter("style"))])
    if not _OF_NOTE.search(css):
        return
    css = re.sub(r"url\([^()]*+\)", "", css)  # Fonts and pictures make up most of a large one.
    limits.check_size("Its CSS", len(css), limits.MAX_STYLE_SHEET_BYTES)
    rules, matcher = _rules(css), cssselect2.Matcher()
    if not rules:
        return
    for selector, style in rules:
        matcher.add_selector(selector, style)
    limits.check_count(
        len(rules) * int(root.xpath("count(//*)")), limits.MAX_STYLE_MATCHES, "CSS rules times elements"
    )
    for element in cssselect2.ElementWrapper.from_html_root(root).iter_subtree():
        own = element.etree_element
        for *_, pseudo, style in reversed(matcher.match(element)):  # The weakest ends up first.
            attribute = BEFORE if pseudo else "style"
            own.set(attribute, f"{style};{own.get(attribute, '')}")


@lru_cache(maxsize=4)  # The chapters of a book share theirs.
def _rules(css: str) -> list[tuple[Any, str]]:
    return list(_selected(tinycss2.parse_stylesheet(css, skip_comments=True, skip_whitespace=True)))


def _selected(rules: list[Any]) -> Iterator[tuple[Any, str]]:
    for rule in rules:
        if rule.type == "qualified-rule" and _OF_NOTE.search(body := tinycss2.serialize(rule.content)):
            style = ";".join(f"{k}:{v}" for k, v in declarations(body).items() if k.startswith(_FROM_SHEETS))
            with suppress(cssselect2.SelectorError):  # A browser too skips what it does not know.
                selectors = cssselect2.compile_selector_list(rule.prelude)
                yield from ((each, style) for each in selectors if each.pseudo_element in (None, "before"))
