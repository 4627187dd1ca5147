"""Small files that claim to be huge. Each is read in a process that has 1 GB and 20 s of CPU."""

import subprocess
import sys

import docx
import openpyxl
import pytest

from tests.client.readers.files import saved
from tests.client.readers.office import edited, opendocument, unzipped, zipped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap on memory.")

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from leafscar.readers import Unreadable, read_paths
for item in read_paths(sys.argv[1]):
    print(item.cause if isinstance(item, Unreadable) else item.text[-40:])
"""


def docx_of(body):
    return edited(saved(docx.Document()), "word/document.xml", b"<w:body>", b"<w:body>" + body)


def xlsx_of(rows, after=""):
    sheet = f"<worksheet><sheetData>{rows}</sheetData>{after}</worksheet>"
    return zipped(unzipped(saved(openpyxl.Workbook())) | {"xl/worksheets/sheet1.xml": sheet})


def row(number, more=""):
    return f'<row r="{number}"><c r="A{number}"><v>{number}</v></c>{more}</row>'


SPAN = b"<td colspan=100 rowspan=100>x"
COSTLY = {
    "200 MB of empty paragraphs.docx": (lambda: docx_of(b"<w:p/>" * 33_400_000), "limit of 100 MB"),
    "30 MB of empty paragraphs.docx": (lambda: docx_of(b"<w:p/>" * 5_000_000), "limit of 2,000,000 tags"),
    "spans side by side.html": (lambda: b"<table>" + (b"<tr>" + SPAN * 2000) * 2, "limit of 16,384 columns"),
    "spans in rows.html": (lambda: b"<table>" + (b"<tr>" + SPAN * 40) * 100, "limit of 16,384 columns"),
    "spans down.html": (
        lambda: b"<table><tr>" + b"<td rowspan=9999>" * 999 + b"<tr><td><td>" * 9999,
        "limit of 2,000,000",
    ),
    "styled cells in the last column.xlsx": (
        lambda: xlsx_of("".join(row(n, f'<c r="XFD{n}" s="0"/>') for n in range(1, 10_001))),
        "9999\n10000",
    ),
    "row two billion.xlsx": (lambda: xlsx_of(row(1) + row(2_000_000_000)), "1\n2000000000"),
    "merged whole.xlsx": (
        lambda: xlsx_of(row(1), '<mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>'),
        "1",
    ),
    "one endless row.xlsx": (lambda: xlsx_of(f"<row>{'<c/>' * 9_000_000}</row>"), "limit of 2,000,000 tags"),
    "a repeated cell.ods": (
        lambda: opendocument(
            "spreadsheet",
            '<table:table><table:table-row table:number-rows-repeated="1000000"><table:table-cell '
            'table:number-columns-repeated="1000"><text:p>x</text:p></table:table-cell></table:table-row></table:table>',
        ),
        "limit of 2,000,000",
    ),
    "tildes.md": (lambda: b"~" * 200_000 + b"`\nend", "~`\nend"),
    "open fields.rtf": (lambda: rb"{\rtf1 " + rb"{\field " * 100_000, "limit of 1,000"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_it_is_read_or_refused_at_once(tmp_path, name):
    make, outcome = COSTLY[name]
    (tmp_path / name).write_bytes(make())
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, tmp_path / name], capture_output=True, text=True, check=True
    )
    assert outcome in done.stdout
