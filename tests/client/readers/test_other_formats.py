import gzip
import io
import random
from pathlib import Path

import pptx
import pytest

from leafscar.readers import Unreadable, limits
from tests.client.readers.files import pdf, read, read_noted, read_one, saved, sections
from tests.client.readers.office import compound_file, epub, msg_storage, opendocument, picture, zipped

SAMPLES = Path(__file__).parent / "samples"
DOC, PPT = (SAMPLES / "terms.doc").read_bytes(), gzip.decompress((SAMPLES / "plan.ppt.gz").read_bytes())
ODT = zipped({"content.xml": (SAMPLES / "terms.fodt").read_bytes()})
RTF = rb"""{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}
\pard\outlinelevel0 Price\par
\pard Zo\'eb pays $450{\super 1} {\strike yearly} in {\deleted 60}30 days.
{\*\atnauthor Ada}{\*\annotation Too soon.}\par
\pard 1. Pay\par (a) Now\par 2. Go\par
\trowd\cellx1000\cellx2000\intbl Desk\cell Fee\cell\row
\trowd\clvmgf\cellx1000\cellx2000\intbl FX\cell 3\cell\row
\trowd\clvmrg\cellx1000\cellx2000\intbl \cell 4\cell\row}"""


@pytest.mark.parametrize(
    ("name", "content"), [("a.doc", DOC), ("a.odt", ODT), ("a.rtf", RTF)], ids=["doc", "odt", "rtf"]
)
def test_the_same_terms_read_alike_in_each_word_processors_format(tmp_path, name, content):
    body, (_, heading, comment) = sections(read_one(tmp_path, name, content))
    assert body == (
        0,
        "Price",
        "Price\n\nZoë pays $450^1 [struck out: yearly] in 30 days.\n\n1. Pay\n\n(a) Now\n\n2. Go\n\n"
        "Desk: FX | Fee: 3\nDesk: FX | Fee: 4",
    )
    assert (heading, comment[:14], comment[-11:]) == ("Comments", "Comment by Ada", ": Too soon.")


def test_a_doc_names_its_hidden_text_and_a_table_in_a_cell(tmp_path):
    hidden = DOC.replace(b"\x37\x08\x01", b"\x3c\x08\x01")  # What was struck out is hidden instead.
    text, notices = read_noted(tmp_path, "a.doc", hidden)
    assert ("yearly" in text, notices) == (False, ["Any hidden text in it is left out."])
    nested = DOC.replace(b"\x49\x66\x01\0\0\0", b"\x49\x66\x02\0\0\0", 1)
    assert "A table in a cell" in read_noted(tmp_path, "a.doc", nested)[1][0]


def test_odt_clauses_go_on_after_a_break_and_keep_their_footnotes(tmp_path):
    def item(content):
        return f"<text:list-item>{content}</text:list-item>"

    def clause(words):
        return item(f"<text:p>{words}</text:p>")

    note = (
        "<text:note><text:note-citation>1</text:note-citation>"
        "<text:note-body><text:p>Net</text:p></text:note-body></text:note>"
    )
    level = '<text:list-level-style-number text:level="{0}" style:num-format="1" text:display-levels="{0}"/>'
    content = opendocument(
        "text",
        f'<text:list text:style-name="L">{item(f"<text:p>A</text:p><text:list>{clause(2)}</text:list>")}</text:list>'
        f'<text:p>$450{note}</text:p><text:list text:style-name="L" text:continue-numbering="true">'
        f"{item(f'<text:list>{clause(3)}</text:list>')}{clause('B')}</text:list>",
        f'<text:list-style style:name="L">{level.format(1)}{level.format(2)}</text:list-style>',
    )
    assert read_one(tmp_path, "a.odt", content).text.split("\n\n") == [
        "1 A",
        "1.1 2",
        "$450^1",
        "1.2 3",
        "2 B",
        "1 Net",
    ]


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (r"drift {\f1 \'a3} 2", "drift ≤ 2"),
        (r'20 {\field{\*\fldinst SYMBOL 176 \\f "Symbol" \\s 11}{\fldrslt\f1}}C', "20 °C"),
        (
            r"{\field{\*\fldinst FORMCHECKBOX {\*\formfield{\fftype1\ffres25\ffdefres1}}}{\fldrslt}} Yes",
            "☒ Yes",
        ),
        (
            r"{\field{\*\fldinst FORMDROPDOWN {\*\formfield{\fftype2\ffres1{\*\ffl Low}{\*\ffl High}}}}}",
            "High",
        ),
        (r"10\super 23\nosupersub  atoms", "10^23 atoms"),
        (r"$450{\super\chftn}{\footnote\chftn Net}", "$450^1\n\n1 Net"),
        (r"{\footer Private\par}\u1055?\u1088?", "Пр\n\nPrivate"),
    ],
)
def test_rtf_says_what_it_shows(tmp_path, body, text):
    fonts = r"{\fonttbl{\f0 Arial;}{\f1\fcharset2{\*\panose 0505}Symbol;}}"
    assert read_one(tmp_path, "a.rtf", rf"{{\rtf1\ansi{fonts}{body}}}").text == text


def test_rtf_names_hidden_text_and_a_missing_end(tmp_path):
    assert read_noted(tmp_path, "a.rtf", r"{\rtf1 Pay{\v  less}}") == (
        "Pay",
        ["Its hidden text is left out."],
    )
    document, gap = read(tmp_path, "a.rtf", r"{\rtf1 Pay {\b mo")
    assert (document.text, gap.cause[:16]) == ("Pay mo", "It is cut short.")


