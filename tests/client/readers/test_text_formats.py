import csv
import io
import json

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscar.readers import Unreadable, formats, limits, read_paths
from tests.client.readers.files import read, read_one, sections

TABLE = "Name: Zoë | Fee: 12 | Note: late, again\nName: Bo | Fee: 7"


def test_markdown_keeps_its_text_and_gains_sections(tmp_path):
    text = "# Policy\n\n## Scope\nAll staff.\n\n```\n# not a heading\n```\n\nFees\n----\nNone."
    document = read_one(tmp_path, "p.md", text)
    assert (document.title, document.text) == ("Policy", text)
    assert sections(document) == [
        (0, "Scope", text[: text.index("Fees")].strip()),
        (0, "Fees", "Fees\n----\nNone."),
    ]
    assert read_one(tmp_path, "p.md", '---\ntitle: "Fees"\n---\n# Other\nText').title == "Fees"


def test_jsonl_keeps_the_good_lines_and_names_the_bad(tmp_path):
    lines = [
        '{"_id": "007", "title": "T", "text": "nul\\u0000 lone\\ud800", "readers": ["legal"],'
        ' "metadata": {"big": 12345678901234567890, "n": 2, "tags": ["a"], "gap": NaN}}',
        '{"id": "cut", "text": ',
        "[1]",
        '{"text": "no id"}',
        '{"id": "typed", "text": 5}',
        '{"id": "open", "text": "secret", "readers": "legal"}',
        '{"id": "007", "text": "another"}',
        '{"id": "deep", "text": "t", "metadata": ' + '{"a":' * 30 + "1" + "}" * 31,
        '{"id": 8, "text": "last\u2028line"}',
    ]
    first, *bad, last = read(tmp_path, "d.jsonl", "\n".join(lines))
    assert (first.id, first.text, first.readers) == ("007", "nul\0 lone\ufffd", ["legal"])
    assert MessageToDict(first.metadata) == {
        "big": "12345678901234567890",
        "n": 2,
        "tags": ["a"],
        "gap": None,
    }
    assert (last.id, last.text) == ("8", "last\u2028line")
    assert [item.source.rpartition("/")[2] for item in bad] == [f"d.jsonl:{n}" for n in range(2, 9)]
    assert [item.document_id for item in bad] == ["", "", "", "typed", "open", "007", "deep"]
    causes = ["not JSON", "not a JSON object", "no id", '"text"', '"readers"', "same id", "nested"]
    assert all(words in item.cause for words, item in zip(causes, bad, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        'Name,Fee,Note\nZoë,12,"late, again"\nBo,7,\n',
        "Name;Fee;Note\nZoë;12;late, again\nBo;7;\n",
        "sep=;\nName;Fee;Note\nZoë;12;late, again\nBo;7\n",
        "Name\tFee\tNote\n\n\t\t\nZoë\t12\tlate, again\nBo\t7\t\n",
        ',Name, Fee, Note,,\n,Zoë, 12, "late,\nagain",,\n,Bo, 7,,,\n',
    ],
)
def test_a_row_keeps_its_column_names(tmp_path, content):
    assert read_one(tmp_path, "t.csv", content).text == TABLE


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (
            "Fees\nMade:,2025-01-31\n\nName,Fee,Desk\nBo,7,FX\n",
            "Fees\nMade: 2025-01-31\nName: Bo | Fee: 7 | Desk: FX",
        ),
        ("Desk,2024,2025\nFX,3,4\n", "Desk: FX | 2024: 3 | 2025: 4"),
        ("Bo,7\nAl,9\n", "Bo | 7\nAl | 9"),
        ("Name;Fee\nBo;7,5\nAl;9,25\n", "Name: Bo | Fee: 7,5\nName: Al | Fee: 9,25"),
        ("Name,Fee\n", "Name | Fee"),
        ("Name,Fee\nBo,7\n\nOffice,Staff\nOslo,12\n", "Name: Bo | Fee: 7\n\nOffice: Oslo | Staff: 12"),
        ("Name,Fee\nBo,7\n\nAl,n/a\nCy,9\n", "Name: Bo | Fee: 7\nName: Al | Fee: n/a\nName: Cy | Fee: 9"),
        (
            ",2024,,2025\nDesk,H1,H2,H1,H2\nFX,1,2,3,4\n",
            "2024 2025\nDesk: FX | 2024 H1: 1 | 2024 H2: 2 | 2025 H1: 3 | 2025 H2: 4",
        ),
        ('Name\tSaid\nBo\t"never closed\nAl\tyes\n', 'Name: Bo | Said: "never closed\nName: Al | Said: yes'),
    ],
)
def test_tables_of_other_shapes(tmp_path, content, text):
    assert read_one(tmp_path, "t.csv", content).text == text


def test_a_quote_that_would_swallow_rows_is_refused(tmp_path):
    [refusal] = read(tmp_path, "t.csv", 'a,b\n1,2\n3,"open\n5,6\n')
    assert "line 3" in refusal.cause


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.text('ab,;|"é1 \n', min_size=1).filter(str.strip), min_size=3, max_size=3), min_size=1
    ),
    st.sampled_from(",;\t"),
)
def test_every_cell_follows_its_column_name(rows, delimiter):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([["Name", "Y", "Z"], *rows])
    text = formats.read("t.csv", io.BytesIO(saved.getvalue().encode())).finish("t", "t").text
    expected = (
        " | ".join(f"{n}: {' '.join(c.split())}" for n, c in zip(("Name", "Y", "Z"), row, strict=True))
        for row in rows
    )
    assert text == "\n".join(expected)


def test_a_folder_gives_relative_ids_and_accounts_for_every_file(tmp_path):
    (tmp_path / "a" / ".git").mkdir(parents=True)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    files = {
        "a/b c.txt": b"one",
        "a/.git/x.txt": b"x",
        "~$lock.docx": b"x",
        "empty.md": b" \n",
        "z.dwg": b"x",
    }
    for name, content in (files | {"binary.txt": bytes(range(256))}).items():
        (tmp_path / name).write_bytes(content)
    document, *refusals = read_paths([tmp_path, tmp_path / "absent"])
    assert (document.id, document.title, dict(document.metadata)) == ("a/b c.txt", "b c", {"format": "text"})
    assert [item.document_id for item in refusals] == ["binary.txt", "empty.md", "z.dwg", ""]
    causes = ["binary", "no text", ".dwg is not supported", "No such file"]
    assert all(words in str(item) for words, item in zip(causes, refusals, strict=True))


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.pdf").open("wb") as sparse:
        sparse.truncate(limits.MAX_FILE_BYTES + 1)
    [refusal] = read_paths([tmp_path / "huge.pdf"])
    assert "limit of 1,000 MB" in refusal.cause

    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", limits.MB)
    [refusal] = read(tmp_path, "long.txt", "é" * 600_000)
    assert "limit of 1 MB" in refusal.cause
    lines = [json.dumps({"id": name, "text": "x" * size}) for name, size in (("a", 5_000_000), ("b", 1))]
    refusal, document = read(tmp_path, "long.jsonl", "\n".join(lines))
    assert isinstance(refusal, Unreadable)
    assert ("limit of 3 MB" in refusal.cause, document.id) == (True, "b")


@pytest.mark.parametrize(("name", "title"), [("Apache-2.0", "Apache-2.0"), ("terms-1.2.txt", "terms-1.2")])
def test_a_title_loses_the_extension_and_no_other_part_of_the_name(tmp_path, name, title):
    assert read_one(tmp_path, name, "Words").title == title
