"""A document while a reader is putting it together."""

import re

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.v1.corpus_pb2 import Document, Section

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_HEADING = 300


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which neither UTF-8 nor protobuf can carry."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


class Draft:
    def __init__(self) -> None:
        self.title = ""
        self.metadata: dict[str, str] = {}
        self.gaps: list[str] = []
        """Why some part of the file is missing from the text."""
        self._parts: list[str] = []
        self._length = 0
        self._sections: list[Section] = []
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

    def section(self, heading: str, page: int = 0) -> None:
        """Starts a section here. Headings with nothing between them share one, so none is a chunk alone."""
        start = self._sections.pop().start if self._after_heading else self._length
        if self._sections and self._sections[-1].start == start:
            self._sections.pop()
        heading = well_formed(one_line(heading)[:_LONGEST_HEADING])
        self._sections.append(Section(start=start, page=page, heading=heading))
        self._after_heading = False

    def heading(self, heading: str, written: str | None = None) -> None:
        """Starts a section with its heading as the first text, or `written` where that has markup."""
        self.section(heading)
        self.write(f"{heading}\n\n" if written is None else written)
        self._after_heading = True

    def enclose(self, name: str, other: "Draft") -> None:
        """Appends another document, such as an attachment, with its sections under `name`."""
        self.section(name)
        self.paragraph(name)
        for section in other._sections:
            start = section.start + self._length if section.start else self._sections.pop().start
            heading = well_formed(f"{name}: {section.heading}" if section.heading else name)
            self._sections.append(Section(start=start, page=section.page, heading=heading))
        self.write("".join(other._parts) + "\n\n")
        self.gaps += [f"{name}: {gap}" for gap in other.gaps]

    def finish(self, document_id: str, default_title: str) -> Document:
        text = well_formed("".join(self._parts).rstrip())
        if not text:
            raise InvalidArgument(self.gaps[0] if self.gaps else "It holds no text.")
        limits.check_size("Its text", len(text.encode()), limits.MAX_TEXT_BYTES)
        document = Document(
            id=document_id,
            title=well_formed(one_line(self.title)[:_LONGEST_HEADING] or default_title),
            text=text,
            sections=[section for section in self._sections if section.start < len(text)],
        )
        document.metadata.update({key: well_formed(value) for key, value in self.metadata.items() if value})
        return document
