import json

import pytest

from leafscar.errors import InvalidArgument
from leafscar.readers import read_paths
from tests.client.readers.files import read, read_noted, read_one
from tests.support.cli import leafscar

NOTE = "Zoë’s café – fee: 12 €\nSecond line"
POLISH = "Opłata za żeglugę"
FILES = {
    "a.txt": POLISH,
    "a.md": POLISH,
    "a.csv": POLISH,
    "a.jsonl": json.dumps({"id": "a", "text": POLISH}, ensure_ascii=False),
    "a.html": f"<meta charset=koi8-r>{POLISH}",
    "a.eml": f"Subject: {POLISH}\n\n{POLISH}",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_and_jsonl_read_alike_however_they_were_saved(tmp_path, encoding, newline):
    record = json.dumps({"id": "a", "text": NOTE}, ensure_ascii=False)
    for name, content in (("NOTE.TXT", NOTE), ("notes.JSONL", f"\n{record}\n\n")):
        assert read_one(tmp_path, name, content.replace("\n", newline).encode(encoding)).text == NOTE


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("本契約は日本法に準拠し、東京地方裁判所を専属的な合意管轄裁判所とする。", "shift_jis"),
        ("本合同适用中华人民共和国法律，双方应当友好协商解决争议。", "gbk"),
        ("Настоящий договор вступает в силу с момента его подписания сторонами.", "cp1251"),
        ("Die Kündigung muss schriftlich erfolgen und spätestens drei Monate vorher zugehen.", "cp1252"),
        (
            "Nájemce je povinen platit nájemné vždy do pátého dne v měsíci a udržovat věc v řádném stavu.",
            "cp1250",
        ),
        (
            "Najemca zgłosi usterkę właścicielowi w ciągu trzech dni, a naprawę pokrywają obie strony.",
            "iso8859-2",
        ),
        ("Die Kündigung kostet für jeden angefangenen Monat zusätzlich ½ Prozent der Gebühr.", "cp1252"),
        ("Kiracı, kira bedelini her ayın beşinci gününe kadar ödemekle yükümlüdür.", "cp1254"),
        ("สัญญาฉบับนี้ทำขึ้นระหว่างผู้ให้เช่าและผู้เช่า", "cp874"),
    ],
)
def test_an_older_encoding_is_read_and_the_guess_is_reported(tmp_path, text, encoding):
    found, [notice] = read_noted(tmp_path, "a.txt", text.encode(encoding))
    assert (found, "is taken to be" in notice) == (text, True)


def test_a_table_that_excel_saved_in_windows_1252_is_read_and_the_guess_is_reported(tmp_path):
    table = "Client,City,Fee\r\nZoë Müller,Zürich,£1200\r\nJoão Conceição,São Paulo,€40\r\n"
    found, [notice] = read_noted(tmp_path, "a.csv", table.encode("cp1252"))
    assert (found, "is taken to be" in notice) == (read_one(tmp_path, "a.csv", table).text, True)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("MZ-4 pumps are serviced in May.", "MZ-4 pumps are serviced in May."),
        ("ID3 badges open the Zoë wing.", "ID3 badges open the Zoë wing."),
        ("\x1b[1;33mWARN\x1b[0m disk \x1b[K\x1b]0;Title\afull", "WARN disk full"),
    ],
)
def test_text_that_only_looks_binary(tmp_path, content, text):
    assert read_one(tmp_path, "a.log", content).text == text


def test_a_short_western_table_that_looks_more_like_another_code_page_is_refused(tmp_path):
    table = "Client,City,Fee\r\nZoë Müller,Zürich,£1200\r\nJosé García,Málaga,€40\r\n"
    [refusal] = read(tmp_path, "a.csv", table.encode("cp1252"))
    assert "--encoding windows-1252" in refusal.cause


