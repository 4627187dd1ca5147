"""Files as exports, mail programs and filings have them."""

import base64
import io
import quopri
import struct
import zipfile
from pathlib import Path

import docx
import openpyxl
import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from leafscar.readers import formats
from tests.client.readers.files import read, read_one, saved, sections
from tests.client.readers.office import compound_file, edited, msg_storage, opendocument, unzipped, zipped

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ('Account,Fee\n="0071",3\n"=""0092""",4\n', "Account: 0071 | Fee: 3\nAccount: 0092 | Fee: 4"),
        (
            "Ada Byron,Leeds,Manager\nBo Quill,Hull,Clerk\n",
            "Ada Byron | Leeds | Manager\nBo Quill | Hull | Clerk",
        ),
        (
            "Ada Byron,Clerk,Office\nBo Quill,Cook,Yard\n",
            "Ada Byron | Clerk | Office\nBo Quill | Cook | Yard",
        ),
        ("Full Name,Grade\nBo Quill,Cook\n", "Full Name: Bo Quill | Grade: Cook"),
    ],
    ids=["guarded zeros", "no header", "a value that is a usual name", "a header over names"],
)
def test_a_csv(tmp_path, content, text):
    assert read_one(tmp_path, "a.csv", content).text == text


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ('#,##0\\ "zł"', "1500 zł"),
        ('000.0 "kg"', "1500 kg"),
        ("#,##0.00\\ \\K\\č", "1500 Kč"),
        ('"CHF"\\ #,##0.00', "CHF 1500"),
        ('General" m²"', "1500 m²"),
        ("#,##0\\ [$kr-41D];[Red]\\-#,##0\\ [$kr-41D]", "1500 kr"),
        ('0.0,"k"', "1.5 k"),
        ("#,##0,", "1500"),
        ('[>999]0,"k";0', "1500"),
        ("0.00E+00", "1500"),
        ('_(* #,##0_);_(* \\(#,##0\\);_(* "-"_)', "1500"),
    ],
)
def test_a_unit_in_a_cells_format(tmp_path, style, text):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, 1500).number_format = style
    assert read_one(tmp_path, "a.xlsx", saved(book)).text == text


def test_a_chart_in_a_docx(tmp_path):
    data = CategoryChartData()
    data.categories = ["Quay", "Yard"]
    data.add_series("Vans", (4, 7))
    data.add_series("In use", (0.5, 0.25), "0%")
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/chart"
    link = f'<Relationship Id="c" Type="{kind}" Target="chart.xml"/></Relationships>'.encode()
    parts = unzipped(
        edited(saved(docx.Document()), "word/_rels/document.xml.rels", b"</Relationships>", link)
    )
    content = zipped(parts | {"word/chart.xml": data.xml_bytes(XL_CHART_TYPE.BAR_CLUSTERED)})
    assert (
        read_one(tmp_path, "a.docx", content).text
        == "Quay | Vans: 4 | In use: 50%\nYard | Vans: 7 | In use: 25%"
    )


def test_bold_lines_are_the_headings_of_a_page_that_has_none(tmp_path):
    page = "<p><b>PART I</b><p><b>Item 1. Business</b><p>We sell <b>rope</b>.<p><b>No fires.</b><p><b>Staff</b><p>Nine."
    document = read_one(tmp_path, "a.html", page)
    assert [(each.heading, each.parents) for each in document.sections] == [
        ("Item 1. Business", ["PART I"]),
        ("Staff", ["PART I", "Item 1. Business"]),
    ]


