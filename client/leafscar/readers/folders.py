"""Walks a path on this machine. `stores` does the same for a URL."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

from leafscar.errors import InvalidArgument
from leafscar.readers import formats
from leafscar.readers.decoding import decode_escaped
from leafscar.readers.documents import Unreadable, refusal
from leafscar.readers.draft import well_formed
from leafscar.readers.origins import Origins


class File(NamedTuple):
    name: str
    """Its path within the folder that was given, or its name if it was given itself."""
    place: str
    """What a message calls it."""
    size: int
    on_disk: Callable[[], AbstractContextManager[Path]]
    """The file, or a copy that lasts for the block. Raises `OSError` or `InvalidArgument`."""
    modified: float = 0
    url: str = ""
    etag: str = ""
    """A store's promise that the bytes are the same. A size and a time are no such promise."""
    extension: str = ""
    """Its format, where its name does not say."""


class Folder(Protocol):
    """A folder, or a file that was given alone."""

    @property
    def origins(self) -> Origins: ...

    @property
    def is_one_document(self) -> bool: ...

    def files(self) -> Iterator[File | Unreadable]:
        """In a stable order. A cause with no document id means that any file may be missing."""


class LocalFolder:
    def __init__(self, given: str | os.PathLike[str]) -> None:
        self._given, self._root = given, Path(given)
        self._is_folder = os.path.isdir(self._root)  # noqa: PTH112  # `Path.is_dir` raises for a long name.
        self.origins = Origins.of_path(self._root, is_folder=self._is_folder)
        self.is_one_document = not (self._is_folder or formats.holds_many(self._root.name))

    def files(self) -> Iterator[File | Unreadable]:
        if self._given == "":  # `Path` takes it for the current folder.
            yield Unreadable("''", "The path is empty.")
        elif self._is_folder:
            yield from _walk(self._root, "", ())
        else:
            yield _file(self._root, self._root.name)


def _walk(folder: Path, within: str, above: tuple[Path, ...]) -> Iterator[File | Unreadable]:
    try:
        if (real := folder.resolve()) in above:  # A link back up the tree.
            return
        with os.scandir(folder) as entries:
            children = sorted((entry.name, entry.is_dir()) for entry in entries)
    except OSError as error:
        yield Unreadable(_printable(folder), f"The folder cannot be listed: {error.strerror}.")
        return
    if above and not children and folder.is_symlink():
        cause = (
            "It links to an empty folder, as to a share that is not mounted. Mount it, or remove the link."
        )
        yield Unreadable(_printable(folder), cause)
    for name, is_folder in children:
        if formats.is_litter(name):
            continue
        if is_folder:
            yield from _walk(folder / name, f"{within}{name}/", (*above, real))
        else:
            yield _file(folder / name, within + name)


def _file(path: Path, name: str) -> File | Unreadable:
    place, name = _printable(path), _printable(name)
    try:
        found = path.stat()
    except OSError as error:  # A path that is missing, or a link whose target is, may be a folder.
        return Unreadable(place, f"It cannot be read: {error.strerror}.")
    if not stat.S_ISREG(found.st_mode):
        return refusal(place, name, "It is not a regular file. Save its content to one.")
    return File(name, place, found.st_size, lambda: nullcontext(path.absolute()), found.st_mtime)


def _printable(path: Path | str) -> str:
    """A name as text, also one that an older system wrote in another encoding."""
    try:
        return decode_escaped(str(path))
    except InvalidArgument:
        return well_formed(str(path))
