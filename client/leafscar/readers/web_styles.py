"""The little of CSS that bears on what HTML says: what is hidden, struck out, raised or numbered."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import cssselect2
import tinycss2

from leafscar.readers import limits, web_visibility

BEFORE = "data-leafscar-before"
"""The attribute that gets the style of an element's `::before`."""

_DECLARATION = re.compile(
    r"""(?<![\w-])([\w-]++)\s*+:\s*+((?:"[^"]*+"|'[^']*+'|[^;!])*+)(!\s*+(?i:important))?"""
)
_FROM_SHEETS = (
    *("text-decoration", "list-style", "counter", "content", "vertical-align", "font", "position"),
    *("page-break", "break-"),
    *("-webkit-background-clip", *web_visibility.PROPERTIES),
)
_SCREEN_WIDTH = 1280
_WIDTH = re.compile(r"(min|max)-(?:device-)?width\s*:\s*(\d{1,9})[\d.]*(r?em)?")
_OTHER_MEDIA = re.compile(r"\b(?:not|print|speech|dark|portrait)\b")


@lru_cache(maxsize=4096)
def declarations(style: str) -> dict[str, str]:
    """Those in a `style` attribute. Only text in quotes keeps its case."""
    found = sorted(_DECLARATION.findall(style), key=lambda each: bool(each[2]))  # The important ones win.
    return {name.lower(): (value if name == "content" else value.lower()).strip() for name, value, _ in found}


def apply_style_sheets(root: Any, linked: str = "") -> None:
    """Copies the rules that matter into the `style` of each element that they select."""
    own = (each.text or "" for each in root.iter("style") if _is_for_screen(each.get("media", "")))
    css = re.sub(r"url\([^()]*+\)", "url()", "\n".join([linked, *own]))  # Fonts and pictures make it large.
    limits.check_size("Its CSS", len(css), limits.MAX_STYLE_SHEET_BYTES)
    if not (rules := _rules(css)):
        return
    matcher, tries = cssselect2.Matcher(), 0
    candidates = Counter(key for element in root.iter() for key in _keys(element))
    for selector, style in rules:
        if count := candidates[_key(selector)]:
            matcher.add_selector(selector, style)
            tries += count
    limits.check_count(tries, limits.MAX_STYLE_MATCHES, "CSS rules times the elements that each may select")
    for element in cssselect2.ElementWrapper.from_html_root(root).iter_subtree() if tries else ():
        matched = matcher.match(element)  # The weakest comes first.
        for attribute, pseudo in (("style", None), (BEFORE, "before")):
            if styles := [style for *_, kind, style in matched if kind == pseudo]:
                element.etree_element.set(
                    attribute, ";".join([*styles, element.etree_element.get(attribute, "")])
                )


def _key(selector: Any) -> str:
    """The matcher tries a rule only on the elements that have its id, or else its class, or else its tag."""
    if selector.id is not None:
        return f"#{selector.id}"
    if selector.class_name is not None:
        return f".{selector.class_name}"
    return str(selector.lower_local_name or "*")


def _keys(element: Any) -> list[str]:
    return [
        "*",
        element.tag,
        f"#{element.get('id')}",
        *(f".{each}" for each in element.get("class", "").split()),
    ]


@lru_cache(maxsize=4)  # The chapters of a book share theirs.
def _rules(css: str) -> list[tuple[Any, str]]:
    return list(_selected(css))


def _selected(source: Any) -> Iterator[tuple[Any, str]]:
    for rule in tinycss2.parse_stylesheet(source, skip_comments=True, skip_whitespace=True):
        if (
            rule.type == "at-rule"
            and rule.content
            and rule.lower_at_keyword in ("media", "layer", "supports")
        ):
            if _is_for_screen(tinycss2.serialize(rule.prelude)):
                yield from _selected(rule.content)
        elif rule.type == "qualified-rule":
            found = _DECLARATION.finditer(tinycss2.serialize(rule.content))
            if style := ";".join(each[0] for each in found if each[1].lower().startswith(_FROM_SHEETS)):
                with suppress(cssselect2.SelectorError):  # A browser too skips what it does not know.
                    selectors = cssselect2.compile_selector_list(rule.prelude)
                    yield from (
                        (each, style) for each in selectors if each.pseudo_element in (None, "before")
                    )


def _is_for_screen(queries: str) -> bool:
    """Whether one of these media queries holds on a desktop's screen."""

    def fits(bound: str, number: str, em: str) -> bool:
        width = int(number) * (16 if em else 1)
        return width <= _SCREEN_WIDTH if bound == "min" else width >= _SCREEN_WIDTH

    return any(
        not _OTHER_MEDIA.search(query) and all(fits(*each) for each in _WIDTH.findall(query))
        for query in queries.lower().split(",")
    )
