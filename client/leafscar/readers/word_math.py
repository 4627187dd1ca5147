"""A Word equation on one line, as it would be typed: `(a+b)/2`, `x^2`, `√(n)`."""

from typing import Any

from leafscar.readers.word_styles import W

MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"

_FORMS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
    "func": "{fName} {e}",
}


def linear(node: Any) -> str:
    name = node.tag.removeprefix(MATH)
    if name == "t" or node.tag == f"{W}t":
        return str(node.text or "")
    if node.tag in (f"{W}del", f"{W}moveFrom"):
        return ""
    children = [(child.tag.removeprefix(MATH), linear(child)) for child in node]
    terms = dict.fromkeys(("e", "sub", "sup", "num", "den", "lim", "deg", "fName"), "")
    terms |= {tag: _enclosed(text) for tag, text in children}
    items = [text for tag, text in children if tag in ("e", "mr")]
    match name:
        case "d":
            between = _character(node, "sepChr", "|").join(items)
            return f"{_character(node, 'begChr', '(')}{between}{_character(node, 'endChr', ')')}"
        case "rad":
            return f"{'^' + terms['deg'] if terms['deg'] else ''}√({''.join(items)})"
        case "nary":
            bounds = "".join(mark + terms[tag] for mark, tag in (("_", "sub"), ("^", "sup")) if terms[tag])
            return f"{_character(node, 'chr', '∫')}{bounds} {terms['e']}"
        case "m" | "eqArr" | "mr":
            return (", " if name == "mr" else "; ").join(items)
        case _ if name in _FORMS:
            text = _FORMS[name].format_map(terms)
            stands_alone = node.getnext() is None and node.getprevious() is None
            return text if stands_alone else f"({text})" if name == "f" else f"{text} "
    return "".join(text for _, text in children).strip() if name != "r" else "".join(t for _, t in children)


def _enclosed(term: str) -> str:
    simple = (
        not term or term.replace(".", "").isalnum() or (term[0] == "(" and term.find(")") == len(term) - 1)
    )
    return term if simple else f"({term})"


def _character(node: Any, name: str, usual: str) -> str:
    found = node.find(f"{node.tag}Pr/{MATH}{name}")
    return usual if found is None else str(found.get(f"{MATH}val", usual))
