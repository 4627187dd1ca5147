"""DOC, as it would print with its tracked changes accepted.

The text is office-oxide's, since anydoc reads deleted and hidden words as if they were in force. The numbers
of clauses are anydoc's, since office-oxide has none.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import anydoc

from leafscar.readers import blocks, limits, oxide
from leafscar.readers.draft import Draft
from leafscar.readers.reading import USUAL, Reading

_MARGINS = {"header": "Page header", "footer": "Page footer"}
_NUMBERED_HEADING = re.compile(r"((?:[A-Za-z]+ )?(?:\(?\d[\w.()]*|[IVXLC]+\.?|\(?[A-Za-z][.)]))\s+(.+)")
# Properties as [MS-DOC] stores them: sprmCFVanish when it is on, and sprmPItap for a table within a table.
_HIDDEN, _SECOND_LEVEL = (b"\x3c\x08\x01", b"\x3c\x08\x81"), b"\x49\x66\x02\0\0\0"
# Fields that neither library reads.
_UNREAD = {
    "FORMCHECKBOX": "check boxes",
    "FORMDROPDOWN": "drop-down lists",
    " EMBED ": "embedded objects and equations",
}


def read_doc(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, draft = limits.read_binary(file), Draft()
    document = oxide.parse(data, "doc")
    writer, sections = oxide.Writer(draft, _Labels(draft, data).take), document["sections"]
    for section in sections:
        writer.write(section.get("elements") or (), outline=True)
    draft.aside("Footnotes", writer.notes)
    for kind, heading in _MARGINS.items():
        margins = (
            part for section in sections for name, part in section.items() if name.endswith(kind) and part
        )
        draft.aside(heading, dict.fromkeys(writer.text(part.get("content") or ()) for part in margins))
    draft.aside("Comments", writer.comments)
    writer.write_pictures(reading)
    for field, what in _UNREAD.items():
        if field.encode() in data or field.encode("utf-16-le") in data:
            draft.notices.append(f"Its {what} are not read. Save it as .docx.")
    if any(each in data for each in _HIDDEN):  # A picture may hold these bytes by chance.
        draft.notices.append("Any hidden text in it is left out.")
    if _SECOND_LEVEL in data:
        draft.notices.append("A table in a cell runs into the table around it. Save it as .docx.")
    if re.search("[\uf021-\uf0ff]", draft.text()):
        draft.notices.append("Its symbols from fonts such as Wingdings are not read. Save it as .docx.")
    draft.title = document["metadata"].get("title") or ""
    return draft


class _Labels:
    """The numbers of clauses, found by the words that they stand before."""

    def __init__(self, draft: Draft, data: bytes) -> None:
        self._draft = draft
        self._labels: defaultdict[str, deque[str]] = defaultdict(deque)
        with suppress(anydoc.ConvertError):  # Then each clause is reported as having lost its number.
            for label, text in _clauses(anydoc.to_document(data, "doc").blocks):
                self._labels[_words(text)].append(label)

    def take(self, text: str, is_item: bool) -> str:
        if labels := self._labels[_words(text)]:
            return labels.popleft()
        if is_item and text.strip():
            self._draft.notice("Some of its clauses are read without their numbers. Save it as .docx.")
        return ""


def _clauses(body: Iterable[anydoc.Block]) -> Iterator[tuple[str, str]]:
    for label, block in blocks.labelled(body):
        text = _text(block.content or ())
        if block.table:
            yield from _clauses(
                each for row in block.table.grid for slot in row if slot.cell for each in slot.cell.blocks
            )
        elif label:
            yield label, text
        elif block.kind == "heading" and (numbered := _NUMBERED_HEADING.fullmatch(text)):
            yield numbered[1], numbered[2]


def _text(inlines: Iterable[anydoc.Inline]) -> str:
    return "".join(inline.text or _text(inline.content or ()) for inline in inlines)


def _words(text: str) -> str:
    return re.sub(r"\W", "", text)
