"""Walks files and folders, and accounts for each file as a document or as a cause."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from unicodedata import normalize

from leafscar.errors import InvalidArgument
from leafscar.processes import cores
from leafscar.readers import formats, limits
from leafscar.readers.decoding import codec_named, decode_escaped
from leafscar.readers.documents import Found, Single, Unreadable, contents, refusal
from leafscar.readers.draft import well_formed
from leafscar.readers.ocr import check_installed
from leafscar.readers.origins import Origins
from leafscar.readers.reading import Reading
from leafscar.readers.workers import Workers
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
            id_ = document.id if document.origin.line else normalize("NFC", document.id)
            if id_ not in fingerprints:
                fingerprints[id_] = fingerprint
                if origin:
                    document.origin.MergeFrom(origin)
                yield document
            elif fingerprints[id_] != fingerprint:
                cause = f"An earlier document has the same id, {document.id!r}. Give each its own."
                yield Unreadable(source, cause, document.id)


def _read(
    paths: Sequence[_AnyPath], reading: Reading, processes: int
) -> Generator[tuple[Found, Origin | None]]:
    under_way: deque[tuple[Callable[[], list[Found]], Origin | None, bool]] = deque()

    def finished(but: int) -> Iterator[tuple[Found, Origin | None]]:
        while len(under_way) > but:
            wait, origin, _ = under_way.popleft()
            yield from ((found, origin) for found in wait())

    with closing(Workers(processes)) as workers:
        for given in paths:
            origins = Origins(Path(given), is_folder=_is_folder(Path(given)))
            for container, part in _parts(given, reading):
                if isinstance(part, Single):
                    under_way.append((workers.start(part), origins.of_file(container, part.name), True))
                else:  # A cause, or a line of JSONL. It waits its turn.
                    origin = None if isinstance(part, Unreadable) else origins.of_line(container, part[1].id)
                    under_way.append(([part].copy, origin, False))
                is_waiting = any(is_being_read for _, _, is_being_read in under_way)
                yield from finished(but=_AHEAD * processes if is_waiting else 0)
        yield from finished(but=0)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  # `Path.is_dir` raises for a name that is too long.


def _parts(given: _AnyPath, reading: Reading) -> Iterator[tuple[str, _Part]]:
    """Each with the name of the file on disk that it comes from."""
    if given == "":  # `Path` would take it for the current folder.
        yield "", Unreadable("''", "The path is empty.")
        return
    root = Path(given)
    for path in _files(root, ()) if _is_folder(root) else [root]:
        if isinstance(path, Unreadable):
            yield "", path
            continue
        name = root.name if path is root else path.relative_to(root).as_posix()
        yield from ((_printable(name), part) for part in _file(path, name, reading))


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path | Unreadable]:
    try:
        if (real := folder.resolve()) in above:  # A link back up the tree.
            return
        children = sorted((path, path.is_dir()) for path in folder.iterdir())
    except OSError as error:
        yield Unreadable(_printable(folder), f"The folder cannot be listed: {error.strerror}.")
        return
    if above and not children and folder.is_symlink():
        cause = (
            "It links to an empty folder, as to a share that is not mounted. Mount it, or remove the link."
        )
        yield Unreadable(_printable(folder), cause)
    for path, is_folder in children:
        if formats.is_litter(path.name):
            continue
        if is_folder:
            yield from _files(path, (*above, real))
        else:
            yield path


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
        # A path that is missing, or a link whose target is, may be a folder, so its ids are not known either.
        is_there = os.path.exists(path)  # noqa: PTH110  # `Path.exists` raises for a name that is too long.
        yield refusal(source, name if is_there else "", f"It cannot be read: {error.strerror}.")


def _printable(path: Path | str) -> str:
    """A name as text, also one that an older system wrote in another encoding."""
    try:
        return decode_escaped(str(path))
    except InvalidArgument:
        return well_formed(str(path))
