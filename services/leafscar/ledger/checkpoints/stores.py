"""Where files are published. Each is written once and never changed, so a store can be write-once storage."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from heapq import merge
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from leafscar.errors import Unavailable
from leafscar.record.format import short_id

T = TypeVar("T")

MOST_BYTES = 1 << 26
"""The most bytes that are read from one file."""
_THREADS = ThreadPoolExecutor(16, "store")


class Unpublished(Unavailable):
    """The folder or the bucket cannot be written, or cannot be read."""


async def in_store_thread(use: Callable[..., T], *arguments: Any) -> T:
    """Calls a store in a dedicated thread pool, so that a hung store cannot use up the threads that searches need."""
    return await asyncio.get_running_loop().run_in_executor(_THREADS, use, *arguments)


class File(NamedTuple):
    name: str
    versions: Sequence[Callable[[], bytes]]
    """A reader for each version, oldest first. We write one version, and other writers to a bucket may add more."""
    hidden: bool = False
    """Someone has put a delete marker or another version over the first, so a plain read would miss it."""


class BlobStore(Protocol):
    """Names are paths with slashes, and a `folder` is empty or ends in one. Use `in_store_thread`."""

    def folders(self, folder: str) -> list[str]:
        """The folders directly inside `folder`, in order."""

    def files(self, folder: str, after: str = "") -> Iterator[File]:
        """The files at any depth whose names sort after `after`, in order."""

    def write_once(self, name: str, data: bytes) -> None:
        """Replicas that race write the same statement, so it does not matter which write wins."""


class ArchiveStore(BlobStore, Protocol):
    def file(self, name: str) -> File | None: ...

    def replace(self, name: str, data: bytes) -> None:
        """Writes a file that is not locked, and leaves nothing of its earlier versions."""


@dataclass(frozen=True)
class Folder:
    path: Path
    most_bytes: int = MOST_BYTES

    def __str__(self) -> str:
        return str(self.path)

    def folders(self, folder: str) -> list[str]:
        return [name for name in self._listing(folder) if name.endswith("/")]

    def files(self, folder: str, after: str = "") -> Iterator[File]:
        for name in self._listing(folder):
            if not name.endswith("/"):
                if name > after:
                    yield File(name, [partial(self._read, name)])
            elif name >= after[: len(name)]:
                yield from self.files(name, after)

    def file(self, name: str) -> File | None:
        return (
            File(name, [partial(self._read, name)])
            if name in self._listing(name.rpartition("/")[0] + "/")
            else None
        )

    def write_once(self, name: str, data: bytes) -> None:
        if not os.access(self.path / name, os.F_OK):
            self._write(name, f".{short_id()}", data)

    def replace(self, name: str, data: bytes) -> None:
        self._write(name, f".{Path(name).name}", data)  # So a draft that a crash left is replaced too.

    def _write(self, name: str, draft_name: str, data: bytes) -> None:
        path = self.path / name
        draft = path.with_name(draft_name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as out:
                out.write(data)
                out.flush()
                os.fsync(out.fileno())
            draft.replace(path)
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
        except OSError as error:
            raise Unpublished(
                f"Cannot publish to {path.parent}: {error.strerror}. Let the service write there."
            ) from None

    def _listing(self, folder: str) -> list[str]:
        try:
            with os.scandir(self.path / folder) as entries:
                return sorted(
                    folder + e.name + ("/" if e.is_dir() else "")
                    for e in entries
                    if not e.name.startswith(".")
                )
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise self._unreadable(folder, error) from None

    def _read(self, name: str) -> bytes:
        try:
            with (self.path / name).open("rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, self.most_bytes))
        except OSError as error:
            raise self._unreadable(name, error) from None

    def _unreadable(self, name: str, error: OSError) -> Unpublished:
        return Unpublished(f"Cannot read {self.path / name}: {error.strerror}. Let the service read there.")


@dataclass(frozen=True)
class Mirrored:
    """Reads the union of several stores. Writes go to them in order, so the first store never lags the others."""

    stores: Sequence[BlobStore]

    def __str__(self) -> str:
        return " and ".join(map(str, self.stores))

    def folders(self, folder: str) -> list[str]:
        return sorted({name for store in self.stores for name in store.folders(folder)})

    def files(self, folder: str, after: str = "") -> Iterator[File]:
        by_name = attrgetter("name")
        listings = (store.files(folder, after) for store in self.stores)
        for name, group in groupby(merge(*listings, key=by_name), by_name):
            copies = list(group)
            versions = [version for copy in copies for version in copy.versions]
            yield File(name, versions, any(copy.hidden for copy in copies))

    def write_once(self, name: str, data: bytes) -> None:
        for store in self.stores:
            store.write_once(name, data)


def lacking(source: BlobStore, target: BlobStore) -> Iterator[File]:
    """The files in `source` that `target` does not have."""
    theirs = (file.name for file in target.files(""))
    name: str | None = ""
    for file in source.files(""):
        while name is not None and name < file.name:
            name = next(theirs, None)
        if name != file.name:
            yield file
