"""Finds the numbered clauses in pages of text that has no other structure.

No chunk crosses a section, so a false clause costs more than a missed one. Table rows, contents,
dates and wrapped lines all start with numbers. So a clause must look like one, lead to prose, and be in step
with another unless its heading leaves no doubt.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple

from leafscar.readers.numerals import spell

_LABEL = re.compile(
    r"""
    (?: (?P<word>(?=[A-Z])(?i:part|chapter|schedule|exhibit|annex|appendix|article|section|clause)) [ ]+ | §[ ]* )?
    (?P<number> [1-9][0-9]{0,2}(?:\.[0-9]{1,2}){0,4} | (?(word)(?:[IVXL]{1,7}|[A-Z])|(?!)) )
    (?P<stop>[.:]?) (?:[ \t]+(?:[-–—][ \t]*)?|$)
    """,
    re.VERBOSE,
)
_DIVISIONS = ("part", "schedule", "exhibit", "annex", "appendix")
_RANKS = {**dict.fromkeys(_DIVISIONS, -2), "chapter": -1, "article": 0}  # Others rank by their depth, from 1.
_ROMAN = {spell(number, "upperRoman"): number for number in range(1, 90)}
_DATE_OR_AMOUNT = re.compile(
    r"""
    [0-9.]+ [ ]+ (?: january|february|march|april|may|june|july|august|september|october|november|december
                   | jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec
                   | thousand|[mb]illion|trillion|per[ ]?cent ) \b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FIGURE = re.compile(r"[-–—+($€£¥]*[0-9][0-9,.]*[%)]*(?<![.,])|[-–—$€£¥%]")
_LEADER = re.compile(r"(?:[.·_] ?){4}|…")
_ENDED = re.compile(r"""(?:[.:;!?]["”’')]?|; (?:and|or))$""")
_LEADS_ON = re.compile(
    r"(?:,|\b(?i:sections?|clauses?|articles?|paragraphs?|notes?|rules?)|\b(?:and|or|of|in|to|the|under|see|by|with))$"
)
_TITLE_END = re.compile(r"[.:](?:\s|$)")
_SHORT_LINE = 60  # Characters. A longer line that has no stop has been wrapped.
_TITLE_WORDS, _PROSE_WORDS = 10, 3
_WIDEST_STEP = 2  # One clause in a row may have been missed.
_LOOK_AHEAD, _TALLEST_HEADING = 30, 2


class Start(NamedTuple):
    """Where on its page a section starts."""

    offset: int
    path: tuple[str, ...]
    """Its heading, after those that it stands under."""


class _Line(NamedTuple):
    page: int
    offset: int
    text: str


@dataclass(frozen=True)
class _Clause:
    line: int
    word: str
    number: tuple[int, ...]
    label: str
    title: str
    heading_lines: int
    """How many lines hold nothing but its heading."""

    @property
    def rank(self) -> int:
        return _RANKS.get(self.word, len(self.number))

    @property
    def is_plain(self) -> bool:
        """Whether it has only a bare number, as an item of any list has."""
        return not self.word and len(self.number) == 1

    def holds(self, other: "_Clause") -> bool:
        """An article holds a section 1 whatever its own number is, but only Article 4 holds 4.1."""
        numbered_apart = self.rank < 0 or other.rank == 1
        return self.rank < other.rank and (numbered_apart or other.number[: len(self.number)] == self.number)

    def leads_to(self, other: "_Clause") -> bool:
        """Whether `other` may come next, as 4.2.1, 4.3, 5 or 5.1 may after 4.2."""
        for depth, (was, now) in enumerate(zip((*self.number, 0), other.number, strict=False)):
            if was != now:
                return 0 < now - was <= _WIDEST_STEP and all(n <= 1 for n in other.number[depth + 1 :])
        return False


def clause_starts(pages: Sequence[str]) -> list[list[Start]]:
    """Each page's sections. The first starts at 0, and goes on with the last clause if no new one is there."""
    lines = [
        _Line(page, found.start(), found[0].rstrip())
        for page, text in enumerate(pages)
        for found in re.finditer(r"\S.*", text)
    ]
    found = [clause for at in range(len(lines)) if (clause := _clause_at(lines, at))]
    by_page: list[list[Start]] = [[] for _ in pages]
    above: list[_Clause] = []
    for clause in _in_step(list(_with_prose(found, lines))):
        floor = above[-1].line + above[-1].heading_lines if above else clause.line
        page, offset, _ = lines[first := _with_caption(lines, clause.line, floor)]
        if by_page[page] and first == floor:
            offset = by_page[page].pop().offset  # A heading goes with the clause right under it.
        above = [*(outer for outer in above if outer.holds(clause)), clause]
        by_page[page].append(Start(offset, tuple(f"{each.label} {each.title}".strip() for each in above)))
    path: tuple[str, ...] = ()
    for starts in by_page:
        if not starts or starts[0].offset:
            starts.insert(0, Start(0, path))
        path = starts[-1].path
    return by_page


def _with_caption(lines: Sequence[_Line], at: int, floor: int) -> int:
    """Where a clause starts, with any unnumbered heading over it. `floor` is the line after the last heading."""
    first = at
    for above in range(at - 1, max(floor, at - _TALLEST_HEADING) - 1, -1):
        text, before = lines[above].text, lines[above - 1].text
        is_title = len(text) < _SHORT_LINE and text[0].isupper() and not _ENDED.search(text)
        if (
            not is_title
            or _is_row(text)
            or "|" in text
            or _LABEL.match(text)
            or lines[above].page < lines[at].page
        ):
            break
        if above == floor or _ENDED.search(before) or before.isupper():
            first = above
    return first


