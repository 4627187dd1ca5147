"""XLS, through xlrd, which tells what is hidden or struck out. It reads as the same workbook in XLSX does."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, BinaryIO

import xlrd

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.grid import Cell, Row
from leafscar.readers.number_formats import speller
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import Run, marked
from leafscar.readers.sheets import Sheet, margin_text, note_hidden, write_sheet
from leafscar.readers.symbols import in_font

_SUPERSCRIPT = 1
_END, _HEADER, _FOOTER, _OBJECT, _FILTER_IN_USE = (
    0x0A,
    0x14,
    0x15,
    0x5D,
    0x9B,
)  # The types of records, from [MS-XLS].
_SHAPES = {b"\x05\0": "charts", b"\x06\0": "text boxes", b"\x08\0": "pictures and embedded objects"}
_PICTURE_STARTS = (b"\x89PNG\r\n", b"\xff\xd8\xff\xe0\x00\x10JFIF", b"\xff\xd8\xff\xe1")


def read_xls(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, draft, hidden = limits.read_binary(file), Draft(), []
    with _open(data) as book:
        for what in sorted(set(_unread(book))):
            draft.notices.append(f"Its {what} are not read. Save it as .xlsx.")
        for number in range(book.nsheets):
            source = book.sheet_by_index(number)
            if source.visibility:
                hidden.append(source.name)
            else:
                write_sheet(draft, _sheet(source), ((n, _row(source, n)) for n in range(source.nrows)))
            book.unload_sheet(number)
    note_hidden(draft, "sheets", hidden)
    if any(start in data for start in _PICTURE_STARTS):
        draft.notices.append("Its pictures are not read. Save it as .xlsx to have them read with --ocr.")
    return draft


def _open(data: bytes) -> Any:
    try:
        return xlrd.open_workbook(
            file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise InvalidArgument(limits.ENCRYPTED) from None
        raise


def _records(book: Any, at: int) -> Iterator[tuple[int, bytes]]:
    while at + 4 <= book.base + book.stream_len:
        kind, size = struct.unpack_from("<HH", book.mem, at)
        yield kind, book.mem[at + 4 : at + 4 + size]
        at += 4 + size


def _unread(book: Any) -> Iterator[str]:
    """What the workbook's records hold that xlrd passes over."""
    for kind, body in _records(book, book.base):
        if kind in (_HEADER, _FOOTER) and margin_text(body[3:].replace(b"\0", b"").decode("latin-1")):
            yield "page headers and footers"
        elif kind == _OBJECT and body[4:6] in _SHAPES:
            yield _SHAPES[body[4:6]]


def _filtered(source: Any) -> range:
    """The rows under the sheet's filter, if it is in use."""
    book = source.book
    name = book.name_and_scope_map.get(("_filterdatabase", source.number))
    kinds = (kind for kind, _ in _records(book, book._sh_abs_posn[source.number]))
    if name and _FILTER_IN_USE in takewhile(lambda kind: kind != _END, kinds):
        with suppress(xlrd.XLRDError):  # Its cells have been deleted.
            return range(*name.area2d()[1:3])
    return range(0)


def _sheet(source: Any) -> Sheet:
    filtered = _filtered(source)
    sheet = Sheet(
        source.name,
        merges={(top, left): (bottom - 1, right - 1) for top, bottom, left, right in source.merged_cells},
        hidden_rows={
            number for number, row in source.rowinfo_map.items() if row.hidden and number not in filtered
        },
        hidden_columns={number for number, column in source.colinfo_map.items() if column.hidden},
    )
    for (row, column), note in sorted(source.cell_note_map.items()):
        sheet.comments.setdefault(row, []).append((column, note.author.strip(), note.text))
    return sheet


def _row(source: Any, number: int) -> Row:
    book, cells = source.book, []
    for column, value in enumerate(source.row_values(number)):
        if value == "":
            continue
        look = book.xf_list[source.cell_xf_index(number, column)]
        text = _text(book, source.cell_type(number, column), value, look)
        fonts = [(0, look.font_index), *source.rich_text_runlist_map.get((number, column), ())]
        if text := one_line(marked(_runs(book, text, fonts))):
            cells.append(Cell(text, column, bold=book.font_list[look.font_index].weight > 500))
    return cells


def _text(book: Any, kind: int, value: Any, look: Any) -> str:
    match kind:
        case xlrd.XL_CELL_NUMBER | xlrd.XL_CELL_DATE:
            style = book.format_map[look.format_key].format_str or (
                "yyyy" if kind == xlrd.XL_CELL_DATE else ""
            )
            return speller(style, from_1904=bool(book.datemode))(value)
        case xlrd.XL_CELL_BOOLEAN:
            return "TRUE" if value else "FALSE"
        case xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code.get(value, "#N/A"))
    return str(value)


def _runs(book: Any, text: str, fonts: list[tuple[int, int]]) -> Iterator[Run]:
    """`fonts` has where each starts in the text."""
    for (start, index), (end, _) in zip(fonts, [*fonts[1:], (len(text), 0)], strict=True):
        font = book.font_list[index]
        yield Run(in_font(text[start:end], font.name), bool(font.struck_out), font.escapement == _SUPERSCRIPT)
