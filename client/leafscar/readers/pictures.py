"""What a document holds beside its text: pictures, charts, diagrams and other files."""

import io
import posixpath
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

from PIL import Image

from leafscar.errors import InvalidArgument
from leafscar.readers import formats
from leafscar.readers.charts import write_chart
from leafscar.readers.draft import Draft, listed
from leafscar.readers.package import Link, Package
from leafscar.readers.reading import Reading

_LEAST_WIDTH, _LEAST_PIXELS = 400, 60_000  # A smaller picture is taken for a logo or an icon.


def write_pictures(draft: Draft, pictures: Iterable[tuple[str, bytes]], reading: Reading) -> None:
    """Reads them by OCR if that is asked for, and else names those that are large enough to hold text."""
    unread = []
    for name, data in pictures:
        if (extension := large_picture(data)) is None:
            continue
        if not reading.ocr:
            unread.append(name)
            continue
        try:
            if (found := formats.read(f"picture.{extension}", io.BytesIO(data), reading)).text().strip():
                draft.enclose(f"Picture {name}", found)
        except InvalidArgument as error:
            draft.notices.append(f"Picture {name}: {error}")
    if unread:
        draft.notices.append(f"Any text in its pictures is read only with --ocr: {listed(unread)}.")


def large_picture(data: bytes) -> str | None:
    """The extension for a picture, or None for a small one."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            large = image.width >= _LEAST_WIDTH and image.width * image.height >= _LEAST_PIXELS
            return (image.format or "").lower() if large else None
    except (OSError, ValueError, Image.DecompressionBombError):
        return "unknown" if len(data) > _LEAST_PIXELS else None


def write_objects(draft: Draft, package: Package, links: Iterable[Link], reading: Reading) -> None:
    """Appends or names all that these links of an Office file lead to."""
    pictures, unread = [], []
    for target, kind in {link.target: link.kind for link in links if link.target in package}.items():
        name = posixpath.basename(target)
        if kind == "image":
            pictures.append((name, target))
        elif kind == "diagramData":
            write_shapes(draft, package.xml(target))
        elif kind == "chart" and write_chart(draft, package.xml(target)):
            continue
        elif kind in ("package", "oleObject") and formats.is_supported(name):
            member = formats.Member(name, partial(package.open, target), reading.within())
            formats.attach(draft, f"Embedded {name}", member)
        elif kind in ("package", "oleObject", "chart", "chartEx"):
            unread.append(name)
    write_pictures(draft, ((name, package.read(target)) for name, target in pictures), reading)
    if unread:
        draft.notices.append(f"Its charts and embedded objects are not read: {listed(unread)}.")


def write_shapes(draft: Draft, drawing: Any) -> None:
    """The text of a diagram, or of a sheet's text boxes."""
    paragraphs = ("".join(each.text or "" for each in p.iter("{*}t")) for p in drawing.iter("{*}p"))
    draft.paragraph("\n".join(filter(None, paragraphs)))
