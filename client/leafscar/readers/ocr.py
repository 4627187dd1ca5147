"""Scans and images, through the Tesseract program. Its words are laid out as a PDF's are."""

import functools
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median
from typing import BinaryIO, NamedTuple

from leafscar.errors import FailedPrecondition, InvalidArgument
from leafscar.readers import layout, limits, watchdog
from leafscar.readers.draft import Draft, pages_are
from leafscar.readers.layout import Box, Page, Row, Run, rows_of
from leafscar.readers.reading import Reading

REMEDY = "Use --ocr to read it."
DOUBT = "hard for OCR to read, so words may be wrong or missing. Check the scan and --ocr-language."

# Tesseract takes anything else for a list of files to open.
_IMAGE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP", re.DOTALL)
_AS_ONE_BLOCK, _FIND_WHICH_WAY_UP = "6", "1"  # The first keeps a table's rows whole.
_SURE, _NOISE = 65, 25  # Confidence, of 100.


class Scan(NamedTuple):
    page: Page
    confidence: float

    @property
    def is_doubtful(self) -> bool:
        return bool(self.page.rows) and self.confidence < _SURE


class _Word(NamedTuple):
    box: Box
    confidence: float
    text: str


_Lines = Sequence[Sequence[_Word]]


def check_installed(language: str) -> None:
    if not (program := shutil.which("tesseract")):
        raise FailedPrecondition(
            "OCR needs the Tesseract program, which is not on the PATH. Install it with "
            "`apt-get install tesseract-ocr`, `brew install tesseract` or `conda install -c conda-forge tesseract`."
        )
    if missing := [each for each in language.split("+") if each not in _languages(program)]:
        raise FailedPrecondition(
            f"Tesseract has no language {missing[0][:40]!r}. It has {', '.join(_languages(program)) or 'none'}. "
            "Install others as in `apt-get install tesseract-ocr-deu`."
        )


def read_image(file: BinaryIO, reading: Reading) -> Draft:
    if not _IMAGE.match(data := file.read()):
        raise InvalidArgument("It is not really an image. Check that its extension is right.")
    if not reading.ocr:
        raise InvalidArgument(f"It is an image, and any text in it needs OCR. {REMEDY}")
    draft, scans = Draft(), recognise(data, reading.ocr_language)
    for number, text in enumerate(layout.texts([scan.page for scan in scans]), 1):
        if text:
            draft.section("", number, ocr=True)
            draft.paragraph(text)
    if doubtful := [number for number, scan in enumerate(scans, 1) if scan.is_doubtful]:
        draft.gaps.append(f"{pages_are(doubtful, len(scans))} {DOUBT}")
    return draft


def recognise(image: bytes, language: str, dpi: int = 0) -> list[Scan]:
    """Each of an image's pages. Where one reads badly, it may be on its side or upside down."""
    options = ["-l", language, *(["--dpi", str(dpi)] if dpi else [])]
    scans = [_scan(*page, _placed) for page in _run(image, [*options, "--psm", _AS_ONE_BLOCK])]
    if all(scan.confidence >= _SURE for scan in scans):
        return scans
    again = [_scan(*page, _in_turn) for page in _run(image, [*options, "--psm", _FIND_WHICH_WAY_UP])]
    return [
        new if new.confidence > old.confidence + 10 else old for old, new in zip(scans, again, strict=True)
    ]


@functools.cache
def _languages(program: str) -> list[str]:
    listed = subprocess.run(
        [program, "--list-langs"], capture_output=True, text=True, timeout=60, check=False
    )
    return [each for each in listed.stdout.splitlines()[1:] if each != "osd"]


@watchdog.excused()
def _run(image: bytes, options: Sequence[str]) -> list[tuple[Box, list[list[_Word]]]]:
    """Each page's size, and the words of each of its lines."""
    try:
        done = subprocess.run(
            ["tesseract", "stdin", "stdout", *options, "-c", "tessedit_create_tsv=1"],
            input=image,
            capture_output=True,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},  # Each core has a file of its own.
            timeout=limits.MAX_OCR_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InvalidArgument(
            f"OCR of one page or image took over the limit of {limits.MAX_OCR_SECONDS:,} seconds. Make it smaller."
        ) from None
    boxes, lines = {}, defaultdict[str, dict[tuple[str, ...], list[_Word]]](dict)
    for record in done.stdout.decode(errors="replace").split("\n")[1:-1]:
        level, page, *line, _, left, top, width, height, confidence, text = record.split("\t")
        box = Box(int(left), -int(top) - int(height), int(left) + int(width), -int(top))
        if level == "1":
            boxes[page] = box
        elif text.strip(" |"):  # A table's rules come as bars.
            lines[page].setdefault(tuple(line), []).append(_Word(box, float(confidence), text.strip(" |")))
    if done.returncode or not boxes:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        raise InvalidArgument(
            f"Tesseract could not read it ({said or done.returncode}). Scan or save it again."
        )
    return [(box, list(lines[page].values())) for page, box in boxes.items()]


def _scan(box: Box, lines: _Lines, place: Callable[[_Lines], list[Row]]) -> Scan:
    confidences = [word.confidence for line in lines for word in line]
    legible = [line for line in lines if max(word.confidence for word in line) > _NOISE]
    return Scan(Page(place(legible), box), sum(confidences) / max(len(confidences), 1))


def _placed(lines: _Lines) -> list[Row]:
    """Tesseract's lines are kept, as it follows a page that is askew."""
    rows = []
    for line in lines:
        y = median(word.box.bottom for word in line)
        size = 1.3 * max(1, median(word.box.top - word.box.bottom for word in line))
        rows += rows_of([Run(f"{word.text} ", word.box.left, word.box.right, y, size) for word in line])
    return rows


def _in_turn(lines: _Lines) -> list[Row]:
    """Only their order, since the places are those on the page as it lay."""
    return [[Run(" ".join(word.text for word in line), 0, 1, -at, 1)] for at, line in enumerate(lines)]