@pytest.mark.parametrize("foot", ["{}", "- {} -", "Page {} of 3", "F-{}", "Quay Ltd | Annual report | {}"])
@pytest.mark.parametrize("rule", ['<hr style="PAGE-BREAK-AFTER: always">', '<div class="next"></div>'])
def test_page_numbers_and_running_heads_stay_out_of_sentences(tmp_path, foot, rule):
    bodies = "Sales fell by", "nine per cent, and then", "rose."
    pages = (f"<p>{body}</p><p>{foot.format(n)}</p>{rule}<p>Contents</p>" for n, body in enumerate(bodies, 1))
    text = read_one(tmp_path, "a.html", "<style>.next {break-before: page}</style>" + "".join(pages)).text
    assert text.split("\n\n") == [
        " ".join(bodies),
        *["Quay Ltd | Annual report"] * ("Quay" in foot),
        "Contents",
    ]


def test_a_running_head_in_a_heading_tag_heads_nothing(tmp_path):
    bodies = "<b>Item 2. Properties</b><p>We own", "one yard and", "two sheds."
    pages = (f"<h5><a href=#toc>Contents</a></h5><p>{body}<p>{n}" for n, body in enumerate(bodies, 1))
    document = read_one(tmp_path, "a.html", '<hr style="page-break-after: always">'.join(["", *pages, ""]))
    assert sections(document) == [
        (0, "Item 2. Properties", "Item 2. Properties\n\nWe own one yard and two sheds."),
        (0, "Page header and footer", "Contents"),
    ]


def test_quoted_words_in_a_reply_are_marked(tmp_path):
    body = "<p>No.</p><blockquote>Will you pay?<br>Say so.<blockquote><h1>It leaks</h1></blockquote></blockquote>Bo"
    text = read_one(tmp_path, "a.eml", f"Content-Type: text/html\n\n{body}").text
    assert text == "No.\n\n> Will you pay?\n> Say so.\n\n>> It leaks\n\nBo"


def with_part(headers, body):
    return b"Subject: Fwd\nContent-Type: multipart/mixed; boundary=b\n\n--b\n%s\n\n%s\n--b--\n" % (
        headers,
        body,
    )


@pytest.mark.parametrize(
    ("name", "pack"), [(b"base64", base64.encodebytes), (b"quoted-printable", quopri.encodestring)]
)
def test_an_attached_message_that_is_encoded(tmp_path, name, pack):
    inner = "Subject: Lift\nContent-Type: text/plain; charset=utf-8\n\nZoë says 2 = 2.".encode()
    mail = with_part(b"Content-Type: message/rfc822\nContent-Transfer-Encoding: " + name, pack(inner))
    assert read_one(tmp_path, "a.eml", mail).text.endswith("Subject: Lift\n\nZoë says 2 = 2.")


def test_the_body_and_the_files_in_winmail_dat(tmp_path):
    def attribute(level, key, data):
        return struct.pack("<BII", level, key, len(data)) + data + struct.pack("<H", sum(data) % 65536)

    def listing(key, kind, value):
        named = struct.pack("<HH16xIII", 0x03, 0x8001, 0, 0x8510, 7)
        sized = struct.pack("<HHII", kind, key, 1, len(value)) + value + bytes(-len(value) % 4)
        return struct.pack("<I", 2) + named + sized

    wrapped = b"\x78\x9f\x3e\x22\1\0" + b"".join([
        attribute(1, 0x69007, struct.pack("<II", 1251, 0)),
        attribute(1, 0x69003, listing(0x1013, 0x102, b"<p>See both.</p>")),
        *(attribute(2, 0x69002, bytes(14)), attribute(2, 0x18010, "акт.txt\0".encode("cp1251"))),
        attribute(2, 0x6800F, b"Signed."),
        *(attribute(2, 0x69002, bytes(14)), attribute(2, 0x18010, b"HIRETE~1.HTM\0")),
        attribute(2, 0x6800F, b"<b>Nine</b> days."),
        attribute(2, 0x69005, listing(0x3707, 0x1F, "Hire terms.html\0".encode("utf-16-le"))),
    ])  # fmt: skip
    mail = with_part(
        b"Content-Type: application/ms-tnef\nContent-Transfer-Encoding: base64", base64.encodebytes(wrapped)
    )
    assert [*filter(None, read_one(tmp_path, "a.eml", mail).text.splitlines())][2:] == [
        *("See both.", "Attachment акт.txt", "Signed.", "Attachment Hire terms.html", "Nine days.")
    ]
    [refusal] = read(tmp_path, "winmail.dat", wrapped[:-20])
    assert "corrupt" in refusal.cause


