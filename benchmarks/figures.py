"""Whether each figure that PDFium sees in a PDF is in its text once. It shares no code with the reader's own check.

python -m benchmarks.figures FILE.pdf ...

A figure is a run of digits, with the points and commas between them. They are counted page by page.
"""

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import pypdfium2

from leafscar.readers import read_paths

FIGURE = re.compile(r"[0-9]+(?:[.,][0-9]+)*")
SPLIT = re.compile(r"([0-9][0-9.,]*) (\.[0-9]+(?:[.,][0-9]+)*)")
RAISED = re.compile(r"([0-9][0-9.,]*)\^([0-9]+(?:[.,][0-9]+)*)")
BROKEN = re.compile(r"(?<=[0-9.,])\r\n(?=[0-9.,])")
HEADER = re.compile(r"^.*\n---\|.*$", re.MULTILINE)
PAGE_NUMBER = re.compile(r"(?i)^\W*(?:page )?\d+(?: of \d+)?\W*$|^\d+ | (?:page )?\d+(?: of \d+)?$")
REPORTED = re.compile(r"(?:It|Pages? ([\d, ]+?)(?: and ([\d,]+) more)?) (?:is|are) ")
MARGIN = 0.15  # Of a page's height.
COLUMNS = "Pages", "Plain", "Figures", "In running lines", "Reported as hidden", "Missing", "Doubled"


def figures(texts: Iterable[str]) -> Counter[str]:
    return Counter(figure for text in texts for figure in FIGURE.findall(text))


def seen(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each page's text, and the lines in its top and bottom margins."""
    for page in pypdfium2.PdfDocument(path):
        text, (_, bottom, _, top) = page.get_textpage(), page.get_bbox()
        margin = MARGIN * (top - bottom)
        edges = text.get_text_bounded(top=bottom + margin), text.get_text_bounded(bottom=top - margin)
        yield unbroken(text), [" ".join(line.split()) for edge in edges for line in edge.splitlines()]


def unbroken(text: pypdfium2.PdfTextPage) -> str:
    """PDFium may end a line inside a figure. Where the two parts touch on the page, they are one."""

    def mended(found: re.Match[str]) -> str:
        last, next_ = (text.get_charbox(at, loose=True) for at in (found.start() - 1, found.end()))
        return "" if abs(last[1] - next_[1]) < 1 and abs(next_[0] - last[2]) < 1 else found[0]

    return BROKEN.sub(mended, text.get_text_range())


def without_names(text: str, names: Counter[str]) -> Iterator[str]:
    """A column's name is written in each of its rows, or a name that spans columns over each of them, on purpose."""
    for line in HEADER.sub("", text).splitlines():
        for cell in line.split(" | "):
            name, _, value = cell.rpartition(": ")
            yield value if cell != line or names[name] > 1 else cell


def as_joined(text: str, parted: re.Pattern[str], other: str) -> str:
    """PDFium may give 3.1 as `3 .1`, and 450^1 as `4501`. Parts count as one where the other text has them so."""
    whole = figures([other])
    return parted.sub(lambda each: each[1] + each[2] if each[1] + each[2] in whole else each[0], text)


def pages_reported(causes: list[str], words: str, of: int) -> int:
    found = [REPORTED.match(cause) for cause in causes if words in cause]
    counts = (
        len(each[1].split()) + int((each[2] or "0").replace(",", "")) if each[1] else of for each in found
    )
    return sum(counts)


def compare(path: Path) -> Counter[str]:
    document, *reports = read_paths([path])
    ends = [*(section.start for section in document.sections[1:]), len(document.text)]
    ours: dict[int, str] = defaultdict(str)
    for section, end in zip(document.sections, ends, strict=True):
        ours[section.page] += document.text[section.start : end]
    names = Counter(cell.rpartition(": ")[0] for cell in re.split(r" \| |\n", document.text))
    pages, causes = list(seen(path)), [each.cause for each in reports]
    running = Counter(key for _, edges in pages for key in {PAGE_NUMBER.sub("", line) for line in edges})
    totals = Counter({"Pages": len(pages)})
    totals["Plain"] = pages_reported(causes, "plain lines", len(pages))
    hiding = {
        number
        for cause in causes
        if "cannot see" in cause
        for number in re.findall(r"\d+", cause.partition(" and ")[0])
    }
    for number, (text, edges) in enumerate(pages, 1):
        theirs = figures([as_joined(text, SPLIT, ours[number])])
        written = as_joined(as_joined(ours[number], SPLIT, ours[number]), RAISED, text)
        lacking = theirs - figures([written])
        missing = lacking - figures(line for line in edges if running[PAGE_NUMBER.sub("", line)] > 1)
        # A running line of the page before may have waited for the end of a sentence.
        doubled = (
            figures(without_names(written, names))
            - theirs
            - figures(pages[number - 2][1] if number > 1 else ())
        )
        totals.update({"Figures": theirs.total(), "In running lines": lacking.total() - missing.total()})
        absence = "Reported as hidden" if str(number) in hiding else "Missing"
        totals.update({absence: missing.total(), "Doubled": doubled.total()})
        if missing or doubled:
            print(
                f"{path.name}, page {number}: {absence} {[*missing]}, doubled {[*doubled]}", file=sys.stderr
            )
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    totals = Counter[str]()
    for path in parser.parse_args().files:
        totals.update(compare(path))
    for row in (COLUMNS, ["---"] * len(COLUMNS), [f"{totals[column]:,}" for column in COLUMNS]):
        print("|", " | ".join(row), "|")
    sys.exit(bool(totals["Missing"] or totals["Doubled"]))


if __name__ == "__main__":
    main()
