"""DOCX, as it would print with its tracked changes accepted.

python-docx opens the package. We walk the XML ourselves, because its paragraphs leave out insertions,
content controls, text boxes and notes, and in a contract those hold terms.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from leafscar.readers.draft import Draft, one_line
from leafscar.readers.limits import check_package
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.tables import write_table
from leafscar.readers.word_styles import Styles, value_of

_PARAGRAPH, _TABLE, _ROW, _CELL, _TEXT = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:t"))
_CHARACTERS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # A second copy.
_UNPRINTED = {qn("w:del"), qn("w:moveFrom"), qn("w:pPr"), _FALLBACK}
_MARKS_A_HEADER = (
    "w:tr/w:trPr/w:tblHeader or not(w:tr[1]//w:r[w:t][not(w:rPr/w:b)])"  # Repeated, or all bold.
)
_ASIDES = {"footnotes": "Footnotes", "endnotes": "Endnotes", "header": "Page header", "footer": "Page footer"}


def read_docx(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    check_package(file)
    document, draft = docx.Document(file), Draft()
    parts: dict[str, list[Any]] = {}
    for relation in document.part.rels.values():
        kind = relation.reltype.rpartition("/")[2]
        if kind in (*_ASIDES, "styles", "numbering") and not relation.is_external:
            parts.setdefault(kind, []).append(parse_xml(relation.target_part.blob))
    styles = Styles(parts.get("styles", []), parts.get("numbering", []))
    _write_body(draft, document.element.body, styles)
    for kind, heading in _ASIDES.items():
        texts = (_text(paragraph) for part in parts.get(kind, []) for paragraph in _find(part, _PARAGRAPH))
        if text := "\n".join(dict.fromkeys(filter(None, texts))):
            draft.section(heading)
            draft.paragraph(text)
    # A title among the properties is often left over from the template, so the printed one wins.
    draft.title = draft.title or document.core_properties.title.removeprefix("Word Document")
    return draft


def _write_body(draft: Draft, body: Any, styles: Styles) -> None:
    for block in _find(body, _PARAGRAPH, _TABLE):
        if block.tag == _TABLE:
            write_table(draft, _rows(block, styles), headed=block.xpath(_MARKS_A_HEADER))
        elif (text := _numbered(block, styles)) and (role := styles.role(block)):
            draft.heading(one_line(text), level=styles.level(block))
            if role == "title" and not draft.title:
                draft.title = text
        else:
            draft.paragraph(text)


def _find(parent: Any, *tags: str) -> Iterator[Any]:
    """The outermost printed descendants with one of these tags."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNPRINTED:
            yield from _find(child, *tags)


def _text(paragraph: Any) -> str:
    pieces = []
    for node in _find(paragraph, _TEXT, _PARAGRAPH, *_CHARACTERS):
        if node.tag == _PARAGRAPH:  # In a text box.
            pieces.append(f"\n{_text(node)}\n")
        elif value_of(run := node.getparent(), "w:rPr", "w:vanish") not in ("", "1", "true", "on"):
            text = _CHARACTERS.get(node.tag) or node.text or ""
            raised = (
                value_of(run, "w:rPr", "w:vertAlign") == "superscript" and text.lstrip("-−")[:1].isdigit()
            )
            pieces.append(f"^{text}" if raised else text)  # Else a footnote's mark would join a figure.
    return "".join(pieces).strip()


def _numbered(paragraph: Any, styles: Styles) -> str:
    text = _text(paragraph)
    if not text and paragraph.find(f"{qn('w:pPr')}/{qn('w:rPr')}/{qn('w:del')}") is not None:
        return ""  # A deleted paragraph gives up its number.
    label = styles.next_label(paragraph)
    return f"{label} {text}" if label and text else text


def _rows(table: Any, styles: Styles) -> Iterator[list[str]]:
    above: list[str] = []
    for row in _find(table, _ROW):
        cells = [""] * min(63, int(value_of(row, "w:trPr", "w:gridBefore") or 0))
        for cell in _find(row, _CELL):
            text = " ".join(_numbered(paragraph, styles) for paragraph in _find(cell, _PARAGRAPH))
            if value_of(cell, "w:tcPr", "w:vMerge") in ("", "continue") and len(cells) < len(above):
                text = above[len(cells)]
            cells += [text] + [""] * (min(63, int(value_of(cell, "w:tcPr", "w:gridSpan") or 1)) - 1)
        yield (above := cells)
