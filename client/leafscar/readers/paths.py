"""Walks files and folders, and accounts for each file as a document or as a cause."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, limits
from leafscar.readers.decoding import codec_named, decode_escaped
from leafscar.readers.documents import Found, Single, Unreadable, contents, refusal
from leafscar.readers.draft import well_formed
from leafscar.readers.ocr import check_installed
from leafscar.readers.reading import Reading
from leafscar.readers.workers import Workers, cores
from leafscar.v1.common_pb2 import Origin
from leafscar.v1.corpus_pb2 import Document

_AnyPath = str | os.PathLike[str]
_Part = Found | Single
_AHEAD = 16  # Files for each worker, so that a slow one does not idle the others.


def read_paths(
    paths: _AnyPath | Iterable[_AnyPath],
    *,
    encoding: str | None = None,
    ocr: bool = False,
    ocr_language: str = "eng",
    processes: int | None = None,
) -> Generator[Document | Unreadable]:
    """The documents in these files and folders, one at a time, in a stable order.

    A file's id is its path within the folder that was given, or its name if it was given itself.
    `encoding` is that of every text in them, in place of what is detected or declared.
    With `ocr`, Tesseract reads scans and images.
    `processes` is how many others read the files. With 0, this process reads them. The default is one for each
    core, or 0 for a single file.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    reading = Reading(None if encoding is None else codec_named(encoding), ocr, ocr_language)
    if ocr:
        check_installed(ocr_language)
    if processes is None:
        is_lone = (
            len(given) == 1 and not _is_folder(Path(given[0])) and not formats.holds_many(Path(given[0]).name)
        )
        processes = 0 if is_lone else cores()
    if processes < 0:
        raise InvalidArgument(f"Files cannot be read by {processes} processes.")
    return _distinct(_read(given, reading, processes))


def _distinct(read: Generator[tuple[Found, Origin | None]]) -> Generator[Document | Unreadable]:
    """Of two documents with one id, the first wins. If both went in, every ingest would replace each again."""
    fingerprints: dict[str, int] = {}
    with closing(read):
        for found, origin in read:
            if isinstance(found, Unreadable):
                yield found
                continue
            source, document = found
            fingerprint = hash(document.SerializeToString(deterministic=True))
            if document.id not in fingerprints:
                fingerprints[document.id] = fingerprint
                if origin:
                    document.origin.CopyFrom(origin)
                yield document
            elif fingerprints[document.id] != fingerprint:
                cause = f"An earlier document has the same id, {document.id!r}. Give each its own."
                yield Unreadable(source, cause, document.id)


def _read(
    paths: Sequence[_AnyPath], reading: Reading, processes: int
) -> Generator[tuple[Found, Origin | None]]:
    under_way: deque[tuple[Callable[[], list[Found]], Origin | None]] = deque()

    def finished(but: int) -> Iterator[tuple[Found, Origin | None]]:
        while len(under_way) > but:
            wait, origin = under_way.popleft()
            yield from ((found, origin) for found in wait())

    with closing(Workers(processes)) as workers:
        for given in paths:
            origin_of = _origins(Path(given))
            for part in _parts(given, reading):
                if isinstance(part, Single):
                    under_way.append((workers.start(part), origin_of(part.name)))
                else:  # A cause, or a line of JSONL, whose id is its own and not a place's. It waits its turn.
                    under_way.append(([part].copy, None))
                yield from finished(but=_AHEAD * processes if any(origin for _, origin in under_way) else 0)
        yield from finished(but=0)


def _origins(given: Path) -> Callable[[str], Origin]:
    """By id. A file that is given itself comes from the folder that it is in, and an archive is a folder."""
    root = Path(os.path.realpath(given if _is_folder(given) else given.parent))
    is_archive = formats.holds_many(given.name) and not _is_folder(given)
    folder = _digest(root / given.name if is_archive else root)
    return lambda name: Origin(folder=folder, file=_digest(root / name))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.as_posix().encode(errors="backslashreplace")).hexdigest()[:32]


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  # `Path.is_dir` raises for a name that is too long.


def _parts(given: _AnyPath, reading: Reading) -> Iterable[_Part]:
    if given == "":  # `Path` would take it for the current folder.
        return [Unreadable("''", "The path is empty.")]
    path = Path(given)
    return _folder(path, path, (), reading) if _is_folder(path) else _file(path, path.name, reading)


def _folder(folder: Path, root: Path, above: tuple[Path, ...], reading: Reading) -> Iterator[_Part]:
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


def _file(path: Path, name: str, reading: Reading) -> Iterator[_Part]:
    source, name = _printable(path), _printable(name)
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InvalidArgument("It is not a regular file. Save its content to one.")
        if not size:
            raise InvalidArgument("It is empty. Check the export that made it.")
        if formats.extension(name) not in formats.JSON_LINES:
            limits.check_size("The file", size, limits.MAX_FILE_BYTES)
        if formats.holds_many(name):
            with path.open("rb") as file:
                yield from contents(source, name, file, reading)
        else:
            yield Single(source, name, path.absolute(), reading)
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
