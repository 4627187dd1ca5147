"""XLSX: each sheet is a section, and each cell reads much as Excel shows it."""

import datetime
import re
import warnings
import zipfile
from contextlib import closing
from typing import Any, BinaryIO

import openpyxl

from leafscar.readers.draft import Draft
from leafscar.readers.limits import check_package
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.tables import write_table

_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_TEXT_RESULT = re.compile(rb'<c [^>]*t="str"[^>]*><f')
_CURRENCY = re.compile(r"\[\$([^-\]]+)|([$€£¥₹])(?!-)")
_CURRENCY_CODE = re.compile(r'" ?([A-Z]{3}) ?"')


def read_xlsx(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    check_package(file)
    draft = Draft()
    if _was_never_calculated(file):
        draft.gaps.append("Its formulas have no stored values. Open it in a spreadsheet program and save it.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions, which hold no text.
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
            draft.title = book.properties.title or ""
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Many writers declare too small a size.
                draft.section(sheet.title)
                write_table(draft, ([_shown(cell) for cell in row] for row in sheet.iter_rows()))
    return draft


def _was_never_calculated(file: BinaryIO) -> bool:
    """Libraries write formulas without results. Excel marks a result that is empty as text."""
    with zipfile.ZipFile(file) as package:
        sheets = (package.read(name) for name in package.namelist() if name.startswith("xl/worksheets/"))
        return any(_UNCALCULATED.search(sheet) and not _TEXT_RESULT.search(sheet) for sheet in sheets)


def _shown(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case int() | float():
            return _number(value, cell.number_format or "")
    return str(value)


def _number(value: float, style: str) -> str:
    """Keeps what a format adds to the meaning: a percentage, a currency, or a code's leading zeros."""
    if "%" in re.sub(r'"[^"]*"|\\.', "", style):
        return f"{value * 100:.13g}%"
    if re.fullmatch("0+", style) and value == int(value):
        return f"{int(value):0{len(style)}d}"
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"
    style = re.sub(r"[_*].", "", style)  # Padding as wide as a character, which is not shown.
    if currency := _CURRENCY.search(style):
        return f"{currency[1] or currency[2]}{digits}"
    return f"{digits} {code[1]}" if (code := _CURRENCY_CODE.search(style)) else digits