def deck():
    file = pptx.Presentation()
    for title, words in (("Depots", "Close the yard"), ("Draft", "Not agreed"), ("Costs", "Rent is up")):
        slide = file.slides.add_slide(file.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, words
    file.slides[1].element.set("show", "0")
    return file


@pytest.mark.parametrize(
    ("name", "content"), [("a.pptx", saved(deck())), ("a.ppt", PPT)], ids=["pptx", "ppt"]
)
def test_a_slide_is_a_page_and_a_hidden_one_is_named(tmp_path, name, content):
    document, notice, *rest = read(tmp_path, name, content)
    assert ["Struck text is not marked" in each.cause for each in rest] == ([True] if name == "a.ppt" else [])
    assert sections(document) == [
        (1, "Depots", "Depots\n\nClose the yard"),
        (3, "Costs", "Costs\n\nRent is up" + "\n\nComment by Ada: By how much?" * (name == "a.ppt")),
    ]
    assert (document.title, notice.cause) == ("Depots", "Its hidden slides are left out: 2.")


def test_a_slides_notes_and_pictures(tmp_path):
    file = deck()
    file.slides[2].notes_slide.notes_text_frame.text = "Say it gently"
    file.slides[2].shapes.add_picture(io.BytesIO(picture()), 0, 0)
    text, notices = read_noted(tmp_path, "a.pptx", saved(file))
    assert text.endswith("Rent is up\n\nSpeaker notes: Say it gently")
    assert notices[-1] == "Any text in its pictures is read only with --ocr: image 1 on slide 3."


BOOK = epub(
    ["<h1>Leave</h1><p>Café</p>", '<h1>Pay</h1>$450<span class="n">1</span>'], ".n {vertical-align: super}"
)


def test_a_books_chapters_come_in_reading_order_with_its_styles(tmp_path):
    document = read_one(tmp_path, "a.epub", BOOK)
    assert (document.title, sections(document)) == (
        "Handbook",
        [(0, "Leave", "Leave\n\nCafé"), (0, "Pay", "Pay\n\n$450^1")],
    )


def letter(identity, body):
    return f"From a@example.com Mon Mar  3 09:00:00 2025\nMessage-ID: <{identity}>\nSubject: {identity}\n\n{body}\n\n"


def test_a_message_in_a_mailbox_keeps_its_id_when_others_go(tmp_path):
    first, second = read(tmp_path, "in.mbox", letter("a", "One") + letter("b", ">From here\nFrom there"))
    assert (first.text, second.text) == ("Subject: a\n\nOne", "Subject: b\n\nFrom here\nFrom there")
    assert first.id != second.id == read_one(tmp_path, "in.mbox", letter("b", "Edited")).id


def test_an_archive_is_a_folder(tmp_path):
    parts = {
        "a/lease.txt": "Lease",
        "../out.txt": "Out",
        "__MACOSX/._a": "x",
        "in.zip": zipped({"c.md": "In"}),
        "z.7z": "x",
    }
    *documents, refusal = read(tmp_path, "all.zip", zipped(parts))
    assert {each.id: each.text for each in documents} == {
        "all.zip/a/lease.txt": "Lease",
        "all.zip/in.zip/c.md": "In",
        "all.zip/out.txt": "Out",
    }
    assert (refusal.document_id, "not supported" in refusal.cause) == ("all.zip/z.7z", True)


def test_the_archives_within_one_share_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", limits.MB)
    inner = zipped({"a.txt": "word " * 120_000})
    document, refusal = read(tmp_path, "all.zip", zipped({"1.zip": inner, "2.zip": inner}))
    assert (document.id, "limit of 1 MB" in refusal.cause) == ("all.zip/1.zip/a.txt", True)


@pytest.mark.parametrize(
    ("name", "content", "kind", "text"),
    [
        ("Apache-2.0", "Licensed", "text", "Licensed"),
        ("Minutes 3.4 (final)", "Agreed", "text", "Agreed"),
        ("scan0001", pdf(["Due"]), "pdf", "Due"),
        ("a.doc", r"{\rtf1 Due}", "rtf", "Due"),
        ("a.doc", "<html><p>Due", "html", "Due"),
        ("a.xls", "<table><tr><th>Desk<th>Fee<tr><td>FX<td>3", "html", "Desk: FX | Fee: 3"),
        ("a.xls", "Desk\tFee\nFX\t3".encode("utf-16"), "csv", "Desk: FX | Fee: 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_where_a_name_says_little_the_content_decides(tmp_path, name, content, kind, text):
    document = read_one(tmp_path, name, content)
    assert (document.metadata["format"], document.text) == (kind, text)


def test_an_encrypted_opendocument_file_says_so(tmp_path):
    content = zipped({"META-INF/manifest.xml": "<m><encryption-data/></m>", "content.xml": b"\x8f\x01"})
    assert [each.cause for each in read(tmp_path, "a.odt", content)] == [limits.ENCRYPTED]


MSG = compound_file(msg_storage({0x37: "Lease", 0x1000: "It ends."}, 32))
WHOLE = {"a.doc": DOC, "a.odt": ODT, "a.rtf": RTF, "a.pptx": saved(deck()), "a.epub": BOOK, "a.msg": MSG}


@pytest.mark.parametrize("name", WHOLE)
def test_a_damaged_file_gives_text_or_a_cause(tmp_path, name):
    content, rng = WHOLE[name], random.Random(0)
    for _ in range(30):
        at = rng.randrange(len(content))
        items = read(tmp_path, name, content[:at] + rng.randbytes(8) + content[at + rng.choice([8, 200]) :])
        assert items
        assert all(item.cause if isinstance(item, Unreadable) else item.text for item in items)
