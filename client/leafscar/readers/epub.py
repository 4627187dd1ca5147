"""EPUB: its chapters in reading order, each as the HTML that it is."""

import posixpath
from typing import BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft, listed
from leafscar.readers.package import Package, beside
from leafscar.readers.pictures import write_pictures
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.web import write_html

_SEALS = "META-INF/encryption.xml"


def read_epub(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    package, draft = Package(file), Draft()
    main = package.xml("META-INF/container.xml").find(".//{*}rootfile").get("full-path")
    book = package.xml(main)
    items = {
        item.get("id"): (beside(main, item.get("href")), item.get("media-type", ""))
        for item in book.iter("{*}item")
    }
    chapters = dict.fromkeys(items[each.get("idref")][0] for each in book.iter("{*}itemref"))
    sealed = package.xml(_SEALS).iter("{*}CipherReference") if _SEALS in package else ()
    if any(each.get("URI") in chapters for each in sealed):  # Fonts are often sealed in a book that is open.
        raise InvalidArgument("It is encrypted with DRM. Get a copy without.")

    def parts(kind: str) -> list[str]:
        return [
            part for part, media_type in items.values() if media_type.startswith(kind) and part in package
        ]

    draft.title = book.findtext(".//{*}title", "")
    css = "\n".join(package.markup(part).decode(errors="replace") for part in parts("text/css"))
    for chapter in filter(package.__contains__, chapters):
        write_html(draft, decode(package.markup(chapter), "utf-8", notice=draft.notice), reading, css=css)
    if missing := [chapter for chapter in chapters if chapter not in package]:
        draft.gaps.append(f"Chapters are missing from the file: {listed(missing)}.")
    write_pictures(
        draft, ((posixpath.basename(part), package.read(part)) for part in parts("image/")), reading
    )
    return draft
