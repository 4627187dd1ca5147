"""JSON Lines: a document a line, with `id` or `_id`, `text`, and maybe `title`, `metadata`, `readers`."""

import io
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.decoding import decode_escaped, not_in, wide_encoding
from leafscar.readers.draft import well_formed
from leafscar.v1.corpus_pb2 import Document

_LARGEST_EXACT_INTEGER = 2**53
_FIELDS = ("id", "_id", "title", "text", "metadata", "readers")


def lines(file: BinaryIO, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number. A line over the limit is cut just past it."""
    if encoding:
        try:
            yield from _lines(file, encoding, "strict")
        except UnicodeError:
            raise not_in(encoding) from None
    else:
        wide = wide_encoding(file.read(4096))
        file.seek(0)
        yield from _lines(file, wide or "utf-8", "replace" if wide else "surrogateescape")


def _lines(file: BinaryIO, encoding: str, errors: str) -> Iterator[tuple[int, str]]:
    with io.TextIOWrapper(file, encoding, errors) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(_longest_line() + 1), ""), 1):
            rest = line
            while rest and not rest.endswith("\n"):
                rest = stream.readline(limits.MB)
            # Files that were joined end to end have a byte-order mark at each join.
            if line.strip("\ufeff\x1a \t\n"):
                yield number, line.lstrip("\ufeff")


def parse(line: str) -> dict[str, Any]:
    """The known fields of a line's object."""
    limits.check_size("The line", len(line), _longest_line())
    try:
        record = json.loads(decode_escaped(line), strict=False)
    except json.JSONDecodeError as error:
        raise InvalidArgument(
            f"It is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}). "
            "Each line must be one whole object."
        ) from None
    except (RecursionError, ValueError):
        raise InvalidArgument("It is nested too deeply, or has a number of thousands of digits.") from None
    if not isinstance(record, dict):
        raise InvalidArgument('It is not a JSON object. Write {"id": ..., "text": ...}.')
    return known_fields(record)


def known_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    """Their names may be in any case."""
    fields = {str(key).strip().lower(): value for key, value in record.items()} | dict(record)
    return {name: fields[name] for name in _FIELDS if fields.get(name) is not None}


def id_of(record: dict[str, Any]) -> str:
    value = record.get("id", record.get("_id"))
    if type(value) not in (str, int) or value == "":
        raise InvalidArgument('It has no id. Give "id" or "_id" a string or an integer.')
    return well_formed(str(value))


def to_document(record: dict[str, Any]) -> Document:
    title, text = record.get("title", ""), record.get("text")
    metadata, readers = record.get("metadata", {}), record.get("readers", [])
    if type(title) not in (str, int, float) or not isinstance(text, str):
        raise InvalidArgument('It needs a string as "text", and as "title" if it has one.')
    if not isinstance(metadata, dict):
        raise InvalidArgument('Its "metadata" must be an object.')
    if not isinstance(readers, list) or not all(isinstance(group, str) and group for group in readers):
        raise InvalidArgument('Its "readers" must be a list of the names of groups.')
    title = well_formed(str(title))
    text = well_formed(text) if text.strip() else title  # Public sets have records that are only a title.
    if not text.strip():
        raise InvalidArgument("It holds no text.")
    limits.check_size("Its text", len(text.encode()), limits.MAX_TEXT_BYTES)
    document = Document(id=id_of(record), title=title, text=text, readers=map(well_formed, readers))
    document.metadata.update(_portable(metadata))
    return document


def _longest_line() -> int:
    return 3 * limits.MAX_TEXT_BYTES  # Escapes make a line longer than its text.


def _portable(value: Any, depth: int = 0) -> Any:
    """The value as a protobuf Struct can hold it: a number that a double would change becomes a string."""
    if depth > limits.MAX_METADATA_DEPTH:
        raise InvalidArgument(
            f"Its metadata is nested more than {limits.MAX_METADATA_DEPTH} deep. Flatten it."
        )
    match value:
        case dict():
            return {well_formed(key): _portable(item, depth + 1) for key, item in value.items()}
        case list():
            return [_portable(item, depth + 1) for item in value]
        case str():
            return well_formed(value)
        case int() if abs(value) > _LARGEST_EXACT_INTEGER:
            return str(value)
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)  # NaN is how pandas writes "missing".
    return value
