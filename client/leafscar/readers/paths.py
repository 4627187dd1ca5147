"""From paths and URLs to documents."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from leafscar.errors import InvalidArgument
from leafscar.readers.decoding import codec_named
from leafscar.readers.files import Files
from leafscar.readers.folders import Folder, LocalFolder
from leafscar.readers.labels import Labels, names
from leafscar.readers.manifest import Manifest
from leafscar.readers.ocr import check_installed
from leafscar.readers.reading import Reading
from leafscar.readers.stores import Store, is_url

_AnyPath = str | os.PathLike[str]


def read_paths(
    paths: _AnyPath | Iterable[_AnyPath],
    *,
    readers: str | Iterable[str] = (),
    denied: str | Iterable[str] = (),
    metadata: Mapping[str, Any] | None = None,
    manifest: _AnyPath | None = None,
    encoding: str | None = None,
    ocr: bool = False,
    ocr_language: str = "eng",
    processes: int | None = None,
) -> Files:
    """The documents in these files and folders, one at a time, in a stable order. A path may be a store's URL.

    A file's id is its path within the folder that was given, or its name if it was given itself.
    `readers`, `denied` and `metadata` go to every document, and a `manifest` gives each file its own.
    `encoding` is that of every text in them, in place of what is detected or declared.
    With `ocr`, Tesseract reads scans and images.
    `processes` is how many others read the files. With 0, this process reads them. The default is one for each
    core, or 0 for a single file.
    """
    if processes is not None and processes < 0:
        raise InvalidArgument(f"Files cannot be read by {processes} processes.")
    folders = [*map(_folder, [paths] if isinstance(paths, str | os.PathLike) else paths)]
    reading = reading_with(encoding, ocr=ocr, ocr_language=ocr_language)
    labels = Labels(names(readers), names(denied, "denied"), metadata=dict(metadata or {}))
    rows = None if manifest is None else Manifest(_folder(manifest), labels, reading.encoding)
    return Files(folders, reading, labels, rows, processes)


def reading_with(encoding: str | None, *, ocr: bool, ocr_language: str) -> Reading:
    if ocr:
        check_installed(ocr_language)
    return Reading(None if encoding is None else codec_named(encoding), ocr, ocr_language)


def _folder(given: _AnyPath) -> Folder:
    return Store(str(given)) if is_url(given) else LocalFolder(given)
