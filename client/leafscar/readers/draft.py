"""A document while a reader is putting it together."""

import re
from collections.abc import Iterable, Sequence

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.v1.corpus_pb2 import Document, Section

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_HEADING, _MOST_PARENTS = 300, 10
_MOST_LISTED, _LONGEST_SUBJECT = 10, 120


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which neither UTF-8 nor protobuf can carry."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def listed(names: Sequence[str]) -> str:
    """For a message, which names only the first few."""
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def comment(text: str, author: str = "", subject: str = "") -> str:
    """A remark in the margin, with the start of the passage that it is about."""
    subject = one_line(subject[:_LONGEST_SUBJECT]) + ("…" if len(subject) > _LONGEST_SUBJECT else "")
    by, on = f" by {author}" if author else "", f" on “{subject}”" if subject else ""
    return f"Comment{by}{on}: {one_line(text)}" if text.strip() else ""


def struck(text: str) -> str:
    """Marks words that have a line through them, so that they do not read as if they were in force."""
    words = text.strip()
    return text.replace(words, f"[struck out: {words}]", 1) if words else text


def raised(text: str) -> str:
    """Marks a raised figure, such as a footnote's, so that it does not join the figure before it."""
    return f"^{text}" if text.lstrip("-−")[:1].isdigit() else text


def pages_are(pages: Sequence[int], of: int) -> str:
    """How a sentence about some of a file's pages begins."""
    if len(pages) == of:
        return "It is"
    numbers = listed([*map(str, pages)])
    return f"Page {numbers} is" if len(pages) == 1 else f"Pages {numbers} are"


class Outline:
    """The headings that are open at some place in a document."""

    def __init__(self) -> None:
        self._open: list[tuple[int, str]] = []

    def enter(self, heading: str, level: int) -> tuple[str, ...]:
        """Closes those of this level or deeper, and gives the path down to the new one."""
        self._open = [*(each for each in self._open if each[0] < level), (level, heading)]
        return tuple(heading for _, heading in self._open)


class Draft:
    def __init__(self) -> None:
        self.title = ""
        self.metadata: dict[str, str] = {}
        self.gaps: list[str] = []
        """Why some part of the file is missing from the text."""
        self.notices: list[str] = []
        """What is left out by design, such as a hidden sheet. It is reported, and is no failure."""
        self._repeated_cells = 0
        self._parts: list[str] = []
        self._length = 0
        self._sections: list[Section] = []
        self._outline = Outline()
        self._after_heading = False

    def write(self, text: str) -> None:
        """Appends text exactly as it is."""
        self._parts.append(text)
        self._length += len(text)
        limits.check_size("Its text", self._length, limits.MAX_TEXT_BYTES)
        self._after_heading = self._after_heading and not text.strip()

    def paragraph(self, text: str) -> None:
        if text := text.strip():
            self.write(f"{text}\n\n")

    def section(self, heading: str, page: int = 0, parents: Sequence[str] = (), *, ocr: bool = False) -> None:
        """Starts a section here. Headings with nothing between them share one, so none is a chunk alone."""
        start = self._sections.pop().start if self._after_heading else self._length
        if self._sections and self._sections[-1].start == start:
            self._sections.pop()
        self._sections.append(
            Section(start=start, page=page, heading=_fitted(heading), parents=_path(parents), ocr=ocr)
        )
        self._after_heading = False

    def heading(self, heading: str, written: str | None = None, level: int = 1) -> None:
        """Starts a section with its heading as the first text, or `written` where that has markup."""
        self.section(heading, parents=self._outline.enter(heading, level)[:-1])
        self.write(f"{heading}\n\n" if written is None else written)
        self._after_heading = True

    def aside(self, heading: str, paragraphs: Iterable[str]) -> None:
        """A section of what stands outside the body, such as its footnotes, if there is any."""
        if texts := [text for text in paragraphs if text.strip()]:
            self.section(heading)
            self.paragraph("\n\n".join(texts))

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def repeat(self, cells: int) -> None:
        """Counts cells that only repeat another, as under a merged one. A small file can claim any number."""
        self._repeated_cells += cells
        limits.check_count(self._repeated_cells, limits.MAX_REPEATED_CELLS, "merged or repeated cells")

    def extend(self, other: "Draft") -> None:
        """Appends another document as if it had been written here."""
        text, written = other.text(), 0
        for section in other._sections:
            self.write(text[written : section.start])
            self.section(section.heading, section.page, section.parents, ocr=section.ocr)
            written = section.start
        self.write(text[written:].rstrip() + "\n\n")
        self.gaps += other.gaps
        self.notices += other.notices

    def enclose(self, name: str, other: "Draft") -> None:
        """Appends another document, such as an attachment, with its sections under `name`."""
        self.section(name)
        self.paragraph(name)
        for section in other._sections:
            start = section.start + self._length if section.start else self._sections.pop().start
            heading = well_formed(f"{name}: {section.heading}" if section.heading else name)
            parents = _path([name, *section.parents] if section.heading else [])
            self._sections.append(
                Section(start=start, page=section.page, heading=heading, parents=parents, ocr=section.ocr)
            )
        self.write(other.text() + "\n\n")
        self.gaps += [f"{name}: {gap}" for gap in other.gaps]
        self.notices += [f"{name}: {notice}" for notice in other.notices]

    def text(self) -> str:
        return "".join(self._parts)

    def finish(self, document_id: str, default_title: str) -> Document:
        text = well_formed(self.text().rstrip())
        if not text:
            raise InvalidArgument([*self.gaps, " ".join(["It holds no text.", *self.notices])][0])
        limits.check_size("Its text", len(text.encode()), limits.MAX_TEXT_BYTES)
        document = Document(
            id=document_id,
            title=_fitted(self.title) or well_formed(default_title),
            text=text,
            sections=[section for section in self._sections if section.start < len(text)],
        )
        document.metadata.update({key: well_formed(value) for key, value in self.metadata.items() if value})
        return document


def _fitted(heading: str) -> str:
    return well_formed(one_line(heading)[:_LONGEST_HEADING])


def _path(parents: Sequence[str]) -> list[str]:
    return [*filter(None, map(_fitted, parents))][:_MOST_PARENTS]