@pytest.mark.parametrize("text", ["Quoted as ~{0123~} here", "Mail +AGEAYgBj- to A+B-C"])
def test_ascii_is_not_taken_for_an_encoding_with_escapes(tmp_path, text):
    assert read_one(tmp_path, "a.txt", text).text == text


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.csv", "a.html"])
def test_utf_8_with_a_stray_byte_is_refused_by_its_line(tmp_path, name):
    text = "The supplier, Société Générale, shall pay the fee within thirty days.\n"
    [refusal] = read(tmp_path, name, text.encode() + "The tenant’s rent is due.".encode("cp1252"))
    assert "stray byte on line 2" in refusal.cause


def test_bytes_that_a_declared_charset_lacks_are_reported(tmp_path):
    text, [notice] = read_noted(tmp_path, "a.html", b"<meta charset=windows-1253>Rent \xff is due")
    assert (text, "damaged" in notice) == ("Rent \ufffd is due", True)


def test_a_named_encoding_does_not_garble_the_utf_8_files_beside_it(tmp_path):
    for encoding in ("utf-8", "cp1252"):
        (tmp_path / f"{encoding}.txt").write_bytes(NOTE.encode(encoding))
    assert [each.text for each in read_paths(tmp_path, encoding="windows-1252")] == [NOTE, NOTE]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_be_megabytes_in(tmp_path, encoding):
    text = "The lease ends in March.\n" * 120_000 + NOTE
    assert read_noted(tmp_path, "a.txt", text.encode(encoding))[0][-100:] == text[-100:]


def test_one_line_in_another_encoding_spoils_no_other(tmp_path):
    lines = '{"id": "a", "text": "契約"}\n'.encode() + '{"id": "b", "text": "Le café"}'.encode("cp1252")
    assert [each.text for each in read(tmp_path, "a.jsonl", lines)] == ["契約", "Le café"]


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("windows-874", "cp874", "สัญญา"),
        ("iso-2022-jp", "iso2022_jp", "契約"),
        ("shift_jis", "cp932", "契約①"),
        ("iso-8859-2", "iso8859-2", POLISH),
        ("us-ascii", "cp1252", "“£5”"),
        ("iso-8859-1", "utf-8", "Zoë"),
        ("utf-16", "ascii", "Plain"),
        ("utf-8", "ascii", "BMW begins as a bitmap does"),
        ("unheard-of", "utf-8", "Zoë"),
    ],
)
def test_a_declared_charset_holds_unless_the_bytes_belie_it(tmp_path, declared, actual, text):
    mail = f"Content-Type: text/plain; charset={declared}\n\n{text}"
    assert read_one(tmp_path, "a.eml", mail.encode(actual)).text == text


@pytest.mark.parametrize(("word", "encoding"), [("Größe", "cp1252"), ("Łódź", "cp1250")])
def test_a_weak_guess_at_another_code_page_is_refused(tmp_path, word, encoding):
    [refusal] = read(tmp_path, "a.csv", f"Date,Note,Amount\n2024-01-11,{word},1364.12\n".encode(encoding))
    assert "--encoding windows-1252" in refusal.cause


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["windows-1250", "utf-16"])
def test_a_named_encoding_overrides_what_is_detected_or_declared(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(FILES[name].encode(encoding))
    [document] = read_paths(tmp_path, encoding=encoding)
    assert document.text.count(POLISH) == FILES[name].count(POLISH)


@pytest.mark.parametrize("name", FILES)
def test_bytes_that_are_not_in_the_named_encoding_are_refused(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode("cp1250"))
    [refusal] = read_paths(tmp_path, encoding="UTF8")
    assert "not utf-8" in refusal.cause


@pytest.mark.parametrize("name", ["klingon", "", "hex", "replacement"])
def test_an_unknown_name_is_refused_before_any_file_is_read(name):
    with pytest.raises(InvalidArgument, match="no encoding"):
        read_paths("absent", encoding=name)


async def test_ingest_takes_an_encoding_by_its_name_on_the_web(replica, tmp_path):
    (tmp_path / "a.txt").write_bytes("สัญญา".encode("cp874"))
    await leafscar(replica, "ingest", "notes", tmp_path / "a.txt", "--encoding", "windows-874")
    assert "สัญญา" in (await leafscar(replica, "document", "get", "notes", "a.txt")).out
