"""How long a PDF takes to read, beside the Python of another installation, and how that grows with its pages.

python -m benchmarks.reading [--beside PYTHON] [--rounds 5] [FILE.pdf ...]

Each reading is a fresh process, and its CPU time is taken after the libraries have loaded.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import BaseDocTemplate, Flowable, Frame, PageBreak, PageTemplate, Paragraph, Table

from leafscar.cli import sample
from leafscar.processes import cores
from leafscar.readers import read_paths

TIMED = """
import pathlib, sys, time
from leafscar.readers import pdf, read_paths
began = time.process_time()
document, *_ = read_paths([pathlib.Path(sys.argv[1])])
assert document.text
print(time.process_time() - began)
"""
HERE = Path(sys.executable)
WORDS = [word for each in read_paths(sample.FOLDER) for word in each.text.split() if word.isalpha()]
PROSE = ParagraphStyle("prose", fontName="Times-Roman", fontSize=10, leading=12, spaceAfter=6)

Maker = Callable[[random.Random], Iterator[Flowable]]


def prose(chance: random.Random, paragraphs: int = 8) -> Iterator[Flowable]:
    for _ in range(paragraphs):
        start = chance.randrange(len(WORDS) - 80)
        yield Paragraph(" ".join(WORDS[start : start + 80]).capitalize() + ".", PROSE)


def table(chance: random.Random, rows: int = 36, *, ruled: bool = False) -> Iterator[Flowable]:
    def row() -> list[str]:
        figures = (f"{chance.uniform(1, 9999):,.2f}" * (chance.random() < 0.8) for _ in range(3))
        return [f"{chance.randint(1, 28)} May", " ".join(chance.sample(WORDS, 2)), *figures]

    style = [("ALIGN", (2, 0), (-1, -1), "RIGHT"), *[("GRID", (0, 0), (-1, -1), 0.5, "black")] * ruled]
    cells = [["Date", "Details", "Debit", "Credit", "Balance"], *(row() for _ in range(rows))]
    yield Table(cells, (60, 170, 70, 70, 70), style=style)


def report(chance: random.Random) -> Iterator[Flowable]:
    """One page in three has a table."""
    if chance.random() < 1 / 3:
        yield from (*prose(chance, 4), *table(chance, 15, ruled=chance.random() < 0.5))
    else:
        yield from prose(chance)


KINDS: dict[str, tuple[Maker, int]] = {
    "Prose": (prose, 1),
    "Prose in two columns": (prose, 2),
    "A report": (report, 1),
    "Tables only": (table, 1),
    "Ruled tables only": (lambda chance: table(chance, ruled=True), 1),
}


def write(path: Path, maker: Maker, columns: int, pages: int) -> Path:
    def margins(canvas, document):
        canvas.drawString(60, 810, "Annual report")
        canvas.drawString(280, 25, f"Page {document.page}")

    chance, width = random.Random(1), 480 / columns
    frames = [Frame(57 + width * n, 60, width, 720) for n in range(columns)]
    story = [each for _ in range(pages) for each in (*maker(chance), PageBreak())]
    BaseDocTemplate(str(path), pageTemplates=[PageTemplate(frames=frames, onPage=margins)]).build(story)
    return path


def seconds(python: Path, path: Path) -> float:
    line = [str(python), *["-I"] * (python != HERE), "-c", TIMED, str(path)]
    return float(subprocess.run(line, capture_output=True, text=True, check=True).stdout)


def medians(rounds: int, *readings: tuple[Path, Path]) -> list[float]:
    """They take turns, so that a busy moment costs each alike."""
    taken = [[seconds(*reading) for reading in readings] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*taken, strict=True)]


def on_all_cores(path: Path, rounds: int) -> str:
    """Wall time, for a folder of copies."""
    (folder := path.with_suffix("")).mkdir()
    for number in range(40):
        shutil.copy(path, folder / f"{number}.pdf")

    def wall(processes: int) -> float:
        began = time.monotonic()
        assert len(list(read_paths(folder, processes=processes))) == 40
        return time.monotonic() - began

    one, every = map(statistics.median, zip(*((wall(1), wall(cores())) for _ in range(rounds)), strict=True))
    return f"40 reports of 50 pages: {one:.1f} s in one process, and {every:.1f} s in {cores()}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="Your own, in place of the generated ones.")
    parser.add_argument("--beside", type=Path, default=HERE)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    taken = []
    for path in options.files:
        ours, theirs = medians(options.rounds, (HERE, path), (options.beside, path))
        taken.append((ours, theirs))
        print(f"| {path.name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} |", flush=True)
    if options.files:
        ours, theirs = map(sum, zip(*taken, strict=True))
        print(f"| All | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} |")
        return
    print("| 500 pages | Beside | Here | Times as long | Times as long as 50 pages |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, kind in KINDS.items():
            short, long = (write(Path(folder, f"{pages}.pdf"), *kind, pages) for pages in (50, 500))
            theirs, ours, tenth = medians(options.rounds, (options.beside, long), (HERE, long), (HERE, short))
            print(
                f"| {name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.1f} | {ours / tenth:.1f} |",
                flush=True,
            )
        print(on_all_cores(write(Path(folder, "report.pdf"), report, 1, 50), options.rounds))


if __name__ == "__main__":
    main()
