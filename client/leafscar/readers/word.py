"""DOCX, as it would print with its tracked changes accepted.

We walk the XML ourselves, because the libraries leave out insertions, content controls, text boxes or
clause numbers, and in a contract those hold terms.
"""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import formats
from leafscar.readers.draft import Draft, comment, one_line
from leafscar.readers.grid import Cell, Row, lay_out
from leafscar.readers.package import LINK_ID, Package
from leafscar.readers.pictures import write_objects
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import HIDDEN_TEXT, all_bold, marked
from leafscar.readers.tables import nested, write_rows
from leafscar.readers.word_styles import OFF, Styles, W, has_backdrop, value_of
from leafscar.readers.word_text import PARAGRAPH, find, runs_of, text_of

_TABLE, _CHUNK = f"{W}tbl", f"{W}altChunk"
_BLOCKS, _PARAGRAPHS = frozenset((PARAGRAPH, _TABLE, _CHUNK)), frozenset((PARAGRAPH,))
_ROWS, _CELLS = frozenset((f"{W}tr",)), frozenset((f"{W}tc",))
_ASIDES = {"footnotes": "Footnotes", "endnotes": "Endnotes", "header": "Page header", "footer": "Page footer"}


def read_docx(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    return _Document(Package(file), reading).read()


class _Document:
    def __init__(self, package: Package, reading: Reading) -> None:
        self._package, self._reading, self._draft = package, reading, Draft()
        self._main = main = package.main()
        self._links = {link.id: link for link in package.links(main)}
        self._styles = Styles(package.linked(main, "styles"), package.linked(main, "numbering"))

    def read(self) -> Draft:
        package, draft = self._package, self._draft
        [body] = package.xml(self._main).iterchildren(f"{W}body")
        parts = [
            body.getparent(),
            *package.linked(self._main, "header"),
            *package.linked(self._main, "footer"),
        ]
        self._styles.is_on_paper = not any(map(has_backdrop, parts))
        self._write_blocks(body)
        for kind, heading in _ASIDES.items():
            texts = (text for part in package.linked(self._main, kind) for text in self._paragraphs(part))
            draft.aside(heading, dict.fromkeys(texts))
        draft.aside("Comments", self._comments(body))
        for link in self._links.values():
            if link.kind in (*_ASIDES, "comments", "numbering") and link.target not in package:
                draft.notices.append(f"The file names a part that it does not hold: {link.target}.")
        if self._styles.hid_text:
            draft.notice(HIDDEN_TEXT)
        write_objects(draft, package, self._links.values(), self._reading)
        # A title among the properties is often left over from the template, so the printed one wins.
        draft.title = draft.title or package.title().removeprefix("Word Document")
        return draft

    def _write_blocks(self, parent: Any) -> None:
        draft, styles = self._draft, self._styles
        for block in find(parent, _BLOCKS):
            if block.tag == _TABLE:
                self._write_table(block)
            elif block.tag == _CHUNK:
                draft.extend(self._chunk(block))
            elif len(block) and (text := self._numbered(block, text_of(block, styles))):
                if role := styles.role(block):
                    draft.heading(one_line(text), level=styles.level(block))
                else:
                    draft.paragraph(text)
                if role == "title" and not draft.title:
                    draft.title = text

    def _write_table(self, table: Any) -> None:
        rows = [list(find(row, _CELLS)) for row in find(table, _ROWS)]
        holds_tables = next(table.iterdescendants(_TABLE), None) is not None
        if holds_tables and sum(len(row) > 1 for row in rows) < 2:  # It is only a frame around them.
            self._write_blocks(table)
        else:
            write_rows(self._draft, self._rows(table))

    def _rows(self, table: Any) -> Iterator[Row]:
        rows: list[Row] = []
        merging: dict[int, Cell] = {}
        for row in find(table, _ROWS):
            if value_of(row, "w:trPr", "w:del") is not None:
                continue
            column, above, merging = int(value_of(row, "w:trPr", "w:gridBefore") or 0), merging, {}
            heads = value_of(row, "w:trPr", "w:tblHeader") not in (None, *OFF)
            rows.append([])
            for element in find(row, _CELLS):
                cell = self._cell(element, column, heads)
                if (
                    not cell.text
                    and column in above
                    and value_of(element, "w:tcPr", "w:vMerge") in ("", "continue")
                ):
                    cell = above[column]
                    cell.rows += 1
                else:
                    rows[-1].append(cell)
                merging[column], column = cell, cell.end
        return lay_out(self._draft, enumerate(rows))

    def _cell(self, element: Any, column: int, heads: bool) -> Cell:
        texts, bold = [], True
        for block in find(element, _BLOCKS):
            if block.tag == PARAGRAPH:
                runs = list(runs_of(block, self._styles))
                bold = bold and all_bold(runs)
                texts.append(self._numbered(block, marked(runs).strip()))
            else:
                texts.append(nested(self._rows(block)) if block.tag == _TABLE else self._chunk(block).text())
        columns = max(1, int(value_of(element, "w:tcPr", "w:gridSpan") or 1))
        return Cell(one_line(" ".join(texts)), column, columns, bold=bold, heads=heads)

    def _numbered(self, paragraph: Any, text: str) -> str:
        if not text and value_of(paragraph, "w:pPr", "w:rPr", "w:del") is not None:
            return ""  # A deleted paragraph gives up its number.
        label = self._styles.next_label(paragraph)
        return f"{label} {text}" if label and text else text

    def _paragraphs(self, parent: Any) -> Iterator[str]:
        return filter(None, (text_of(paragraph, self._styles) for paragraph in find(parent, _PARAGRAPHS)))

    def _comments(self, body: Any) -> Iterator[str]:
        for part in self._package.linked(self._main, "comments"):
            places = {mark.get(f"{W}id"): mark for mark in body.iter(f"{W}commentReference")}
            starts = {mark.get(f"{W}id"): mark for mark in body.iter(f"{W}commentRangeStart")}
            subjects: dict[Any, str] = {None: ""}
            for each in part.iterchildren(f"{W}comment"):
                mark = starts.get(each.get(f"{W}id"), places.get(each.get(f"{W}id")))
                paragraph = None if mark is None else next(mark.iterancestors(PARAGRAPH), None)
                if paragraph not in subjects:
                    subjects[paragraph] = text_of(paragraph, self._styles)
                yield comment(
                    " ".join(self._paragraphs(each)), each.get(f"{W}author", ""), subjects[paragraph]
                )

    def _chunk(self, element: Any) -> Draft:
        """A whole file that a report generator put in, for Word to convert when it is opened."""
        link = self._links.get(element.get(LINK_ID))
        try:
            if link is None or link.target not in self._package:
                raise InvalidArgument("It is not in the file.")
            name = link.target if formats.is_supported(link.target) else ""  # Then its content decides.
            return formats.read(name, io.BytesIO(self._package.markup(link.target)), self._reading.within())
        except InvalidArgument as error:
            self._draft.gaps.append(f"An embedded part{f', {link.target}' if link else ''}: {error}")
            return Draft()
