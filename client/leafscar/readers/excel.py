"""XLSX: each sheet is a section, and each cell reads much as Excel shows it.

We stream the XML ourselves. openpyxl's streaming mode knows no merged cells, hidden rows or comments,
and pads out every gap, so that one far cell costs as much as a full sheet.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from lxml import etree
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string, coordinate_to_tuple, get_column_letter
from openpyxl.utils.escape import unescape

from leafscar.readers import limits
from leafscar.readers.draft import Draft, one_line, struck
from leafscar.readers.grid import Cell, Row
from leafscar.readers.number_formats import iso_moment, speller
from leafscar.readers.package import LINK_ID, Package
from leafscar.readers.pictures import write_objects, write_shapes
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import HIDDEN_TEXT, Run, is_white, marked
from leafscar.readers.sheets import Place, Sheet, margin_text, note_hidden, write_sheet
from leafscar.readers.symbols import in_font

_TRUE = ("1", "true")
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}\d+):([A-Z]{1,3}\d+)""")
_FILTER = re.compile(rb"""autoFilter\s[^<>]*?\bref=["'][A-Z]+(\d+):[A-Z]+(\d+)""")
_COLOURING = (
    b"conditionalFormatting",
    b"tablePart ",
    b"picture ",
)  # Each may show a cell that its own look does not.
_MARGINS = {
    f"{page}{edge}": f"Page {edge.lower()}"
    for page in ("odd", "even", "first")
    for edge in ("Header", "Footer")
}
_EASTERN_DATES = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd")  # Built in, as openpyxl's are.

_String = str | list[str | Run]
"""Text, or its pieces. A piece that is no run takes the look of its cell."""


class _Look(NamedTuple):
    spell: Callable[[float], str] = speller("General")
    bold: bool = False
    struck: bool = False
    font: str = ""
    blank: bool = False
    """It is white on white, or its format shows nothing."""


