"""Says where each document was read from, so that the service can tell one source's documents from another's."""

import ctypes
import hashlib
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Self

from leafscar.readers.formats import holds_many
from leafscar.v1.common_pb2 import Origin

_AT_FDCWD, _STATX_BTIME, _BTIME_OFFSET = -100, 0x800, 80


class Origins:
    """Of one path that was given. `container` and `name` are paths within the folder."""

    def __init__(self, path: PurePath, *, alone: str = "", inode: str = "") -> None:
        """`alone` is the file's name, if the path is a file's."""
        self._root = path.parent if alone else path
        self._folder, self._alone, self._inode = _digest(self._root), bool(alone), inode
        self.source = self._origin(alone, "" if holds_many(alone) else _digest(path))
        """Stands for all of its documents."""

    @classmethod
    def of_path(cls, given: Path, *, is_folder: bool) -> Self:
        if is_folder:
            return cls(Path(os.path.realpath(given)), inode=_inode(given))
        return cls(Path(os.path.realpath(given.parent), given.name), alone=given.name, inode=_inode(given))

    def of_file(self, container: str, name: str) -> Origin:
        return self._origin(container, _digest(self._root / name))

    def of_line(self, container: str, document_id: str) -> Origin:
        return self._origin(container, _digest(f"{(self._root / container).as_posix()}\0{document_id}"))

    def _origin(self, container: str, file: str) -> Origin:
        return Origin(
            folder=self._folder,
            file=file,
            container=_digest(self._root / container),
            alone=self._alone,
            inode=self._inode,
            folders=map(_digest, (self._root / container).parents),
        )


def _digest(name: PurePath | str) -> str:
    text = name.as_posix() if isinstance(name, PurePath) else name
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _inode(path: Path) -> str:
    """Inode numbers are used again, so one counts only with its time of birth. Empty where that is not kept."""
    with suppress(OSError, AttributeError):
        if born := _birth(path):
            return _digest(f"{path.stat().st_ino} {born}")
    return ""


def _birth(path: Path) -> float:
    """0 for a time in whole seconds, which an image or an archive may have given to many files."""
    if sys.platform == "linux":  # Python's `stat` lacks it there.
        found = ctypes.create_string_buffer(256)
        failed = ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found)
        if failed or not struct.unpack_from("I", found)[0] & _STATX_BTIME:
            return 0
        seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
        born = float(seconds + nanoseconds / 1e9)
    else:
        born = path.stat().st_birthtime
    return born if born % 1 else 0
