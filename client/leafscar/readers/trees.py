"""JSON and XML. Each value is written with its name, and the values of one record share a line."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

from lxml import etree

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft, one_line
from leafscar.readers.reading import USUAL, Reading
from leafscar.readers.web import declared_charset, write_html

_OFFICE = (
    "urn:schemas-microsoft-com:office",
    "http://schemas.microsoft.com/office",
    "urn:oasis:names:tc:opendocument",
)


class _Node(NamedTuple):
    name: str
    value: "str | list[_Node]"


def read_json(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft, data = Draft(), file.read(limits.MAX_MARKUP_BYTES + 1)
    limits.Markup().expect(len(data))
    limits.check_count(data.count(b",") + data.count(b"["), limits.MAX_NODES, "values")
    text = decode(data, encoding=reading.encoding, notice=draft.notice)
    try:  # Numbers stay as they were written, and an object keeps a name that comes twice.
        value = json.loads(text, strict=False, object_pairs_hook=_pairs, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        raise InvalidArgument(
            f"It is not JSON ({error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}). "
            "Mend that, or name it .jsonl if each line is a document."
        ) from None
    _write(draft, list(_from_json("", value)), "")
    return draft


def read_xml(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    draft, data = Draft(), limits.Markup().count(file.read(limits.MAX_MARKUP_BYTES + 1))
    text = decode(data, declared_charset(data), encoding=reading.encoding, notice=draft.notice).lstrip()
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities="internal", remove_comments=True, remove_pis=True
    )
    try:
        root: Any = etree.fromstring(text.encode(), parser)
    except etree.XMLSyntaxError as error:
        raise InvalidArgument(f"It is not well-formed XML ({error.msg}). Mend that.") from None
    if root.tag.lstrip("{").startswith(_OFFICE):
        raise InvalidArgument("It is an office file in flat XML. Save it as DOCX, XLSX or PPTX.")
    if _local(root.tag) == "html":
        write_html(draft, text, reading)
    else:
        _write(draft, [_from_xml(root)], "")
    return draft


def _pairs(pairs: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
    names = {name.lower() for name, _ in pairs}
    if "text" in names and not names.isdisjoint(("readers", "denied")):
        raise InvalidArgument(
            "It holds documents with readers of their own, and JSON is read as one document. Save it as JSONL."
        )
    return tuple(pairs)


def _from_json(name: str, value: Any) -> Iterator[_Node]:
    if isinstance(value, tuple):
        yield _Node(name, [node for pair in value for node in _from_json(*pair)])
    elif not isinstance(value, list):
        yield _Node(name, value if isinstance(value, str) else json.dumps(value))
    elif all(isinstance(each, str) for each in value):
        yield _Node(name, "; ".join(value))
    else:
        yield from (node for each in value for node in _from_json(name, each))


def _from_xml(element: Any) -> _Node:
    name = _local(element.tag)
    attributes = [_Node(_local(key), value) for key, value in element.items()]
    if len(element) and not any((text or "").strip() for text in (element.text, *(e.tail for e in element))):
        return _Node(name, [*attributes, *map(_from_xml, element)])
    text = " ".join(element.itertext()) if len(element) else element.text or ""  # Prose, with marks in it.
    details = [*attributes, *(_Node(_local(k), v) for e in element.iterdescendants() for k, v in e.items())]
    if listed := ", ".join(f"{key}: {value}" for key, value in details):
        text = f"{text} ({listed})" if text.strip() else listed
    return _Node(name, text)


def _write(draft: Draft, nodes: list[_Node], parent: str) -> None:
    """A line starts with the name of what holds its values."""
    for are_values, group in groupby(nodes, key=lambda node: isinstance(node.value, str)):
        values = []
        for name, value in group:
            if not isinstance(value, str):
                _write(draft, value, name or parent)
            elif text := one_line(value):
                values.append(f"{name}: {text}" if name else text)
        if are_values and values:
            draft.paragraph(" | ".join([parent, *values] if parent else values))


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]
