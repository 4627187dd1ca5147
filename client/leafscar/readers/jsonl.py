"""JSON Lines: a document a line, with `id` or `_id`, `text`, and maybe `title`, `metadata`, `readers`, `denied`."""

import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, BinaryIO

from leafscar.errors import InvalidArgument
from leafscar.readers import limits
from leafscar.readers.decoding import decode_escaped, not_in, wide_encoding
from leafscar.readers.draft import well_formed
from leafscar.v1.corpus_pb2 import Document

_LARGEST_EXACT_INTEGER = 2**53
_FIELDS = ("id", "_id", "title", "text", "metadata", "readers", "denied")
_ACCESS = ("readers", "denied")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ACCESS_WORD = re.compile(
    r"(acl|group|role|team|member|owner|principal|viewer|audience|grant(ee)?|perm|right|wall|tenant|scope)s?"
    r"|users|read(able|ers?)?|access(ible)?|auth([nz]|ori[sz].*)?|secur(e|ity)|secret|shar(ed?|ing)|hidden|internal"
    r"|public|priva(te|cy)|rbac|clearance|classifi(ed|cation)|can|who|only|block(ed)?|exclude[ds]?"
    r"|(reader|(dis)?allow|den[yi]|permi[st]|restrict|visib|confidential|sensitiv|privileg|entitle|forbid).*"
    r"|.*(readers|groups|(white|black|block)list)"
)
_NOT_TYPOS = ("header", "headers", "leaders", "renders", "traders")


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
    """A line's object."""
    limits.check_size("The line", len(line), _longest_line())
    try:
        record = json.loads(decode_escaped(line), strict=False, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InvalidArgument(
            f"It is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}). "
            "Each line must be one whole object."
        ) from None
    except (RecursionError, ValueError):
        raise InvalidArgument("It is nested too deeply, or has a number of thousands of digits.") from None
    if not isinstance(record, dict):
        raise InvalidArgument('It is not a JSON object. Write {"id": ..., "text": ...}.')
    return record


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON lets the last of two fields of one name win. Here `readers` or `denied` is then a null, which is refused."""
    found = dict(pairs)
    if len(found) < len(pairs):
        found |= {name: None for name, value in pairs if name in _ACCESS and value != found[name]}
    return found


def known_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    """Their names may be in any case. A null counts as absent, except as `readers` or `denied`."""
    fields = {str(key).strip().lower(): value for key, value in record.items()} | dict(record)
    return {
        name: fields[name]
        for name in _FIELDS
        if name in fields and (fields[name] is not None or name in _ACCESS)
    }


def check_other_fields(record: Mapping[str, Any]) -> None:
    """Other fields are ignored, but one that may be meant to restrict the document must not be."""
    names = [str(key).strip().lower() for key in record]
    if twice := next((name for name in _ACCESS if names.count(name) > 1), None):
        raise InvalidArgument(f'It has "{twice}" twice, in different spellings. Keep one.')
    others = {key: record[key] for key, name in zip(record, names, strict=True) if name not in _FIELDS}
    if found := next(filter(may_mean_access, _names_in(others)), None):
        raise InvalidArgument(
            f'It has the field {found[:100]!r}, which may be meant to restrict it, but only "readers" and "denied" do. '
            'List the groups that may read it as "readers", and remove that field or rename it.'
        )


def _names_in(fields: Mapping[str, Any], depth: int = 0) -> Iterator[str]:
    for name, value in fields.items():
        yield str(name)
        if isinstance(value, Mapping) and depth < limits.MAX_METADATA_DEPTH:
            yield from _names_in(value, depth + 1)


@lru_cache(maxsize=1000)
def may_mean_access(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name[:200])]
    return any(_ACCESS_WORD.fullmatch(word) or _is_typo(word) for word in words)


def _is_typo(word: str) -> bool:
    return word not in _NOT_TYPOS and SequenceMatcher(None, word, "readers").ratio() >= 0.8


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
        raise InvalidArgument(
            'Its "readers" must be one list of the names of groups. For a public document, leave the field out.'
        )
    denied = record.get("denied", [])
    if not isinstance(denied, list) or not all(isinstance(name, str) and name for name in denied):
        raise InvalidArgument('Its "denied" must be one list of the names of groups or people.')
    title = well_formed(str(title))
    text = well_formed(text) if text.strip() else title  # Public sets have records that are only a title.
    if not text.strip():
        raise InvalidArgument("It holds no text.")
    limits.check_size("Its text", len(text.encode()), limits.MAX_TEXT_BYTES)
    document = Document(id=id_of(record), title=title, text=text, readers=map(well_formed, readers))
    if "denied" in record:
        document.denied[:], document.origin.names_denied = map(well_formed, denied), True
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
