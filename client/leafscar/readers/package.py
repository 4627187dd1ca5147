"""The ZIP package of an Office, OpenDocument or EPUB file: its parts, and the links between them."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from lxml import etree

from leafscar.readers import limits

# Strict Open XML differs from the usual kind in its namespaces.
_STRICT = (b"wordprocessingml/main", b"officeDocument/relationships", b"officeDocument/math")
_CHUNK_BYTES = 1 << 16
_PARSING: dict[str, Any] = {
    "resolve_entities": False,
    "remove_comments": True,
    "remove_pis": True,
    "huge_tree": True,
}
LINK_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


class Link(NamedTuple):
    id: str
    kind: str
    """The last word of the relationship's type, such as `styles`."""
    target: str


class Package:
    def __init__(self, file: BinaryIO) -> None:
        limits.check_package(file)
        self._zip = zipfile.ZipFile(file)
        self._entries = {_key(entry.filename): entry for entry in self._zip.infolist()}
        self._markup, self._streamed_tags = limits.Markup(), 0

    def __contains__(self, part: str) -> bool:
        return _key(part) in self._entries

    def __iter__(self) -> Iterator[str]:
        return (entry.filename for entry in self._entries.values())

    def read(self, part: str) -> bytes:
        entry = self._entries[_key(part)]
        with self._zip.open(entry) as file:
            return file.read(entry.file_size)

    def open(self, part: str) -> BinaryIO:
        return io.BytesIO(self.read(part))

    def markup(self, part: str) -> bytes:
        """A part that is to be parsed whole. The limits are on all such parts together."""
        self._markup.expect(self._entries[_key(part)].file_size)
        return self._markup.count(self.read(part))

    def xml(self, part: str) -> Any:
        data = self.markup(part).lstrip()
        for name in _STRICT:
            usual = b"http://schemas.openxmlformats.org/" + name.replace(b"/", b"/2006/")
            data = data.replace(b'"http://purl.oclc.org/ooxml/%s"' % name, b'"%s"' % usual)
        return etree.fromstring(data, etree.XMLParser(**_PARSING))

    def stream(self, part: str, *tags: str) -> Iterator[Any]:
        """The elements with these tags, in a part too large to hold. Each is soon let go."""
        for chunk in self.chunks(part):
            self._streamed_tags += limits.tags_in(chunk)
            limits.check_count(self._streamed_tags, limits.MAX_STREAMED_TAGS, "tags")
        return self._elements(part, tags)

    def _elements(self, part: str, tags: tuple[str, ...]) -> Iterator[Any]:
        parser, held = etree.XMLPullParser(tag=tags, **_PARSING), limits.Markup()
        for chunk in self.chunks(part):
            parser.feed(held.count(chunk))
            elements: list[Any] = [element for _, element in parser.read_events()]
            yield from elements
            if elements:
                held = limits.Markup()
            for element in elements[:-1]:  # The parser may still be adding to the last one's tail.
                element.getparent().remove(element)
            for element in elements[-1:]:
                element.clear()
        parser.close()

    def chunks(self, part: str) -> Iterator[bytes]:
        """A large part in pieces, each of which ends between two tags."""
        with self._zip.open(self._entries[_key(part)]) as file:
            rest = b""
            while chunk := file.read(_CHUNK_BYTES):
                whole, end, rest = (rest + chunk).rpartition(b">") if b">" in chunk else (rest, b"", chunk)
                yield whole + end

    def links(self, part: str = "", kind: str = "") -> list[Link]:
        """From a part, or from the package itself, to other parts. Some may not be there."""
        folder, name = posixpath.split(part)
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in self:
            return []
        links = (
            Link(
                each.get("Id"), each.get("Type", "").rpartition("/")[2], beside(part, each.get("Target", ""))
            )
            for each in self.xml(listing)
            if each.get("TargetMode") != "External"
        )
        return [link for link in links if kind in ("", link.kind)]

    def linked(self, part: str, kind: str) -> list[Any]:
        """The parts of one kind that a part links to, and that are there."""
        return [self.xml(link.target) for link in self.links(part, kind) if link.target in self]

    def main(self) -> str:
        return self.links(kind="officeDocument")[0].target

    def title(self) -> str:
        return "".join(core.findtext("{*}title") or "" for core in self.linked("", "core-properties"))


def beside(part: str, target: str) -> str:
    """The part that a reference within `part` means."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(part), target.replace("\\", "/")))[1:]


def _key(part: str) -> str:
    return unquote(part).replace("\\", "/").lstrip("/").lower()
