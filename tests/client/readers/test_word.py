import io

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from tests.client.readers.files import read, read_noted, read_one, saved, sections
from tests.client.readers.office import edited, picture, unzipped, zipped

LINKS = "word/_rels/document.xml.rels"


def with_body(*blocks):
    file = docx.Document()
    for block in parse_xml(f"<w:body {nsdecls('w', 'm', 'r')}>{''.join(blocks)}</w:body>"):
        file.element.body.sectPr.addprevious(block)
    return file


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(data):
    return f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'


def math(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


def linked(content, kind, target):
    link = f'<Relationship Id="x" Type="http://example.com/{kind}" Target="{target}"/></Relationships>'
    return edited(content, LINKS, b"</Relationships>", link.encode())


PARAGRAPHS = {
    "struck": (
        run("may ") + run("n", "<w:strike/>") + run("ot ", "<w:dstrike/>") + run("go"),
        "may [struck out: not] go",
    ),
    "no longer struck": (run("stays", '<w:strike w:val="0"/>'), "stays"),
    "symbol": (run("drift ") + '<w:r><w:sym w:font="Symbol" w:char="F0A3"/></w:r>' + run(" 2"), "drift ≤ 2"),
    "typed in a font of symbols": (run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "μg"),
    "check boxes": (
        field("<w:checkBox><w:default w:val='1'/><w:checked w:val='0'/></w:checkBox>")
        + run(" Yes ")
        + field("<w:checkBox><w:checked/></w:checkBox>")
        + run(" No"),
        "☐ Yes ☒ No",
    ),
    "drop-down list": (
        field(
            "<w:ddList><w:result w:val='1'/><w:listEntry w:val='Low'/><w:listEntry w:val='High'/></w:ddList>"
        ),
        "High",
    ),
    "fraction": (
        f"<m:oMath><m:f><m:num>{math('a+b')}</m:num><m:den>{math(2)}</m:den></m:f></m:oMath>",
        "(a+b)/2",
    ),
    "power": (f"<m:oMath><m:sSup><m:e>{math(10)}</m:e><m:sup>{math(3)}</m:sup></m:sSup></m:oMath>", "10^3"),
    "root": (f"<m:oMath><m:rad><m:deg/><m:e>{math('n')}</m:e></m:rad></m:oMath>", "√(n)"),
    "footnote mark": (run("$450") + '<w:r><w:footnoteReference w:id="2"/></w:r>' + run(" net"), "$450 net"),
}


@pytest.mark.parametrize("kind", PARAGRAPHS)
def test_a_paragraph_says_what_it_shows(tmp_path, kind):
    runs, text = PARAGRAPHS[kind]
    assert read_one(tmp_path, "a.docx", saved(with_body(f"<w:p>{runs}</w:p>"))).text == text


def test_text_struck_by_its_style(tmp_path):
    file = docx.Document()
    file.styles.add_style("Withdrawn", 2).font.strike = True
    file.add_paragraph("In ").add_run("sixty", "Withdrawn")
    assert read_one(tmp_path, "a.docx", saved(file)).text == "In [struck out: sixty]"


def test_a_comment_has_its_author_and_its_subject(tmp_path):
    file = docx.Document()
    file.add_comment(file.add_paragraph("The term is a year.").runs, "Ask for two.", "Ada")
    assert sections(read_one(tmp_path, "a.docx", saved(file)))[-1] == (
        0,
        "Comments",
        "Comment by Ada on “The term is a year.”: Ask for two.",
    )


def test_a_table_in_a_cell_keeps_its_rows(tmp_path):
    def fill(table, *texts):
        for cell, text in zip(table._cells, texts, strict=True):
            cell.text = text
        return table

    file = docx.Document()
    outer = fill(file.add_table(2, 2), "Carrier", "Price", "Swift", "")
    fill(outer.cell(1, 1).add_table(3, 2), "Zone", "Rate", "North", "14", "South", "9")
    text = read_one(tmp_path, "a.docx", saved(file)).text
    assert text == "Carrier: Swift | Price: [Zone: North | Rate: 14; Zone: South | Rate: 9]"


PLAIN = saved(with_body(f"<w:p>{run('Minutes')}</w:p>"))


def test_strict_open_xml(tmp_path):
    parts = unzipped(PLAIN)
    for name in ("wordprocessingml/2006/main", "officeDocument/2006/relationships"):
        usual, strict = (
            f"schemas.openxmlformats.org/{name}",
            f"purl.oclc.org/ooxml/{name.replace('2006/', '')}",
        )
        parts = {part: data.replace(usual.encode(), strict.encode()) for part, data in parts.items()}
    assert read_one(tmp_path, "a.docx", zipped(parts)).text == "Minutes"


def test_a_document_with_macros(tmp_path):
    usual = b"application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    content = edited(
        PLAIN, "[Content_Types].xml", usual, b"application/vnd.ms-word.document.macroEnabled.main+xml"
    )
    assert read_one(tmp_path, "a.docm", content).text == "Minutes"


def test_a_link_to_a_part_that_is_not_there(tmp_path):
    assert read_one(tmp_path, "a.docx", linked(PLAIN, "image", "../NULL")).text == "Minutes"
    _, [notice] = read_noted(tmp_path, "a.docx", linked(PLAIN, "footer", "footer9.xml"))
    assert "footer9.xml" in notice


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chunk.html", "<p>Minutes</p>"),
        ("chunk.dat", "<html><p>Minutes</p>"),
        ("chunk.mht", "MIME-Version: 1.0\nContent-Type: text/html\n\n<p>Minutes</p>"),
        ("chunk.rtf", r"{\rtf1 Minutes}"),
        ("chunk.docx", PLAIN),
    ],
    ids=lambda value: value[:10] if isinstance(value, str) else "",
)
def test_a_file_that_a_generator_embedded_is_read_in_its_place(tmp_path, name, content):
    file = with_body(f"<w:p>{run('Before')}</w:p>", '<w:altChunk r:id="x"/>', f"<w:p>{run('After')}</w:p>")
    whole = zipped(unzipped(linked(saved(file), "aFChunk", name)) | {f"word/{name}": content})
    assert read_one(tmp_path, "a.docx", whole).text == "Before\n\nMinutes\n\nAfter"


def test_a_picture_that_could_hold_text_is_named_and_a_logo_is_not(tmp_path):
    file = docx.Document()
    file.add_picture(io.BytesIO(picture(120, 40)))
    file.add_picture(io.BytesIO(picture()))
    [refusal] = read(tmp_path, "a.docx", saved(file))
    assert refusal.cause == "It holds no text. Any text in its pictures is read only with --ocr: image2.png."
