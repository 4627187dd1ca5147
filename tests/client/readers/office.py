"""Writes the office files that no library at hand does."""

import io
import struct
import zipfile
from datetime import UTC, datetime

from PIL import Image

_ODF = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for prefix, name in {
        **{n: n for n in ("office", "style", "text", "table")},
        "fo": "xsl-fo-compatible",
        "draw": "drawing",
        "presentation": "presentation",
    }.items()
)
_END, _FREE, _OF_TABLE, _SECTOR, _SMALL_SECTOR = 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFD, 512, 64


def zipped(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edited(content, part, old, new):
    parts = unzipped(content)
    assert old in parts[part]
    return zipped(parts | {part: parts[part].replace(old, new)})


def picture(width=800, height=300):
    Image.new("L", (width, height), 220).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def opendocument(kind, body, styles=""):
    """`kind` is `text`, `spreadsheet` or `presentation`."""
    content = (
        f'<office:document-content {_ODF} xmlns:dc="http://purl.org/dc/elements/1.1/">'
        f"<office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document-content>"
    )
    return zipped({"mimetype": f"application/vnd.oasis.opendocument.{kind}", "content.xml": content})


def epub(chapters, css=""):
    """The chapters are listed against the order in which they are read."""
    names = [f"c{number}" for number in range(len(chapters))]
    items = "".join(
        f'<item id="{n}" href="{n}.xhtml" media-type="application/xhtml+xml"/>' for n in reversed(names)
    )
    spine = "".join(f'<itemref idref="{name}"/>' for name in names)
    book = (
        '<package xmlns="http://www.idpf.org/2007/opf"><metadata><title>Handbook</title></metadata><manifest>'
        f'{items}<item id="s" href="s.css" media-type="text/css"/></manifest><spine>{spine}</spine></package>'
    )
    pages = (f"<html><head><title/></head><body>{chapter}</body></html>" for chapter in chapters)
    return zipped({
        "META-INF/container.xml": '<container><rootfiles><rootfile full-path="b/b.opf"/></rootfiles></container>',
        "b/b.opf": book,
        "b/s.css": css,
        **{f"b/{name}.xhtml": page for name, page in zip(names, pages, strict=True)},
    })  # fmt: skip


def msg_storage(properties, header=8, **children):
    """A message, a recipient or an attachment, from its properties by their ids."""
    streams, table = {}, bytes(header)
    for key, value in properties.items():
        match value:
            case int():
                table += struct.pack("<HHIq", 0x03, key, 0, value)
            case datetime():
                ticks = int((value - datetime(1601, 1, 1, tzinfo=UTC)).total_seconds()) * 10**7
                table += struct.pack("<HHIq", 0x40, key, 0, ticks)
            case bytearray():  # A string in a code page.
                streams[f"__substg1.0_{key:04X}001E"] = bytes(value)
                table += struct.pack("<HHIq", 0x1E, key, 0, len(value))
            case _:
                kind, data = (0x1F, value.encode("utf-16-le")) if isinstance(value, str) else (0x102, value)
                streams[f"__substg1.0_{key:04X}{kind:04X}"] = data
                table += struct.pack("<HHIq", kind, key, 0, len(data))
    for kind, storages in children.items():
        streams |= {f"__{kind}_version1.0_#{n:08X}": storage for n, storage in enumerate(storages)}
    return streams | {"__properties_version1.0": table}


def compound_file(root):
    """An OLE file of nested dicts, whose streams are each under 4,096 bytes."""
    entries, small, small_table = [], bytearray(), []

    def enter(name, content):
        entries.append(
            entry := {"name": name, "kind": 1, "next": _FREE, "child": _FREE, "start": 0, "size": 0}
        )
        number = len(entries) - 1
        if isinstance(content, dict):
            for child in content.items():
                earlier, entry["child"] = entry["child"], enter(*child)
                entries[entry["child"]]["next"] = earlier
        else:
            entry |= {
                "kind": 2,
                "start": _chain(small, small_table, content, _SMALL_SECTOR),
                "size": len(content),
            }
        return number

    enter("Root Entry", root)
    body, table = bytearray(), []
    entries[0] |= {"kind": 5, "start": _chain(body, table, bytes(small), _SECTOR), "size": len(small)}
    small_start = _chain(body, table, _packed(small_table), _SECTOR)
    directory = _chain(body, table, b"".join(_entry(**entry) for entry in entries), _SECTOR)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H6x10I", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, directory, 0, 4096, small_start,
        len(_packed(small_table)) // _SECTOR, _END, 0, len(table),
    )  # fmt: skip
    return header.ljust(_SECTOR, b"\xff") + body + _packed([*table, _OF_TABLE])


def _chain(body, table, data, size):
    start, count = len(table), -(-len(data) // size)
    body += data.ljust(count * size, b"\0")
    table += [*range(start + 1, start + count), _END][:count]
    return start if count else _END


def _packed(table):
    return struct.pack(f"<{len(table)}I", *table) + b"\xff" * (-4 * len(table) % _SECTOR)


def _entry(name, kind, next, child, start, size):
    return struct.pack(
        "<64sHBB3I36xIQ",
        name.encode("utf-16-le"),
        2 * len(name) + 2,
        kind,
        1,
        _FREE,
        next,
        child,
        start,
        size,
    )
