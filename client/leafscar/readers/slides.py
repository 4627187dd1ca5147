"""PPTX and PPT: each slide is a page, under its title, with its notes and comments."""

import io
import posixpath
from collections.abc import Mapping
from typing import Any, BinaryIO

import olefile

from leafscar.readers import limits, oxide
from leafscar.readers.draft import Draft, listed
from leafscar.readers.package import Package
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.runs import HIDDEN_TEXT
from leafscar.readers.sheets import note_hidden
from leafscar.readers.slide_comments import comments_by_slide
from leafscar.readers.slide_visibility import without_unseen


def read_pptx(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    package = Package(file)
    for part in package:  # The library has no limits of its own.
        if part.endswith((".xml", ".rels")):
            package.markup(part)
    file.seek(0)
    data = limits.read_binary(file)
    shown = without_unseen(package := Package(io.BytesIO(data)))  # The limits count each reading of a part.
    draft = _read(oxide.parse(shown or data, "pptx"), reading, {})
    if shown:
        draft.notice(HIDDEN_TEXT)
    links = (link for slide in package.links(package.main(), "slide") for link in package.links(slide.target))
    if objects := [
        posixpath.basename(link.target) for link in links if link.kind in ("package", "oleObject")
    ]:
        draft.notices.append(f"Its embedded objects are not read: {listed(objects)}.")
    return draft


def read_ppt(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    presentation = oxide.parse(data := limits.read_binary(file), "ppt")
    with olefile.OleFileIO(io.BytesIO(data)) as ole:
        comments = comments_by_slide(ole.openstream("PowerPoint Document").read())
    draft = _read(presentation, reading, comments)
    draft.notices.append(
        "Struck text is not marked in a PPT, and tables may come cell by cell. Save it as .pptx."
    )
    return draft


def _read(presentation: Any, reading: Reading, comments: Mapping[int, list[str]]) -> Draft:
    draft, hidden = Draft(), []
    writer = oxide.Writer(draft)
    for number, slide in enumerate(presentation["sections"], 1):
        if slide.get("hidden"):
            hidden.append(str(number))
            continue
        title = (slide.get("title") or "").removesuffix(f"Slide {number}")  # The library's stand-in for none.
        draft.title, writer.place = draft.title or title, f" on slide {number}"
        draft.section(title, number)
        writer.write(slide.get("elements") or (), outline=False)
        notes = writer.text(slide.get("speaker_notes") or ())
        draft.paragraph(
            "\n".join(
                [
                    f"Speaker notes: {notes}" if notes else "",
                    *writer.notes,
                    *(writer.comments or comments.get(number, [])),
                ]
            )
        )
        writer.notes, writer.comments = [], []
    note_hidden(draft, "slides", hidden)
    writer.write_pictures(reading)
    return draft
