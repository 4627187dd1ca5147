"""Walks files and folders, and accounts for each file as a document or as a cause."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, limits
from leafscar.readers.decoding import codec_named, decode_escaped
from leafscar.readers.documents import Found, Unreadable, read_file, refusal
from leafscar.readers.draft import well_formed
from leafscar.readers.reading import Reading
from leafscar.v1.corpus_pb2 import Document

_AnyPath = str | os.PathLike[str]


def read_paths(
    paths: _AnyPath | Iterable[_AnyPath], *, encoding: str | None = None
) -> Iterator[Document | Unreadable]:
    """The documents in these files and folders, one at a time, in a stable order.

    A file's id is its path within the folder that was given, or its name if it was given itself.
    `encoding` is that of every text in them, in place of what is detected or declared.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return _read(given, Reading(encoding=None if encoding is None else codec_named(encoding)))


def _read(paths: Iterable[_AnyPath], reading: Reading) -> Iterator[Document | Unreadable]:
    fingerprints: dict[str, int] = {}
    for given in paths:
        if given == "":  # `Path` would take it for the current folder.
            yield Unreadable("''", "The path is empty.")
            continue
        path = Path(given)
        for found in _folder(path, path, (), reading) if path.is_dir() else _file(path, path.name, reading):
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


def _folder(folder: Path, root: Path, above: tuple[Path, ...], reading: Reading) -> Iterator[Found]:
    try:
        if (real := folder.resolve()) in above:  # A link back up the tree.
            return
        children = sorted((path, path.is_dir()) for path in folder.iterdir())
    except OSError as error:
        yield Unreadable(_printable(folder), f"The folder cannot be listed: {error.strerror}.")
        return
    for path, is_folder in children:
        if formats.is_litter(path.name):
            continue
        if is_folder:
            yield from _folder(path, root, (*above, real), reading)
        else:
            yield from _file(path, path.relative_to(root).as_posix(), reading)


def _file(path: Path, name: str, reading: Reading) -> Iterator[Found]:
    source, name = _printable(path), _printable(name)
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InvalidArgument("It is not a regular file. Save its content to one.")
        if not size:
            raise InvalidArgument("It is empty. Check the export that made it.")
        if formats.extension(name) not in formats.JSON_LINES:
            limits.check_size("The file", size, limits.MAX_FILE_BYTES)
        with path.open("rb") as file:
            yield from read_file(source, name, file, reading)
    except InvalidArgument as error:
        yield refusal(source, name, str(error))
    except OSError as error:
        # A path that does not exist may have been meant as a folder, so its ids are not known either.
        yield refusal(source, name if os.path.lexists(path) else "", f"It cannot be read: {error.strerror}.")


def _printable(path: Path | str) -> str:
    """A name as text, also one that an older system wrote in another encoding."""
    try:
        return decode_escaped(str(path))
    except InvalidArgument:
        return well_formed(str(path))
