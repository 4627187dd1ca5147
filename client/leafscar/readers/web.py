"""HTML, as a browser would lay its text out."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from lxml import etree

from leafscar.errors import InvalidArgument
from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.numerals import spell
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.tables import write_table

_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_UNSEEN = frozenset(("title", "script", "style", "template", "svg", "del"))
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_LINES = frozenset(("br", "li", "dt", "dd", "tr", "option"))
_BLOCKS = frozenset((
    "address", "article", "aside", "blockquote", "caption", "center", "details", "div", "dl", "fieldset",
    "figcaption", "figure", "footer", "form", "header", "hr", "main", "nav", "ol", "p", "pre", "section",
    "summary", "table", "td", "th", "ul", *_HEADINGS,
))  # fmt: skip
_LIST_STYLES = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
_WIDEST_SPAN = 100


def read_html(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, draft = file.read(), Draft()
    declared = _CHARSET.search(data[:4096])
    write_html(draft, decode(data, declared[1].decode() if declared else None, encoding=reading.encoding))
    return draft


def write_html(draft: Draft, html: str) -> None:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # The parser would drop whatever follows these end tags, and a browser shows it.
    root = etree.fromstring(re.sub(r"(?i)</(?:body|html)\s*>", "", html).encode() or b" ", parser)
    if any(entry.level_name == "FATAL" for entry in parser.error_log):
        raise InvalidArgument("Its HTML is nested too deeply to read. Save it again from a browser.")
    if root is None:
        return
    draft.title = draft.title or root.findtext(".//head/title") or ""
    _write_out_marks(root)
    pending: list[str] = []
    for piece in _flow(root, structure=True):
        if isinstance(piece, str):
            pending.append(piece)
            continue
        draft.paragraph(_tidy(pending))
        pending.clear()
        _write_structure(draft, piece)
    draft.paragraph(_tidy(pending))


def _write_out_marks(root: Any) -> None:
    """Puts in the text what only layout shows: the numbers of clauses, and that a digit is raised."""
    for raised in root.iter("sup"):
        if "".join(raised.itertext()).lstrip("-−")[:1].isdigit():
            raised.text = f"^{raised.text or ''}"
    for items in root.iter("ol"):
        number = _whole(items.get("start"), 1)
        for item in items.findall("li"):
            number = _whole(item.get("value"), number)
            item.text = f"{spell(number, _LIST_STYLES.get(items.get('type'), 'decimal'))}. {item.text or ''}"
            number += 1


def _whole(attribute: str | None, usual: int) -> int:
    return int(attribute) if attribute and re.fullmatch("[0-9]{1,4}", attribute) else usual


def _write_structure(draft: Draft, element: Any) -> None:
    if element.tag == "pre":
        draft.paragraph("".join(element.itertext()))
    elif element.tag == "table":
        for caption in element.findall("caption"):
            draft.paragraph(_text(caption))
        write_table(draft, _rows(element), headed=element.xpath("boolean(.//thead | .//tr[th][not(td)])"))
    elif heading := _text(element):
        draft.heading(heading, level=_HEADINGS.index(element.tag) + 1)
        if element.tag == "h1" and not draft.title.strip():
            draft.title = heading


def _flow(root: Any, *, structure: bool = False) -> Iterator[Any]:
    """The visible text in pieces; with `structure`, headings, tables of data and `pre` come as elements."""
    walk = etree.iterwalk(root, events=("start", "end"))
    for event, element in walk:
        if element.tag in _BLOCKS or (event == "start" and element.tag in _LINES):
            yield "\n\n" if element.tag in _BLOCKS else "\n"
        if event == "end":
            yield "" if element is root else re.sub(r"\s+", " ", element.tail or "")
        elif element.tag in _UNSEEN or "hidden" in element.attrib or _HIDDEN.search(element.get("style", "")):
            walk.skip_subtree()
        elif structure and (element.tag in (*_HEADINGS, "pre") or _holds_data(element)):
            yield element
            walk.skip_subtree()
        else:
            yield re.sub(r"\s+", " ", element.text or "")


def _tidy(pieces: list[str]) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(one_line, "".join(pieces).split("\n"))))


def _text(element: Any) -> str:
    return one_line("".join(_flow(element)))


def _holds_data(element: Any) -> bool:
    """Mail and older pages use tables for layout. Those hold headings or other tables, or have one column."""
    if element.tag != "table" or element.get("role") == "presentation":
        return False
    if next(element.iterdescendants("table", *_HEADINGS), None) is not None:
        return False
    if element.xpath(
        ".//text()[normalize-space()][not(ancestor::td[ancestor::tr] | ancestor::th | ancestor::caption)]"
    ):
        return False  # Broken markup, with text outside the cells.
    return sum(len(row) > 1 for row in element.iter("tr")) > 1


def _rows(table: Any) -> Iterator[list[str]]:
    """The cells in their columns. One that spans rows is repeated in each."""
    spanning: dict[tuple[int, int], str] = {}
    for number, row in enumerate(table.iter("tr")):
        cells: list[str] = []
        for cell in (*row.iter("td", "th"), None):
            while (number, len(cells)) in spanning:
                cells.append(spanning.pop((number, len(cells))))
            if cell is not None:
                texts = [_text(cell)] + [""] * (_span(cell, "colspan") - 1)
                for below in range(number + 1, number + _span(cell, "rowspan")):
                    spanning |= {(below, column): text for column, text in enumerate(texts, len(cells))}
                cells += texts
        yield cells


def _span(cell: Any, attribute: str) -> int:
    digits = re.match(r"\s*([0-9]{1,4})", cell.get(attribute, ""))
    return min(_WIDEST_SPAN, max(1, int(digits[1]))) if digits else 1
