"""Finds a text's tables, each with its caption and its header."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

_NUMBER = r"[-+(−$€£¥ ]{0,4}(?:\d[\d,.]{0,20}|[—–-])[%) ]{0,3}"
_FIGURES = re.compile(rf"(?:[|:] ?| ){_NUMBER}(?=\||$| [$(\d—-])")
_RULE = re.compile(r"[ |:]*+-[- :]*+\|[-| :]*+")
_LINE = re.compile(r"[^\n]+")
_ENDS_OF_FIGURES = tuple("0123456789%)|—–-")
_NAME = re.compile(r"(?<=\| )[^|\n]{1,200}?: (?=[^|\n:]{0,40}(?: \||$))", re.MULTILINE)
_NO_WORD = re.compile(r"(?<!\S)(?!(?:19|20)\d\d\b)(?:[^\w\s]|\d)+(?!\S) ?")
_SENTENCE = re.compile(r"[.!?][\"”)]?\s+(?=[^\W\d_a-z])|\n\n")
_SHORT_LINE, _LONGEST_ROW, _LONGEST_CAPTION, _LONGEST_HEADER = 110, 2000, 400, 1000  # Characters.
_FEWEST_ROWS, _MOST_BETWEEN, _CAPTION_LINES = 3, 3, 6


class Table(NamedTuple):
    start: int
    """Of its caption, if it has one."""
    end: int
    header: str
    """Its caption, and its columns' names unless each row has them."""
    is_of_figures: bool


def tables_in(text: str, start: int, end: int) -> Iterator[Table]:
    """The tables of figures, and those whose header has a rule under it, as in Markdown."""
    for rows in _stretches(text, start, end):
        rule = next((at for at, row in enumerate(rows[:3]) if at and _RULE.fullmatch(row[0].strip())), 0)
        body = rows[rule + 1 :] if rule else rows
        with_figures = sum(bool(_figures(row[0])) for row in body)
        is_of_figures = with_figures >= _FEWEST_ROWS and 2 * with_figures > len(body)
        if rule or is_of_figures:
            caption = _caption_start(text, start, rows[0].start())
            header = text[caption : rows[rule].start()].strip()[-_LONGEST_HEADER:]
            yield Table(caption, start := rows[-1].end(), header, is_of_figures)


def _stretches(text: str, start: int, end: int) -> Iterator[list[re.Match[str]]]:
    """Rows that follow each other. A few short lines among them are subheadings, and a blank line ends them."""
    rows: list[re.Match[str]] = []
    between = 0
    for line in _lines(text, start, end):
        is_row = "|" in line[0] or (len(line[0]) < 2 * _SHORT_LINE and _figures(line[0]) > 1)
        between = 0 if is_row else between + 1
        is_prose = between > _MOST_BETWEEN or (
            between and (len(line[0]) > _SHORT_LINE or line[0].endswith("."))
        )
        if (
            len(rows) > 1
            and _RULE.fullmatch(line[0].strip())
            and (rows[-1].start() - rows[-2].end() > 1 or len(rows) > 2)
        ):
            yield rows[:-1]
            rows = rows[-1:]
        elif rows and (is_prose or text.endswith("\n\n", 0, line.start())):
            yield rows
            rows = []
        rows += [line] * is_row
    yield from [rows] * bool(rows)


def _lines(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    return (line for line in _LINE.finditer(text, start, end) if not line[0].isspace())


def _figures(line: str) -> int:
    """How many cells are figures, of a row that ends in one."""
    written = line[-_LONGEST_ROW:].rstrip()
    return len(_FIGURES.findall(written)) if written.endswith(_ENDS_OF_FIGURES) else 0


def _caption_start(text: str, floor: int, row: int) -> int:
    """A caption is the headings just above a table, and the sentence that introduces it."""
    above = [*_lines(text, max(floor, row - 2 * _LONGEST_CAPTION), row)][::-1]
    start = row
    for line in islice(above, _CAPTION_LINES):
        written = line[0].strip()
        if written.endswith(":") and (len(written) > _SHORT_LINE / 2 or written[0].islower()):
            low = max(floor, line.end() - _LONGEST_CAPTION)
            breaks = [each.end() for each in _SENTENCE.finditer(text, low, line.end())]
            return breaks[-1] if breaks else floor if low == floor else start
        if len(written) > _SHORT_LINE or written.endswith(".") or line.start() < row - _LONGEST_CAPTION:
            break
        start = line.start()
    return start


def names_once(text: str) -> str:
    """A table whose rows each name their columns, with each name only where it first stands."""
    seen: set[str] = set()

    def once(name: re.Match[str]) -> str:
        is_new = name[0] not in seen
        seen.add(name[0])
        return name[0] * is_new

    return _NAME.sub(once, text)


def words_of_table(text: str) -> str:
    """What a table is about: its caption, its labels and its years."""
    return _NO_WORD.sub("", names_once(text))


def title_of_table(text: str) -> str:
    """The lines of its caption that are headings. A sentence above a table often mentions another."""
    caption = takewhile(
        lambda line: "|" not in line and _figures(line) < 2,
        text.strip().split("\n", _CAPTION_LINES)[:_CAPTION_LINES],
    )
    return "\n".join(
        line for line in caption if 2 * sum(word.islower() for word in line.split()) < len(line.split())
    )
