"""Puts into an HTML tree's text what only layout shows: numbers of clauses, answers on forms, equations."""

import re
from collections import defaultdict
from typing import Any

from lxml import etree

from leafscar.readers.numerals import BY_EXAMPLE, spell
from leafscar.readers.web_styles import BEFORE, declarations

_CSS_STYLES = {
    "lower-alpha": "lowerLetter", "lower-latin": "lowerLetter", "lower-roman": "lowerRoman",
    "upper-alpha": "upperLetter", "upper-latin": "upperLetter", "upper-roman": "upperRoman",
    "decimal": "decimal", "decimal-leading-zero": "decimalZero",
    "none": "none", "disc": "none", "circle": "none", "square": "none",
}  # fmt: skip
_CONTENT = re.compile(r""""([^"]*)"|'([^']*)'|(counters?)\(\s*([\w-]+)([^)]*)\)""")
_CHANGE = re.compile(r"([a-z_][\w-]*)(?:\s+(-?\d{1,9}))?")
_UNSHOWN_INPUTS = ("hidden", "password", "submit", "button", "reset", "image", "file")
_MATH = {"mfrac": "/", "msup": "^", "msub": "_", "msubsup": "_^"}


def write_out_marks(root: Any) -> None:
    _number_lists(root)
    if root.xpath(f"boolean(//*[@{BEFORE}])"):
        _run_counters(root)
    _fill_in_forms(root)
    _flatten_equations(root)


def whole(attribute: str | None, usual: int) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", attribute or "")
    return int(digits[1]) if digits else usual


def _number_lists(root: Any) -> None:
    for parent in root.iter("ol", "ul"):
        items, style = (
            parent.findall("li"),
            _list_style(parent) or ("decimal" if parent.tag == "ol" else "none"),
        )
        step = -1 if "reversed" in parent.attrib else 1
        number = whole(parent.get("start"), 1 if step > 0 else len(items))
        for item in items:
            number = whole(item.get("value"), number)
            if label := spell(number, _list_style(item) or style):
                _prefix(item, f"{label}.")
            number += step


def _list_style(element: Any) -> str | None:
    style = declarations(element.get("style", ""))
    words = f"{style.get('list-style-type', '')} {style.get('list-style', '')}".split()
    return next(
        (_CSS_STYLES[word] for word in words if word in _CSS_STYLES), BY_EXAMPLE.get(element.get("type"))
    )


def _run_counters(root: Any) -> None:
    """CSS counters. One lasts from the element that resets it to the end of that element's parent."""
    counters: defaultdict[str, list[int]] = defaultdict(list)
    scopes: list[set[str]] = [set()]  # The counters that end with each open element.
    for event, element in etree.iterwalk(root, events=("start", "end")):
        if event == "end":
            for name in scopes.pop():
                counters[name].pop()
            continue
        own, before = declarations(element.get("style", "")), declarations(element.get(BEFORE, ""))
        for name, value in _CHANGE.findall(own.get("counter-reset", "")):
            counters[name][len(counters[name]) - (name in scopes[-1]) :] = [int(value or 0)]
            scopes[-1].add(name)
        for name, value in _CHANGE.findall(
            " ".join(each.get("counter-increment", "") for each in (own, before))
        ):
            if not counters[name]:
                counters[name].append(0)
                scopes[-1].add(name)
            counters[name][-1] += int(value or 1)
        scopes.append(set())
        if "counter" in (content := before.get("content", "")):
            _prefix(element, "".join(_piece(piece, counters) for piece in _CONTENT.finditer(content)))


def _piece(piece: re.Match[str], counters: defaultdict[str, list[int]]) -> str:
    double, single, function, name, options = piece.groups("")
    if not function:
        return re.sub(r"\\([0-9a-fA-F]{1,4}) ?", lambda code: chr(int(code[1], 16)), double or single)
    style = _CSS_STYLES.get(options.rpartition(",")[2].strip(), "decimal")
    numbers = [spell(number, style) for number in counters[name.lower()] or [0]]
    between = re.search(r"""["']([^"']*)""", options)
    return between[1].join(numbers) if between else numbers[-1]


def _prefix(element: Any, label: str) -> None:
    while not (element.text or "").strip() and len(element) and element[0].tag in ("p", "div"):
        element = element[0]  # Else the label would stand on a line of its own.
    element.text = f"{label} {element.text or ''}"


def _fill_in_forms(root: Any) -> None:
    for field in root.iter("input"):
        if (kind := field.get("type", "").lower()) in ("checkbox", "radio"):
            field.text = " ☒ " if "checked" in field.attrib else " ☐ "
        elif kind not in _UNSHOWN_INPUTS:
            field.text = f" {field.get('value', '')} "
    for choices in list(root.iter("select")):
        chosen = choices.xpath(".//option[@selected]") or choices.xpath("(.//option)[1]")
        choices.text = f" {', '.join(option.text or '' for option in chosen)} "
        del choices[:]


def _flatten_equations(root: Any) -> None:
    for node in root.iter("msqrt", *_MATH):
        if node.tag == "msqrt":
            node.text, node.tail = f"√({node.text or ''}", f"){node.tail or ''}"
            continue
        for term in node.iterchildren("mrow"):
            term.text, term.tail = f"({term.text or ''}", ")"
        for term, sign in zip(node[:-1], _MATH[node.tag], strict=False):
            term.tail = (term.tail or "").strip() + sign