def _clause_at(lines: Sequence[_Line], at: int) -> _Clause | None:
    """The clause that a line seems to open, judged by it and its two neighbours."""
    text = lines[at].text
    if not (label := _LABEL.match(text)) or _DATE_OR_AMOUNT.match(text):
        return None
    word, rest, heading_lines = (label["word"] or "").lower(), text[label.end() :], 1
    above, below = (lines[n].text if 0 <= n < len(lines) else "" for n in (at - 1, at + 1))
    if _is_row(above) and (_is_row(below) or (lines[at].offset and _FIGURE.fullmatch(text))):
        return None  # It names a group of a table's rows, or is a cell on a line of its own.
    if not rest and (word or "." in text) and _is_title(below) and not _LABEL.match(below):
        rest, heading_lines = below, 2
    opening = rest.lstrip('"“‘([')[:1]
    if (not opening.isupper() and (rest or not word)) or _is_row(rest):
        return None
    title, *body = _TITLE_END.split(rest, maxsplit=1)
    is_short_line = (
        not body and len(text) < _SHORT_LINE and not below[:1].islower() and not _LEADS_ON.search(rest)
    )
    if not (_is_title(title) or is_short_line):
        title = ""
    if _runs_on(above, titled=bool(title)) or (label[0].strip().isdigit() and not title):
        return None
    is_bare = not rest or (title and not any(body))
    written = label[0][: label.end("stop")].rstrip(":")
    return _Clause(at, word, _number(label["number"]), written, title, heading_lines if is_bare else 0)


def _number(text: str) -> tuple[int, ...]:
    if text[0].isdigit():
        return tuple(map(int, text.split(".")))
    return (_ROMAN.get(text) or ord(text[0]) - ord("A") + 1,)


def _is_title(text: str) -> bool:
    words = text.split()
    return (
        0 < len(words) <= _TITLE_WORDS
        and words[0][0].isupper()
        and not words[-1].islower()
        and not any(word.islower() and len(word) > len("with") for word in words)
    )


def _is_row(text: str) -> bool:
    """Whether it is a row of a table, or of a table of contents."""
    figures = [bool(_FIGURE.fullmatch(word)) for word in text.split()]
    if not figures or (text[0].isalpha() and _LABEL.fullmatch(text)):
        return False
    ends_in_one = figures[-1] and (len(text) < _SHORT_LINE or _is_title(text) or all(figures[-2:]))
    return ends_in_one or 3 * sum(figures) > len(figures) or bool(_LEADER.search(text))


def _runs_on(above: str, *, titled: bool) -> bool:
    """Whether the line under this one continues it, or is a note to its table."""
    if _ENDED.search(above) or above.isdigit():  # A page's number.
        return False
    if _LEADS_ON.search(above):
        return True
    if _is_row(above):
        return not titled
    return len(above) >= _SHORT_LINE and not _is_title(above) and (not titled or above[-1].islower())


def _with_prose(clauses: Sequence[_Clause], lines: Sequence[_Line]) -> Iterator[_Clause]:
    """Those that have a sentence, or hold a clause that does. An entry in a list of contents has none."""
    ends = [*(clause.line for clause in clauses), len(lines)][1:]
    has_prose = [
        any(_is_prose(line.text) for line in lines[clause.line + clause.heading_lines : end])
        for clause, end in zip(clauses, ends, strict=True)
    ]
    last_use = {(clause.number, clause.title.lower()): clause for clause in clauses}
    for at, (before, clause) in enumerate(pairwise(clauses), 1):
        comes_again = clause.title and last_use[clause.number, clause.title.lower()] is not clause
        if comes_again and before.line + before.heading_lines == clause.line:
            has_prose[at] = False  # What follows the last entry of the contents is not its text.
    for at in reversed(range(len(clauses) - 1)):
        has_prose[at] |= has_prose[at + 1] and clauses[at].holds(clauses[at + 1])
    return compress(clauses, has_prose)


def _is_prose(text: str) -> bool:
    words = text.split()
    is_sentence = len(text) >= _SHORT_LINE or (len(words) >= _PROSE_WORDS and _ENDED.search(text))
    return bool(is_sentence) and not _is_row(text)


def _in_step(clauses: Sequence[_Clause]) -> Iterator[_Clause]:
    last: _Clause | None = None
    for at, clause in enumerate(clauses):
        ahead = clauses[at + 1 : at + _LOOK_AHEAD]
        if last and clause.is_plain and _is_resumed(last, ahead):
            continue  # An item of a list within the last clause.
        if (last and last.leads_to(clause)) or _opens(clause, ahead):
            yield (last := clause)


def _is_resumed(clause: _Clause, ahead: Sequence[_Clause]) -> bool:
    """Whether its numbering goes on, as from 5.1 to 5.2, whatever plain numbers come between."""
    following = next((each for each in ahead if not each.is_plain), None)
    if following is None or len(clause.number) == 1:
        return False
    return clause.leads_to(following) and clause.number[0] == following.number[0]


def _opens(clause: _Clause, ahead: Sequence[_Clause]) -> bool:
    """Whether a clause that does not follow on from the last starts a numbering of its own."""
    is_continued = any(map(clause.leads_to, ahead[:_WIDEST_STEP]))
    if clause.is_plain:
        return is_continued and (clause.number == (1,) or bool(clause.title))
    return is_continued or clause.heading_lines == 1 or bool(clause.word and clause.heading_lines)
