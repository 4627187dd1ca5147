"""Files are read in other processes. A stand-in for a PDF library does to them what a real one might."""

import subprocess
import sys
import time
import zipfile

import psutil
import pytest

from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.readers import Unreadable, limits, read_paths
from tests.client.readers.files import pdf

LIBRARY = """
import ctypes, os, pathlib, re, sys, time

here = pathlib.Path(__file__).parent
sys.path = [each for each in sys.path if each != str(here)]
del sys.modules[__name__]
import pypdfium2

def meet():
    (here / f"{os.getpid()}.here").touch()
    while len(list(here.glob("*.here"))) < 2:
        time.sleep(0.01)

def opened(data, real=pypdfium2.PdfDocument):
    print("Some libraries print.", flush=True)
    exec(data.partition(b"%DO ")[2])
    return real(data)

pypdfium2.PdfDocument = opened
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (library := tmp_path / "library").mkdir()
    (library / "pypdfium2.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(library)
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def write(folder, **deeds):
    for name, deed in deeds.items():
        (folder / f"{name}.pdf").write_bytes(pdf([f"Text {name}"]) + f"%DO {deed}".encode())


def workers():
    return [each for each in psutil.Process().children() if "leafscar.worker" in " ".join(each.cmdline())]


@pytest.mark.parametrize(
    ("deed", "cause"),
    [
        ("ctypes.string_at(0)", "Its reader crashed (status -11)"),
        ("os.abort()", "Its reader crashed (status -6)"),
        ("raise SystemExit", "Its reader crashed"),
        ("time.sleep(600)", "over the limit of 5 seconds"),
        ("re.match('(a+)+$', 'a' * 99 + 'b')", "over the limit of 5 seconds"),
        ("bytearray(2 * 10**9)", "over the limit of 1,000 MB of memory"),
    ],
)
def test_a_file_that_crashes_or_hangs_a_library_takes_no_other_with_it(folder, monkeypatch, deed, cause):
    monkeypatch.setattr(limits, "MAX_READING_BYTES", 1000 * limits.MB)
    if "seconds" in cause:
        monkeypatch.setattr(limits, "MAX_READING_SECONDS", 5)
    write(folder, a="", b=deed, c="")
    first, refusal, last = read_paths(folder, processes=1)
    assert (first.text, refusal.document_id, last.text) == ("Text a", "b.pdf", "Text c")
    assert cause in refusal.cause
    assert workers() == []


def test_nor_does_one_in_an_archive(folder):
    write(folder, a="os.abort()", b="")
    with zipfile.ZipFile(archive := folder.with_suffix(".zip"), "w") as packed:
        for path in folder.iterdir():
            packed.write(path, path.name)
    refusal, document = read_paths(archive)
    assert (refusal.document_id, document.text) == ("files.zip/a.pdf", "Text b")


def test_files_are_read_at_once_and_come_in_order(folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_READING_SECONDS", 60)
    write(folder, a="meet(); time.sleep(0.5)", b="meet()")  # Neither ends until both have begun.
    (folder / "c.jsonl").write_text('{"id": "c", "text": "Text c"}')
    for number in range(100, 200):
        (folder / f"d{number}.txt").write_text(f"Text {number}")
    assert [each.text[5:] for each in read_paths(folder, processes=2)] == [*"abc", *map(str, range(100, 200))]


def test_a_reading_that_is_given_up_ends_its_workers(folder):
    write(folder, a="", b="time.sleep(600)", c="time.sleep(600)")
    began, found = time.monotonic(), read_paths(folder, processes=2)
    assert (next(found).id, len(workers())) == ("a.pdf", 2)
    found.close()
    assert (workers(), time.monotonic() - began < limits.MAX_READING_SECONDS) == ([], True)


def test_a_script_is_not_run_again_and_its_folder_is_not_imported_from(tmp_path):
    (files := tmp_path / "files").mkdir()
    (files / "pickle.py").write_text("raise SystemExit(7)")
    (files / "a.txt").write_text("Words")
    script = "from leafscar.readers import read_paths\nprint(next(read_paths('.')).text)"
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "../script.py"], cwd=files, capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("Words\n", "")


def test_a_missing_library_is_no_fault_of_the_file(folder):
    (folder.parent / "library" / "pypdfium2.py").write_text("import absent")
    write(folder, a="")
    with pytest.raises(FailedPrecondition, match="needs the `readers` extra"):
        list(read_paths(folder))


def test_workers_that_cannot_start_are_told_from_files_that_crash(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("Words")
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(FailedPrecondition, match="processes=0"):
        list(read_paths(tmp_path))
    assert [each.text for each in read_paths(tmp_path, processes=0)] == ["Words"]
    with pytest.raises(InvalidArgument, match="-1 processes"):
        read_paths(tmp_path, processes=-1)


def test_a_name_that_is_too_long_is_refused():
    [refusal] = read_paths("x" * 5000)
    assert isinstance(refusal, Unreadable)
    assert "too long" in refusal.cause
