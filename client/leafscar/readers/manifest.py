"""A CSV file that gives each file of an ingest its readers, its walls, its URL and its metadata."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from unicodedata import normalize

from leafscar.errors import InvalidArgument
from leafscar.readers import formats, limits
from leafscar.readers.decoding import decode
from leafscar.readers.documents import Unreadable, digest_of
from leafscar.readers.folders import File, Folder
from leafscar.readers.jsonl import may_mean_access
from leafscar.readers.labels import PUBLIC, Labels, names, readers_named

MOST_BYTES = 200 * limits.MB
_COLUMNS = ("path", "readers", "denied", "url")
_WALL = re.compile(
    r"den[yie]{1,3}(d|al)?s?\b.*|.*\b(denied|blocked|excluded|walls?|walled|screened|barred|conflicted|no access)\b.*"
)


class Manifest:
    """`common` are the labels that the command gives to every file."""

    def __init__(self, folder: Folder, common: Labels, encoding: str | None) -> None:
        self._common, self._asked = common, set[str]()
        self._rows: dict[str, list[tuple[int, list[str]]]] = {}
        self.file, self._digest, text = _load(folder, encoding)
        try:
            rows = _rows(text)
            self._columns = _columns(next(rows, (0, []))[1], has_readers=bool(common.readers))
            at = self._columns.index("path")
            for line, cells in rows:
                self._rows.setdefault(_key(cells[at] if at < len(cells) else ""), []).append((line, cells))
        except (InvalidArgument, csv.Error) as error:
            raise InvalidArgument(f"The manifest {self.file.place} cannot be used. {error}") from None

    def labels(self, file: File) -> Labels:
        """Raises `InvalidArgument` if the manifest leaves any doubt about the file."""
        self._asked |= (keys := {_key(file.name), _key(file.place)})
        if not (found := sorted(row for key in keys for row in self._rows.get(key, ()))):
            raise InvalidArgument(f"The manifest has no row for it. Add one with the path {file.name!r}.")
        labels = []
        for line, cells in found:
            try:
                labels.append(self._labels(cells))
            except InvalidArgument as error:
                raise InvalidArgument(f"Line {line:,} of the manifest: {error}") from None
            if labels[-1] != labels[0]:
                raise InvalidArgument(
                    f"Lines {found[0][0]:,} and {line:,} of the manifest disagree about it. Keep one."
                )
        return labels[0]

    def is_itself(self, file: File) -> bool:
        """A manifest that lies among its files is not one of them: it says who is walled off from what."""
        if file.size != self.file.size:
            return False
        with file.on_disk() as path:
            return digest_of(path)[0] == self._digest

    def unused(self) -> Iterator[Unreadable]:
        spare = sorted((rows[0][0], key) for key, rows in self._rows.items() if key not in self._asked)
        if spare and self._asked:  # With no files at all, their absence is the news.
            line, path = spare[0]
            cause = f"Rows that match no file: {len(spare):,}, such as {path[:200]!r} on line {line:,}."
            yield Unreadable(self.file.place, cause, partial=True, notice=True)

    def _labels(self, cells: Sequence[str]) -> Labels:
        columns, common = self._columns, self._common
        if any(cells[len(columns) :]) or len(cells) < len(columns):
            raise InvalidArgument(
                f"It has {len(cells)} cells for {len(columns)} columns. Put a value with a comma in double quotes."
            )
        row = dict(zip(columns, cells, strict=False))
        if row.pop("", ""):
            raise InvalidArgument("It has a value in a column with no name.")
        readers = _listed(row.get("readers", ""))
        if "readers" in row and not (readers or common.readers):
            raise InvalidArgument(f"Its readers are blank. Name them, or write `{PUBLIC}`.")
        given: Mapping[str, str] = {key: value for key, value in row.items() if key not in _COLUMNS}
        if "denied" not in row and (
            people := [key for key, value in given.items() if value.lower().startswith("user:")]
        ):
            raise InvalidArgument(
                f"It names a person under {people[0][:100]!r}, which is only metadata and restricts nobody. "
                "For a wall, call that column `denied`. Otherwise add an empty column of that name."
            )
        return replace(
            common,
            readers=readers_named(readers) if readers else common.readers,
            denied=[*dict.fromkeys([*common.denied, *names(_listed(row.get("denied", "")), "denied")])],
            url=row.get("url", ""),
            metadata={**common.metadata, **{key: value for key, value in given.items() if value}},
            cleared=[key for key, value in given.items() if not value],
            names_readers=bool(readers),
            names_denied="denied" in row,
        )


def _load(folder: Folder, encoding: str | None) -> tuple[File, str, str]:
    file = next(folder.files(), None) if folder.origins.source.alone else None
    if not isinstance(file, File):
        raise InvalidArgument(
            f"The manifest cannot be used. {file or 'It must be one CSV file, and be there.'}"
        )
    try:
        if formats.extension(file.name) in (".xlsx", ".xlsm", ".xls", ".ods"):
            raise InvalidArgument("It is a workbook. Save it as CSV UTF-8.")
        limits.check_size("It", file.size, MOST_BYTES)
        with file.on_disk() as path:
            return file, digest_of(path)[0], decode(path.read_bytes(), encoding=encoding)
    except (InvalidArgument, OSError) as error:
        raise InvalidArgument(f"The manifest {file.place} cannot be used. {error}") from None


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line. The delimiter is the first that the header has."""
    delimiter = found[0] if (found := re.search(r"[,;\t]", text.lstrip().partition("\n")[0])) else ","
    if re.match(r'"?sep=.\b|"?sep=."?\n', text):  # Excel's hint.
        text = text[text.index("\n") :]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield reader.line_num, stripped


def _columns(header: Sequence[str], *, has_readers: bool) -> list[str]:
    columns = [name.lower() if name.lower() in _COLUMNS else name for name in header]
    if "path" not in columns:
        raise InvalidArgument("Its first line must name the columns, and one of them must be `path`.")
    if twice := [name for name in columns if name and columns.count(name) > 1]:
        raise InvalidArgument(f"It has the column {twice[0][:100]!r} twice.")
    for name in (name for name in columns if name not in _COLUMNS):
        means_readers = "readers" not in columns and not has_readers and may_mean_access(name)
        if means_readers or _WALL.fullmatch(name.lower().replace("_", " ")):
            raise InvalidArgument(
                f"Its column {name[:100]!r} would only be metadata, which restricts nobody. "
                "The columns that do are `readers` and `denied`. Use those, or rename this one."
            )
    return columns


def _listed(cell: str) -> list[str]:
    return [name.strip() for name in re.split(r"[;；\n]", cell) if name.strip()]


def _key(path: str) -> str:
    """A path as Windows, macOS or `find` may have written it."""
    return normalize("NFC", path.replace("\\", "/").removeprefix("./"))