@pytest.mark.parametrize(
    ("page", "words"), [(950, "倉庫"), (932, "契約①"), (874, "สัญญา"), (949, "똠방"), (1251, "Акт")]
)
def test_an_outlook_message_in_a_code_page(tmp_path, page, words):
    narrow = bytearray(words.encode(f"cp{page}"))
    properties = {0x37: narrow, 0x1000: narrow, 0x3FFD: page, 0x3FDE: 65001}
    message = msg_storage(properties, 32, recip=[msg_storage({0x3001: narrow})])
    assert (
        read_one(tmp_path, "a.msg", compound_file(message)).text
        == f"To: {words}\nSubject: {words}\n\n{words}"
    )


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("仓库管理/年度设备检查报告.txt", "gbk"),
        ("契約書/事務所の賃貸借契約.txt", "cp932"),
        ("Договоры/Договор аренды склада.txt", "cp866"),
        ("계약서/사무실 임대차 계약.txt", "cp949"),
        ("Verträge/Kündigung der Wohnung.txt", "cp850"),
    ],
)
def test_the_names_in_a_zip_that_windows_made(tmp_path, name, encoding):
    stand_in = b"x" * len(raw := name.encode(encoding))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(stand_in.decode(), "Agreed.")
    content = file.getvalue().replace(stand_in, raw)
    assert read(tmp_path, "a.zip", content)[-1].id == f"a.zip/{name}"
    [notice] = formats.read("a.zip", io.BytesIO(content)).notices
    assert "--encoding" in notice


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        (
            "a.json",
            '{"site": "Ely", "vans": [{"id": 1.50, "on": true}, {"id": 2, "tags": ["a", "b"]}], "site": "Rye"}',
            "site: Ely\n\nvans | id: 1.50 | on: true\n\nvans | id: 2 | tags: a; b\n\nsite: Rye",
        ),
        (
            "a.xml",
            '<?xml version="1.0" encoding="windows-1250"?><bill no="7"><to>Łódź</to><due in="PLN">9</due>'
            "<note>Pay <b>now</b> &amp; in full</note></bill>".encode("cp1250"),
            "bill | no: 7 | to: Łódź | due: 9 (in: PLN) | note: Pay now & in full",
        ),
    ],
)
def test_json_and_xml(tmp_path, name, content, text):
    assert read_one(tmp_path, name, content).text == text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"a": 1}\n{"a": 2}', "name it .jsonl"),
        ("a.json", '[{"id": "a", "text": "Pay", "readers": ["legal"]}]', "readers of their own"),
        ("a.json", "[" * 100_000, "corrupt"),
        ("a.xml", "<a><b></a>", "not well-formed"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><a>&e;</a>', "not well-formed"),
    ],
    ids=["lines", "readers", "deep", "unclosed", "another file"],
)
def test_json_and_xml_that_are_refused(tmp_path, name, content, cause):
    [refusal] = read(tmp_path, name, content)
    assert cause in refusal.cause


def test_an_odp(tmp_path):
    document, notice = read(tmp_path, "a.odp", zipped({"content.xml": (SAMPLES / "plan.fodp").read_bytes()}))
    assert sections(document) == [
        (1, "Depots", "Depots\n\nClose the yard"),
        (3, "Costs", "Costs\n\nRent is up\n\nComment by Ada: By how much?"),
    ]
    assert notice.cause == "Its hidden slides are left out: 2."
    notes = "<draw:page><presentation:notes><text:p>Smile</text:p></presentation:notes></draw:page>"
    assert read_one(tmp_path, "a.odp", opendocument("presentation", notes)).text == "Speaker notes: Smile"
