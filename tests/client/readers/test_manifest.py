"""A manifest gives each file its labels, however a spreadsheet saved it, and fails closed."""

import csv
import io
import random
import unicodedata

import pytest

from leafscar.errors import InvalidArgument
from leafscar.readers import Unreadable, read_paths

CLEAN = """path,readers,denied,url,client
sub/Köln.txt,legal;user:ines,user:omar,https://example.com/1,"Smith, J"
b.txt,public,,,
"""


@pytest.fixture
def read(tmp_path):
    (folder := tmp_path / "files" / "sub").mkdir(parents=True)
    (folder / "Köln.txt").write_text("The lease.")
    (folder.parent / "b.txt").write_text("The rota.")

    def with_manifest(content, **options):
        (manifest := tmp_path / "m.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        items = list(read_paths(folder.parent, manifest=manifest, processes=0, **options))
        labels = {
            each.id: (each.readers, each.denied, each.source.url, dict(each.metadata).get("client"))
            for each in items
            if not isinstance(each, Unreadable)
        }
        return labels, " ".join(each.cause for each in items if isinstance(each, Unreadable))

    return with_manifest


EXPECTED = {
    "sub/Köln.txt": (["legal", "user:ines"], ["user:omar"], "https://example.com/1", "Smith, J"),
    "b.txt": ([], [], "", None),
}


def delimited(delimiter):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows(csv.reader(io.StringIO(CLEAN)))
    return written.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        delimited(";"),
        "sep=;\r\n" + delimited(";"),
        delimited("\t"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("sub/", ".\\sub\\"),
        CLEAN.replace("path,readers,denied,url", " Path , Readers,DENIED,URL").replace("public", "Public"),
        CLEAN.replace("legal;", "legal ; ;") + ",,,,\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN + "b.txt,public,,,\n",
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(read, content):
    assert read(content) == (EXPECTED, "")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("", "no row for it"),
        ("b.txt,,,,", "readers are blank"),
        ("b.txt,public;legal,,,", "both `public` and others"),
        ('b.txt,"legal,board",,,', "one group of that name"),
        ('b.txt,legal,"user:a,user:b",,', "one group of that name"),
        ("b.txt,legal,board,user:omar,,Smith", "6 cells for 5 columns"),
        ("b.txt,legal", "2 cells for 5 columns"),
        ("b.txt,legal,,,\nb.txt,public,,,", "Lines 3 and 4"),
    ],
)
def test_doubt_about_a_file_refuses_that_file_alone(read, row, cause):
    labels, causes = read(CLEAN.replace("b.txt,public,,,", row))
    assert list(labels) == ["sub/Köln.txt"] and cause in causes


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("file,readers", "must be `path`"),
        ("path,readers,Readers", "twice"),
        ("path,reeders", "'reeders' would only be metadata"),
        ("path,groups", "'groups' would only be metadata"),
        ("path,readers,deny", "'deny' would only be metadata"),
        ("path,readers,Ethical wall", "would only be metadata"),
        ("path,readers,No access", "would only be metadata"),
        ('path,"readers', "cannot be used"),
    ],
)
def test_doubt_about_the_columns_refuses_the_manifest(read, header, cause):
    with pytest.raises(InvalidArgument, match=cause):
        read(f"{header}\nb.txt,legal\n")


def test_a_person_in_a_column_of_metadata_may_be_meant_as_a_wall(read):
    labels, causes = read("path,readers,Conflicts\nb.txt,legal,user:omar\n")
    assert not labels and "names a person under 'Conflicts'" in causes
    assert list(read("path,readers,denied,Author\nb.txt,legal,,user:omar\n")[0]) == ["b.txt"]


def test_options_fill_blank_readers_and_add_to_the_denied(read):
    labels, _ = read(CLEAN.replace("public", ""), readers="board", denied="interns")
    assert labels["b.txt"][:2] == (["board"], ["interns"])
    assert labels["sub/Köln.txt"][:2] == (["legal", "user:ines"], ["interns", "user:omar"])


@pytest.mark.parametrize("seed", range(40))
def test_no_damage_to_a_row_makes_its_file_public(read, seed):
    rng, (header, row, last) = random.Random(seed), CLEAN.splitlines()
    at = rng.randrange(len(row))
    damaged = row[:at] + rng.choice(["", ",", ";", '"', "\n", "\t"]) + row[at + rng.randrange(20) :]
    try:
        labels, causes = read("\n".join([header, damaged, last]))
    except InvalidArgument as error:
        labels, causes = {}, str(error)
    assert labels["sub/Köln.txt"][0] if "sub/Köln.txt" in labels else causes
