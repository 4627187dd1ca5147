"""Walks a URL, such as `s3://bucket/folder` or `smb://server/share/folder`, through fsspec."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from leafscar.distribution import extra
from leafscar.errors import InvalidArgument, LeafscarError
from leafscar.readers import formats
from leafscar.readers.documents import Unreadable
from leafscar.readers.folders import File
from leafscar.readers.origins import Origins

_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][a-zA-Z0-9]+)://(?P<login>[^/]*@)?(?P<host>[^/]*)(?P<path>.*)", re.DOTALL
)
_EXTRAS = {"s3": "s3", "smb": "smb", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
_DEEPEST = 100  # A share does not say which of its folders are links back up the tree.

Info = dict[str, Any]


def is_url(given: object) -> bool:
    return isinstance(given, str) and bool(_URL.fullmatch(given))


class Store:
    def __init__(self, given: str) -> None:
        url = _URL.fullmatch(given)
        assert url
        self._scheme = url["scheme"].lower()
        if self._scheme not in _EXTRAS:
            raise InvalidArgument(
                f"Files cannot come from {self._scheme}://. Use s3://, smb://, gs:// or az://."
            )
        if "@" in url["path"] and not re.fullmatch(r"[^:]*(:\d+)?|\[.*", url["host"]):
            raise InvalidArgument(
                "The URL's password has a slash in it. Give it in FSSPEC_SMB_PASSWORD instead."
            )
        path = url["path"].rstrip("/")
        self._url = f"{self._scheme}://{url['login'] or ''}{url['host']}{path}"
        self._server, self._path = f"{self._scheme}://{url['host'].lower()}", path
        """Without the login, so they can be shown and recorded."""

    @property
    def origins(self) -> Origins:
        root = PurePosixPath(self._server + self._path)
        return Origins(root, alone=root.name) if self._lone_file else Origins(root)

    @property
    def is_one_document(self) -> bool:
        return bool(self._lone_file) and not formats.holds_many(self._path)

    def files(self) -> Iterator[File | Unreadable]:
        if isinstance(self._root, str):
            yield Unreadable(self._server + self._path, self._root)
        elif self._lone_file:
            yield self._file(self._lone_file, self._path.rpartition("/")[2], self._path)
        else:
            yield from self._walk(self._root["name"].rstrip("/") + "/", "")

    @cached_property
    def _system(self) -> tuple[Any, str]:
        """The file system, and the path in it."""
        with extra(_EXTRAS[self._scheme]):
            import fsspec

            if self._scheme == "s3":
                from leafscar.readers.s3 import S3FileSystem

                return S3FileSystem(skip_instance_cache=True), self._url.removeprefix("s3://")
            try:
                fsspec.get_filesystem_class(self._scheme)
            except ImportError as error:
                raise error.__cause__ or error from None
        # By default, reading a file on a share locks out the people who work on it.
        options = {"share_access": "rwd", "register_session_retries": 1} if self._scheme == "smb" else {}
        system, path = fsspec.url_to_fs(self._url, skip_instance_cache=True, **options)
        return system, self._path if self._scheme == "smb" else path

    @cached_property
    def _root(self) -> Info | str:
        """What the URL names, or why that is not known."""
        try:
            with _reaching():
                system, path = self._system
                return dict(system.info(path))
        except InvalidArgument as error:
            return str(error)

    @property
    def _lone_file(self) -> Info | None:
        return self._root if not isinstance(self._root, str) and self._root["type"] == "file" else None

    def _walk(self, folder: str, within: str) -> Iterator[File | Unreadable]:
        try:
            if within.count("/") > _DEEPEST:
                raise InvalidArgument(
                    f"It is over {_DEEPEST} folders deep, as a link back up the tree would be."
                )
            with _reaching():
                children = sorted(self._system[0].ls(folder, detail=True), key=lambda info: info["name"])
        except InvalidArgument as error:
            yield Unreadable(f"{self._server}{self._path}/{within}", str(error))
            return
        for info in children:
            name = info["name"].removeprefix(folder).removesuffix("/")
            if len(info["name"]) <= len(folder) or formats.is_litter(
                name
            ):  # A bucket may list the folder itself.
                continue
            if info["type"] == "directory":
                yield from self._walk(f"{folder}{name}/", f"{within}{name}/")
            else:
                yield self._file(info, within + name, f"{self._path}/{within}{name}")

    def _file(self, info: Info, name: str, path: str) -> File:
        modified = info.get("mtime") or info.get("last_modified") or 0
        return File(
            name,
            self._server + path,
            info["size"],
            partial(self._copy, info["name"]),
            modified.timestamp() if isinstance(modified, datetime) else modified,
            self._server + quote(path),
            info.get("etag") or "",
        )

    @contextmanager
    def _copy(self, path: str) -> Iterator[Path]:
        with TemporaryDirectory(prefix="leafscar-") as folder:  # Only its owner can open it.
            with _reaching():
                self._system[0].get_file(path, str(copy := Path(folder, "copy")))
            yield copy


@contextmanager
def _reaching() -> Iterator[None]:
    """Each store's library has errors of its own, and the other files must go in."""
    try:
        yield
    except LeafscarError:
        raise
    except Exception as error:
        raise InvalidArgument(
            f"It cannot be read: {str(error).rstrip('.') or type(error).__name__}."
        ) from error
