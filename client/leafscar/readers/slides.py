"""PPTX and PPT: each slide is a page, under its title, with its notes and comments."""

import posixpath
from typing import Any, BinaryIO

from leafscar.readers import limits, oxide
from leafscar.readers.draft import Draft, listed
from leafscar.readers.package import Package
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.sheets import note_hidden


def read_pptx(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    package = Package(file)
    for part in package:  # The library has no limits of its own.
        if part.endswith((".xml", ".rels")):
            package.markup(part)
    file.seek(0)
    draft = _read(oxide.parse(limits.read_binary(file), "pptx"), reading)
    links = (link for slide in package.links(package.main(), "slide") for link in package.links(slide.target))
    if objects := [
        posixpath.basename(link.target) for link in links if link.kind in ("package", "oleObject")
    ]:
        draft.notices.append(f"Its embedded objects are not read: {listed(objects)}.")
    return draft


def read_ppt(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft = _read(oxide.parse(limits.read_binary(file), "ppt"), reading)
    draft.notices.append(
        "Struck text is not marked in a PPT, and tables may come cell by cell. Save it as .pptx."
    )
    return draft


def _read(presentation: Any, reading: Reading) -> Draft:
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
            "\n".join([f"Speaker notes: {notes}" if notes else "", *writer.notes, *writer.comments])
        )
        writer.notes, writer.comments = [], []
    note_hidden(draft, "slides", hidden)
    writer.write_pictures(reading)
    return draft
