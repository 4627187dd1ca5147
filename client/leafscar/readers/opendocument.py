"""ODT, ODS and ODP, which read as the same document in DOCX, XLSX or PPTX does.

We walk the XML ourselves. anydoc runs a comment into the sentence that it is on, reads hidden text and
sheets as shown, joins a raised digit to its figure, and miscounts clauses after a break in their list.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from lxml import etree

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.draft import Draft, comment, listed, one_line
from leafscar.readers.grid import Cell, Row, lay_out
from leafscar.readers.number_formats import iso_moment
from leafscar.readers.opendocument_styles import DRAW, OFFICE, STYLE, TABLE, TEXT, Numbering, Styles
from leafscar.readers.opendocument_text import ANNOTATION, CELLS, NOTE, PARAGRAPHS, ROW, Text, count, remark
from leafscar.readers.package import Package
from leafscar.readers.pictures import write_pictures
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import Run, all_bold, marked
from leafscar.readers.sheets import Sheet, margin_text, note_hidden, write_sheet
from leafscar.readers.tables import nested, write_rows

_LIST, _TABLE, _COLUMN = f"{TEXT}list", f"{TABLE}table", f"{TABLE}table-column"
_BLOCKS = PARAGRAPHS | {_LIST, _TABLE}
_TYPED = etree.XPath(".//text:p/text() | .//text:span/text()", namespaces={"text": TEXT.strip("{}")})
_SHOW = "{urn:oasis:names:tc:opendocument:xmlns:presentation:1.0}"
_MARGINS = {"header": "Page header", "footer": "Page footer"}


def read_odt(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    return _Writing(Package(file), "text").read(reading)


def read_ods(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    return _Spreadsheet(Package(file), "spreadsheet").read(reading)


def read_odp(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    return _Slides(Package(file), "presentation").read(reading)


class _File:
    def __init__(self, package: Package, kind: str) -> None:
        if b"encryption-data" in b"".join(
            package.markup(each) for each in package if each.endswith("/manifest.xml")
        ):
            raise InvalidArgument(limits.ENCRYPTED)
        self._package, self._draft = package, Draft()
        self._common = [package.xml("styles.xml")] if "styles.xml" in package else []
        content = package.xml("content.xml")
        [self._body] = content.iterfind(f"{OFFICE}body/{OFFICE}{kind}")
        self._styles = Styles([*self._common, content])
        self._text = Text(self._styles, self._draft)

    def read(self, reading: Reading) -> Draft:
        package, draft = self._package, self._draft
        self._write()
        pictures = [
            part for part in self._sources("image") if part.startswith("Pictures/") and part in package
        ]
        write_pictures(draft, ((posixpath.basename(part), package.read(part)) for part in pictures), reading)
        if objects := self._sources("object") + self._sources("object-ole"):
            draft.notices.append(
                f"Its charts, formulas and embedded objects are not read: {listed(objects)}."
            )
        if self._sources("control"):
            draft.notices.append("Its form controls are not read.")
        if not draft.title and "meta.xml" in package:
            draft.title = package.xml("meta.xml").findtext(".//{*}title", "")
        return draft

    def _write(self) -> None:
        raise NotImplementedError

    def _sources(self, kind: str) -> list[str]:
        links = (
            each.get("{http://www.w3.org/1999/xlink}href", kind) for each in self._body.iter(DRAW + kind)
        )
        return list(dict.fromkeys(link.removeprefix("./") for link in links))


class _Writing(_File):
    def _write(self) -> None:
        draft, text = self._draft, self._text
        self._outline = Numbering(self._styles.levels("Outline"))
        self._lists: dict[str | None, Numbering] = {}  # By a list's id, and the latest by its style's name.
        for label, block in self._blocks(self._body):
            if block.tag == _TABLE:
                write_rows(draft, self._rows(block))
            elif words := text.of(block):
                self._write_paragraph(block, f"{label} {words}".lstrip())
        notes = self._body.iter(NOTE)
        draft.aside("Footnotes", (f"{note[0].text or ''} {text.within(note)}" for note in notes))
        margins = [each for part in self._common for each in part.iterfind(f".//{STYLE}master-page/*")]
        for kind, heading in _MARGINS.items():
            texts = map(Text(Styles(self._common), draft).within, (e for e in margins if kind in e.tag))
            draft.aside(heading, dict.fromkeys(texts))
        draft.aside("Comments", self._comments())

    def _write_paragraph(self, paragraph: Any, words: str) -> None:
        if self._styles.is_title(paragraph.get(f"{TEXT}style-name")):
            self._draft.title = self._draft.title or words
            self._draft.heading(one_line(words), level=0)
        elif paragraph.tag == f"{TEXT}h":
            self._draft.heading(one_line(words), level=_level(paragraph))
        else:
            self._draft.paragraph(words)

    def _blocks(
        self, parent: Any, numbering: Numbering | None = None, depth: int = 0
    ) -> Iterator[tuple[str, Any]]:
        """The paragraphs and tables, each with its label if it opens a clause."""
        is_opening = parent.tag == f"{TEXT}list-item"
        for block in self._text.find(parent, _BLOCKS):
            if block.tag == _LIST:
                inner = (numbering, depth + 1) if numbering else (self._numbering(block), 0)
                yield from (each for item in block for each in self._blocks(item, *inner))
            elif numbering and is_opening:
                yield numbering.next_label(depth, parent.get(f"{TEXT}start-value")), block
            elif block.tag == f"{TEXT}h" and not numbering and block.get(f"{TEXT}is-list-header") != "true":
                yield self._outline.next_label(_level(block) - 1).strip("-"), block
            else:
                yield "", block
            is_opening = False

    def _numbering(self, items: Any) -> Numbering:
        style = items.get(f"{TEXT}style-name")
        goes_on = items.get(f"{TEXT}continue-numbering") == "true"
        earlier = self._lists.get(items.get(f"{TEXT}continue-list") or (style if goes_on else ""))
        numbering = earlier or (
            self._outline if style == "Outline" else Numbering(self._styles.levels(style))
        )
        self._lists[style] = self._lists[items.get("{http://www.w3.org/XML/1998/namespace}id")] = numbering
        return numbering

    def _rows(self, table: Any) -> Iterator[Row]:
        def cells(row: Any) -> Iterator[Cell]:
            heads = row.getparent().tag == f"{TABLE}table-header-rows"
            for column, element in _columns(row):
                runs = [run for label, block in self._blocks(element) for run in self._runs(label, block)]
                yield from _copies(
                    self._draft,
                    element,
                    Cell(one_line(marked(runs)), column, bold=all_bold(runs), heads=heads),
                )

        return lay_out(
            self._draft, enumerate(list(cells(row)) for row in self._text.find(table, frozenset((ROW,))))
        )

    def _runs(self, label: str, block: Any) -> Iterator[Run]:
        yield Run(f" {label} ")
        yield from [Run(nested(self._rows(block)))] if block.tag == _TABLE else self._text.runs(block, {})

    def _comments(self) -> Iterator[str]:
        subjects: dict[Any, str] = {None: ""}
        for annotation in self._body.iter(ANNOTATION):
            if (paragraph := next(annotation.iterancestors(*PARAGRAPHS), None)) not in subjects:
                subjects[paragraph] = self._text.of(paragraph)
            author, words = remark(annotation, self._text)
            yield comment(words, author, subjects[paragraph])


class _Slides(_Writing):
    def _write(self) -> None:
        draft, text, hidden = self._draft, self._text, []
        self._outline, self._lists = Numbering(self._styles.levels("Outline")), {}
        for number, slide in enumerate(self._body.iterchildren(f"{DRAW}page"), 1):
            if (
                self._styles.look("drawing-page", slide.get(f"{DRAW}style-name")).get("visibility")
                == "hidden"
            ):
                hidden.append(str(number))
                continue
            title = " ".join(text.within(each) for each in slide if each.get(f"{_SHOW}class") == "title")
            draft.title = draft.title or title
            draft.section(title, number)
            for shape in slide:
                self._write_shape(shape)
        note_hidden(draft, "slides", hidden)

    def _write_shape(self, shape: Any) -> None:
        draft, text = self._draft, self._text
        if shape.tag.endswith("}annotation"):
            author, words = remark(shape, text)
            draft.paragraph(comment(words, author))
        elif shape.tag == f"{_SHOW}notes":
            draft.paragraph(f"Speaker notes: {notes}" if (notes := text.within(shape)) else "")
        else:
            for label, block in self._blocks(shape):
                if block.tag == _TABLE:
                    write_rows(draft, self._rows(block))
                elif words := text.of(block):
                    draft.paragraph(f"{label.strip('-')} {words}")


class _Spreadsheet(_File):
    def _write(self) -> None:
        hidden = []
        for table in self._body.iterchildren(_TABLE):
            sheet = Sheet(table.get(f"{TABLE}name", ""))
            if self._styles.look("table", table.get(f"{TABLE}style-name")).get("display") == "false":
                hidden.append(sheet.name)
                continue
            write_sheet(self._draft, sheet, self._rows(sheet, table))
            for shapes in table.iterchildren(f"{TABLE}shapes"):
                self._draft.paragraph(self._text.within(shapes))
        note_hidden(self._draft, "sheets", hidden)
        margins = [each for part in self._common for each in part.iterfind(f".//{STYLE}master-page/*")]
        for kind, label in _MARGINS.items():
            shown = (each for each in margins if kind in each.tag and each.get(f"{STYLE}display") != "false")
            # Fields, such as the page's number, hold only a stand-in.
            typed = (" ".join(map(str, _TYPED(each))).replace("&", "&&") for each in shown)
            for text in filter(None, dict.fromkeys(map(margin_text, typed))):
                self._draft.paragraph(f"{label}: {text}")

    def _rows(self, sheet: Sheet, table: Any) -> Iterator[tuple[int, Row]]:
        styles: list[str | None] = []
        for column in table.iter(_COLUMN):
            width = min(count(column, "columns-repeated"), limits.MAX_COLUMNS - len(styles))
            sheet.hidden_columns.update(range(len(styles), len(styles) + width) if _is_hidden(column) else ())
            styles += [column.get(f"{TABLE}default-cell-style-name")] * width
        number = 0
        for element in self._text.find(table, frozenset((ROW,))):
            row, repeats = list(self._cells(sheet, number, element, styles)), count(element, "rows-repeated")
            self._draft.repeat(len(row) * (repeats - 1))
            for each in range(number, number + (repeats if row else 1)):
                if _is_hidden(element):
                    sheet.hidden_rows.add(each)
                yield each, [*map(replace, row)] if repeats > 1 else row
            number += repeats

    def _cells(self, sheet: Sheet, number: int, row: Any, styles: list[str | None]) -> Iterator[Cell]:
        for column, element in _columns(row):
            usual = row.get(f"{TABLE}default-cell-style-name") or next(
                iter(styles[column : column + 1]), None
            )
            look = self._styles.look("table-cell", element.get(f"{TABLE}style-name", usual))
            paragraphs = self._text.find(element, PARAGRAPHS)
            runs = [run for each in paragraphs for run in (*self._text.runs(each, look), Run(" "))]
            is_unseen = bool(runs) and self._styles.hides(look) and not marked(runs).strip()
            if runs and (day := element.get(f"{OFFICE}date-value")):  # As shown, 01/02 could be either.
                runs = [max(runs, key=lambda run: len(run.text))._replace(text=iso_moment(day))]
            text = "" if is_unseen else one_line(marked(runs)) or element.get(f"{OFFICE}value", "")
            yield from _copies(self._draft, element, Cell(text, column, bold=all_bold(runs)))
            for annotation in element.iterchildren(ANNOTATION):
                sheet.comments.setdefault(number, []).append((column, *remark(annotation, self._text)))


def _columns(row: Any) -> Iterator[tuple[int, Any]]:
    """The cells that show something, each with its column."""
    column = 0
    for element in row.iterchildren(CELLS):
        if element.tag == CELLS[0] and (len(element) or element.get(f"{OFFICE}value")):
            yield column, element
        column += count(element, "columns-repeated")


def _copies(draft: Draft, element: Any, cell: Cell) -> Iterator[Cell]:
    """A cell is stored once for all the like ones to its right."""
    if cell.text:
        cell.columns, cell.rows = count(element, "columns-spanned"), count(element, "rows-spanned")
        draft.repeat((more := count(element, "columns-repeated")) - 1)
        yield cell
        yield from (replace(cell, column=cell.column + n) for n in range(1, more))


def _is_hidden(line: Any) -> bool:
    """A row that a filter hides is data, and has `filter` here."""
    return bool(line.get(f"{TABLE}visibility") == "collapse")


def _level(heading: Any) -> int:
    return max(1, int(heading.get(f"{TEXT}outline-level", 1)))