def read_xlsx(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    return _Workbook(Package(file), reading).read()


class _Workbook:
    def __init__(self, package: Package, reading: Reading) -> None:
        self._package, self._reading, self._draft = package, reading, Draft()
        self._main = main = package.main()
        self._book = package.xml(main)
        from_1904 = any(each.get("date1904") in _TRUE for each in self._book.iterfind("{*}workbookPr"))
        looks = (look for styles in package.linked(main, "styles") for look in _looks(styles, from_1904))
        self._looks = {str(number): look for number, look in enumerate(looks)}
        tables = (link.target for link in package.links(main, "sharedStrings") if link.target in package)
        self._strings = [_string(item) for table in tables for item in package.stream(table, "{*}si")]
        people = (person for part in package.linked(main, "person") for person in part)
        self._people = {person.get("id"): person.get("displayName", "") for person in people}
        self._uncalculated = self._may_be_coloured = False

    def read(self) -> Draft:
        package, draft, hidden = self._package, self._draft, []
        links = {link.id: link for link in package.links(self._main)}
        [sheets] = self._book.iterfind("{*}sheets")
        for each in sheets:
            name, link = each.get("name", ""), links.get(each.get(LINK_ID))
            if each.get("state", "visible") != "visible":
                hidden.append(name)
            elif link is None or link.target not in package:
                draft.gaps.append(
                    f"The sheet {name} is missing from the file. Save it again from its source."
                )
            else:
                self._write_sheet(Sheet(name), link.target)
        note_hidden(draft, "sheets", hidden)
        if self._uncalculated:
            draft.gaps.append(
                "Its formulas have no stored values. Open it in a spreadsheet program and save it."
            )
        draft.title = package.title()
        return draft

    def _write_sheet(self, sheet: Sheet, part: str) -> None:
        package = self._package
        elements = package.stream(part, "{*}col", "{*}row", *(f"{{*}}{tag}" for tag in _MARGINS))
        self._may_be_coloured = False
        for chunk in package.chunks(part):  # They are listed after the rows that they bear on.
            self._may_be_coloured |= any(tag in chunk for tag in _COLOURING)
            sheet.merges |= {
                _place(first.decode()): _place(last.decode()) for first, last in _MERGE.findall(chunk)
            }
            limits.check_count(len(sheet.merges), limits.MAX_REPEATED_CELLS, "merged cells")
        for (row, column), author, text in self._comments(part):
            sheet.comments.setdefault(row, []).append((column, author, text))
        margins: list[str] = []
        write_sheet(self._draft, sheet, self._rows(sheet, elements, self._filtered(part), margins))
        self._draft.paragraph("\n".join(dict.fromkeys(margins)))
        for form in (link.target for link in package.links(part, "vmlDrawing") if link.target in package):
            self._draft.paragraph("\n".join(_check_boxes(package.markup(form))))
        links = package.links(part)
        for drawing in (link.target for link in package.links(part, "drawing") if link.target in package):
            write_shapes(self._draft, package.xml(drawing))
            links += package.links(drawing)
        write_objects(self._draft, package, links, self._reading)

    def _filtered(self, part: str) -> list[range]:
        """The rows under each filter that is in use: the sheet's own, and those of its tables."""
        found = []
        for each in (part, *(link.target for link in self._package.links(part, "table"))):
            spans, in_use = [], False
            for chunk in self._package.chunks(each) if each in self._package else ():
                spans += _FILTER.findall(chunk)[:1]
                in_use |= b"filterColumn" in chunk
            if spans and in_use:
                found.append(range(int(spans[0][0]), int(spans[0][1])))
            limits.check_count(len(found), limits.MAX_FILTERS, "filters in a sheet")
        return found

    def _rows(
        self, sheet: Sheet, elements: Iterator[Any], filtered: list[range], margins: list[str]
    ) -> Iterator[tuple[int, Row]]:
        """A row that a filter hides is data. The printed header and footer are added to `margins`."""
        number = -1
        for element in elements:
            is_hidden = element.get("hidden") in _TRUE
            if element.tag.endswith("row"):
                number = int(float(element.get("r", number + 2))) - 1
                if is_hidden and not any(number in rows for rows in filtered):
                    sheet.hidden_rows.add(number)
                if len(element) or is_hidden:
                    yield number, list(self._cells(element))
            elif label := _MARGINS.get(element.tag.rpartition("}")[2]):
                if text := margin_text(element.text or ""):
                    margins.append(f"{label}: {text}")
            elif is_hidden and len(sheet.hidden_columns) < limits.MAX_COLUMNS:
                last = min(int(element.get("max")), limits.MAX_COLUMNS)
                sheet.hidden_columns.update(range(max(0, int(element.get("min")) - 1), last))

    def _cells(self, row: Any) -> Iterator[Cell]:
        column = -1
        for cell in row:
            reference = cell.get("r")
            column = column_index_from_string(reference.rstrip("0123456789")) - 1 if reference else column + 1
            look = self._looks.get(cell.get("s", "0")) or _Look()
            if len(cell) and (text := one_line(self._value(cell, look))):
                if look.blank and not self._may_be_coloured and not self._has_own_colours(cell):
                    self._draft.notice(HIDDEN_TEXT)
                else:
                    yield Cell(text, column, bold=look.bold)

    def _has_own_colours(self, cell: Any) -> bool:
        """Text in pieces has a font for each."""
        if cell.get("t") == "s":
            return not isinstance(self._strings[int(cell.findtext("{*}v"))], str)
        return cell.find("{*}is/{*}r") is not None

    def _value(self, cell: Any, look: _Look) -> str:
        parts = {child.tag.rpartition("}")[2]: child for child in cell}
        kind, value = cell.get("t", "n"), parts["v"].text if "v" in parts else None
        if "is" in parts:
            return _shown(_string(parts["is"]), look)
        if not value:  # Libraries write formulas without results. Excel marks a result that is empty as text.
            self._uncalculated |= "f" in parts and kind != "str"
            return ""
        match kind:
            case "s":
                return _shown(self._strings[int(value)], look)
            case "n":
                value = look.spell(int(value) if value.isdecimal() else float(value))
            case "b":
                value = "TRUE" if value in _TRUE else "FALSE"
            case _:
                value = iso_moment(value) if kind == "d" else unescape(value)
        return struck(value) if look.struck else value

    def _comments(self, part: str) -> Iterator[tuple[Place, str, str]]:
        threads = [each for listing in self._package.linked(part, "threadedComment") for each in listing]
        for each in threads:
            yield (
                _place(each.get("ref")),
                self._people.get(each.get("personId"), ""),
                each.findtext("{*}text", ""),
            )
        # Each of these has a copy among the notes, for old programs.
        threaded = {each.get("ref") for each in threads}
        for notes in self._package.linked(part, "comments"):
            authors = {str(n): each.text or "" for n, each in enumerate(notes.iter("{*}author"))}
            for note in notes.iter("{*}comment"):
                if note.get("ref") not in threaded:
                    text = "".join(_shown(_string(each), _Look()) for each in note.iterfind("{*}text"))
                    yield _place(note.get("ref")), authors.get(note.get("authorId"), ""), text


def _check_boxes(drawing: bytes) -> Iterator[str]:
    """They float over the cells. Excel writes them in VML that is not always well formed."""
    if b"Checkbox" not in drawing and b"Radio" not in drawing:
        return
    for shape in etree.fromstring(drawing, etree.XMLParser(recover=True, resolve_entities=False)).iter(
        "{*}shape"
    ):
        if (box := shape.find("{*}ClientData")) is not None and box.get("ObjectType") in (
            "Checkbox",
            "Radio",
        ):
            column, _, row, *_ = map(int, box.findtext("{*}Anchor", "0,0,0").split(","))
            label = one_line(str(shape.xpath("string(*[local-name() = 'textbox'])")))
            tick = "☐" if box.findtext("{*}Checked", "0").strip() == "0" else "☒"
            yield f"{get_column_letter(column + 1)}{row + 1}: {tick} {label}".rstrip()


def _looks(styles: Any, from_1904: bool) -> Iterator[_Look]:
    own = {int(each.get("numFmtId")): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    formats = BUILTIN_FORMATS | _EASTERN_DATES | own
    fonts = {str(number): _properties(font) for number, font in enumerate(styles.iterfind("{*}fonts/*"))}
    inks = {
        str(n) for n, font in enumerate(styles.iterfind("{*}fonts/*")) if _is_white(font.find("{*}color"))
    }
    papers = {
        str(n)
        for n, fill in enumerate(styles.iterfind("{*}fills/*"))
        if _is_paper(fill.find("{*}patternFill"))
    }
    for each in styles.iterfind("{*}cellXfs/*"):
        font, style = fonts.get(each.get("fontId"), {}), formats.get(int(each.get("numFmtId", 0)), "General")
        blank = style == ";;;" or (each.get("fontId") in inks and each.get("fillId", "0") in papers)
        spell = speller(style, from_1904=from_1904)
        yield _Look(spell, "b" in font, "strike" in font, font.get("name", ""), blank)


def _is_white(colour: Any) -> bool:
    """A theme's first colour is that of the paper."""
    if colour is None or float(colour.get("tint", 0)) < 0:
        return False
    return colour.get("theme") == "0" or is_white(colour.get("rgb", "")[-6:])


def _is_paper(fill: Any) -> bool:
    pattern = None if fill is None else fill.get("patternType", "none")
    return pattern == "none" or (pattern == "solid" and _is_white(fill.find("{*}fgColor")))


def _properties(font: Any) -> dict[str, str]:
    values = {each.tag.rpartition("}")[2]: each.get("val", "") for each in font}
    return {name: value for name, value in values.items() if value not in ("0", "false")}


def _string(item: Any) -> _String:
    if len(item) == 1 and item[0].tag.endswith("}t"):
        return unescape(item[0].text or "")
    pieces: list[str | Run] = [item.findtext("{*}t", "")]
    for run in item.iterfind("{*}r"):
        text, font = unescape(run.findtext("{*}t", "")), _properties(run.iterfind("{*}rPr/*"))
        own = Run(
            in_font(text, font.get("rFont", "")), "strike" in font, font.get("vertAlign") == "superscript"
        )
        pieces.append(own if font else text)
    return pieces


def _shown(string: _String, look: _Look) -> str:
    if isinstance(string, str):
        text = in_font(string, look.font)
        return struck(text) if look.struck else text
    return marked(
        Run(in_font(each, look.font), look.struck) if isinstance(each, str) else each for each in string
    )


def _place(reference: str) -> Place:
    row, column = coordinate_to_tuple(reference.partition(":")[0])
    return row - 1, column - 1
