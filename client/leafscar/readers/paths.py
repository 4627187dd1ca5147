"""Walks files and folders, and accounts for each file as a document or as a cause."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, jsonl, limits
from leafscar.readers.decoding import codec_named, decode_escaped
from leafscar.readers.draft import well_formed
from leafscar.v1.corpus_pb2 import Document

# What operating systems and editors leave in a folder, beside names that start with a dot or `~$`.
_LITTER = frozenset(("thumbs.db", "desktop.ini", "__macosx", "__pycache__"))


@dataclass(frozen=True)
class Unreadable:
    """Something that did not go in."""

    source: str
    """A path, or `path:line`."""
    cause: str
    document_id: str = ""
    """Empty where it is not known, and then any document may be the one that is missing."""
    partial: bool = False
    """The document did go in, without the pages or attachments that `cause` names."""

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


_AnyPath = str | os.PathLike[str]
_Found = tuple[str, Document] | Unreadable


def read_paths(
    paths: _AnyPath | Iterable[_AnyPath], *, encoding: str | None = None
) -> Iterator[Document | Unreadable]:
    """The documents in these files and folders, one at a time, in a stable order.

    A file's id is its path within the folder that was given, or its name if it was given itself.
    `encoding` is that of every text in them, in place of what is detected or declared.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return _read(given, None if encoding is None else codec_named(encoding))


def _read(paths: Iterable[_AnyPath], encoding: str | None) -> Iterator[Document | Unreadable]:
    fingerprints: dict[str, int] = {}
    for given in paths:
        if given == "":  # `Path` would take it for the current folder.
            yield Unreadable("''", "The path is empty.")
            continue
        path = Path(given)
        for found in _folder(path, path, (), encoding) if path.is_dir() else _file(path, path.name, encoding):
            if isinstance(found, Unreadable):
                yield found
                continue
            # Were the later of two to win, each new ingest would replace both again.
            source, document = found
            fingerprint = hash(document.SerializeToString(deterministic=True))
            if document.id not in fingerprints:
                fingerprints[document.id] = fingerprint
                yield document
            elif fingerprints[document.id] != fingerprint:
                cause = f"An earlier document has the same id, {document.id!r}. Give each its own."
                yield Unreadable(source, cause, document.id)


def _folder(folder: Path, root: Path, above: tuple[Path, ...], encoding: str | None) -> Iterator[_Found]:
    try:
        if (real := folder.resolve()) in above:  # A link back up the tree.
            return
        children = sorted((path, path.is_dir()) for path in folder.iterdir())
    except OSError as error:
        yield Unreadable(_printable(folder), f"The folder cannot be listed: {error.strerror}.")
        return
    for path, is_folder in children:
        if path.name.startswith((".", "~$")) or path.name.lower() in _LITTER:
            continue
        if is_folder:
            yield from _folder(path, root, (*above, real), encoding)
        else:
            yield from _file(path, path.relative_to(root).as_posix(), encoding)


def _file(path: Path, name: str, encoding: str | None) -> Iterator[_Found]:
    source, name = _printable(path), _printable(name)
    streamed = path.suffix.lower() in formats.JSON_LINES
    # A path that does not exist may have been meant as a folder, so its ids are not known either.
    document_id = "" if streamed or not os.path.lexists(path) else name
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InvalidArgument("It is not a regular file. Save its content to one.")
        if not size:
            raise InvalidArgument("It is empty. Check the export that made it.")
        if streamed:
            yield from _records(path, source, encoding)
            return
        limits.check_size("The file", size, limits.MAX_FILE_BYTES)
        with path.open("rb") as file:
            draft = formats.read(name, file, encoding)
        yield source, draft.finish(name, default_title=Path(name).stem)
        yield from (Unreadable(source, gap, name, partial=True) for gap in draft.gaps)
    except InvalidArgument as error:
        yield Unreadable(source, str(error), document_id)
    except OSError as error:
        yield Unreadable(source, f"It cannot be read: {error.strerror}.", document_id)


def _records(path: Path, source: str, encoding: str | None) -> Iterator[_Found]:
    with path.open("rb") as file:
        for number, line in jsonl.lines(file, encoding):
            document_id = ""
            try:
                record = jsonl.parse(line)
                document_id = jsonl.id_of(record)
                yield f"{source}:{number}", jsonl.to_document(record)
            except InvalidArgument as error:
                yield Unreadable(f"{source}:{number}", str(error), document_id)


def _printable(path: Path | str) -> str:
    """A name as text, also one that an older system wrote in another encoding."""
    try:
        return decode_escaped(str(path))
    except InvalidArgument:
        return well_formed(str(path))
