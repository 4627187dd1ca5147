"""Reads folders' files on every core, and accounts for each as a document or as a cause."""

import json
from collections import deque
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from leafscar.errors import InvalidArgument
from leafscar.processes import cores
from leafscar.readers import formats, limits
from leafscar.readers.documents import Found, Single, Unreadable, contents, digest_of, refusal
from leafscar.readers.folders import File, Folder
from leafscar.readers.labels import Labels
from leafscar.readers.manifest import Manifest
from leafscar.readers.origins import Origins
from leafscar.readers.reading import Reading
from leafscar.readers.release import reader_name
from leafscar.readers.workers import Workers
from leafscar.v1.common_pb2 import Origin, Source
from leafscar.v1.corpus_pb2 import Document

_AHEAD = 32  # Jobs for each worker, so that a slow one does not idle the others.
_LAST_SECOND = 253_402_300_799  # Of the year 9999, where protobuf's times end.


class Unchanged(NamedTuple):
    """A file that was not read, because the corpus has what it gives."""

    id: str
    source: Origin
    sha256: str


Item = Document | Unreadable | Unchanged


class _Job(NamedTuple):
    """A part of a file, which waits its turn."""

    wait: Callable[[], Sequence[Found | Unchanged]]
    is_being_read: bool = False


@dataclass
class Files:
    """An iterator of `Document`s and `Unreadable`s. `Client.ingest` also has it pass over unchanged files."""

    folders: Sequence[Folder]
    reading: Reading
    labels: Labels
    manifest: Manifest | None = None
    processes: int | None = None
    on_item: Callable[[Item], None] = lambda _: None
    _known: Container[str] = ()
    _prefix: str | None = None
    _overruled: int = 0
    """How many documents kept readers of their own, in place of those that they were given."""
    _copies: set[ExitStack] = field(default_factory=set)

    def __iter__(self) -> "Files":
        return self

    def __next__(self) -> Document | Unreadable:
        return next(item for item in self._items if not isinstance(item, Unchanged))

    def close(self) -> None:
        self._items.close()

    def sources(self) -> list[Origin]:
        return [folder.origins.source for folder in self.folders]

    def passing_over(self, fingerprints: Container[str], prefix: str) -> Iterator[Item]:
        """Only these documents get fingerprints, since a caller who iterates may change what it is given."""
        self._known, self._prefix = fingerprints, prefix
        return self._items

    @cached_property
    def _items(self) -> Generator[Item]:
        with closing(self._read()) as found:
            for item in _distinct(found):
                self.on_item(item)
                yield item

    def _read(self) -> Generator[Found | Unchanged]:
        processes, jobs, being_read = self.processes, deque[_Job](), 0
        if processes is None:
            processes = 0 if len(self.folders) == 1 and self.folders[0].is_one_document else cores()
        try:
            with closing(Workers(processes)) as workers:
                for job in (job for folder in self.folders for job in self._jobs(folder, workers)):
                    jobs.append(job)
                    being_read += job.is_being_read
                    while len(jobs) > (_AHEAD * processes if being_read else 0):
                        being_read -= jobs[0].is_being_read
                        yield from jobs.popleft().wait()
                for job in jobs:
                    yield from job.wait()
        finally:
            for copy in self._copies:
                copy.close()
        if self.manifest:
            yield from self.manifest.unused()
        if self._overruled:
            cause = f"They were not applied to documents with readers of their own: {self._overruled:,}."
            yield Unreadable("The given readers", cause, partial=True, notice=True)

    def _jobs(self, folder: Folder, workers: Workers) -> Iterator[_Job]:
        for file in folder.files():
            if isinstance(file, Unreadable):
                yield _ready(file)
                continue
            self._copies.add(copy := ExitStack())
            labels = None
            try:
                if not (self.manifest and self.manifest.is_itself(file)):
                    labels = self.manifest.labels(file) if self.manifest else self.labels
                    yield from self._jobs_of(file, labels, folder.origins, copy, workers)
            except (InvalidArgument, OSError) as error:
                cause = f"It cannot be read: {error.strerror}." if isinstance(error, OSError) else str(error)
                unread = replace(refusal(file.place, file.name, cause), lacks_readers=labels is None)
                whole = Document(origin=folder.origins.of_file(file.name, file.name))
                yield _ready(self._labelled(unread, whole, labels) if labels else unread)
            yield _Job(partial(self._discard, copy))

    def _discard(self, copy: ExitStack) -> list[Found]:
        self._copies.remove(copy)
        copy.close()
        return []

    def _jobs_of(
        self, file: File, labels: Labels, origins: Origins, copy: ExitStack, workers: Workers
    ) -> Iterator[_Job]:
        if not file.size:
            raise InvalidArgument("It is empty. Check the export that made it.")
        if formats.extension(file.name) not in formats.JSON_LINES:
            limits.check_size("The file", file.size, limits.MAX_FILE_BYTES)

        def fingerprint(name: str, content: str) -> str:
            if self._prefix is None:
                return ""
            reading, source = self.reading, origins.source
            how = self._reader, reading.encoding, reading.ocr, reading.ocr_language, vars(labels)
            what = source.folder, source.container, self._prefix, name, content, file.url
            return sha256(json.dumps([how, what], sort_keys=True).encode()).hexdigest()[:32]

        def job(name: str, place: str, content: Path | bytes, reading: Reading, etag: str = "") -> _Job:
            digest, size = digest_of(content)
            if (mark := fingerprint(name, etag or digest)) in self._known:
                return _ready(Unchanged(name, origins.source, digest))
            source = Source(sha256=digest, size=size, url=file.url, reader=self._reader)
            if 0 < file.modified < _LAST_SECOND:
                source.modify_time.FromSeconds(int(file.modified))
            extras = Document(origin=origins.of_file(file.name, name), source=source, fingerprint=mark)
            wait = workers.start(Single(place, name, content, reading, digest, file.extension))
            return _Job(lambda: [self._labelled(each, extras, labels) for each in wait()], is_being_read=True)

        if formats.holds_many(file.name):
            with copy.enter_context(file.on_disk()).open("rb") as opened:
                for part in contents(file.place, file.name, opened, self.reading):
                    if isinstance(part, Single):
                        yield job(part.name, part.source, part.content, part.reading)
                    elif isinstance(part, Unreadable):
                        yield _ready(
                            self._labelled(
                                part, Document(origin=origins.of_file(file.name, file.name)), labels
                            )
                        )
                    else:
                        line = Document(origin=origins.of_line(file.name, part[1].id))
                        yield _ready(self._labelled(part, line, labels))
        elif file.etag and fingerprint(file.name, file.etag) in self._known:
            yield _ready(Unchanged(file.name, origins.source, file.etag))
        else:
            yield job(file.name, file.place, copy.enter_context(file.on_disk()), self.reading, file.etag)

    @cached_property
    def _reader(self) -> str:
        return reader_name(ocr=self.reading.ocr)

    def _labelled(self, found: Found, extras: Document, labels: Labels) -> Found:
        if not isinstance(found, Unreadable):
            _, document = found
            document.MergeFrom(extras)
            labels.give(document)
            self._overruled += bool(labels.readers) and set(document.readers) != set(labels.readers)
        elif not found.partial:
            labels.give(labelled := Document(origin=extras.origin))
            return replace(found, labelled=labelled)
        return found


def _ready(item: Found | Unchanged) -> _Job:
    return _Job(lambda: [item])


def _distinct(read: Iterator[Found | Unchanged]) -> Iterator[Item]:
    """Of two documents with one id, the first wins. If both went in, every ingest would replace each again."""
    seen: dict[str, str | int] = {}
    for found in read:
        if isinstance(found, Unreadable):
            yield found
            continue
        place, item = (found.id, found) if isinstance(found, Unchanged) else found
        is_line = isinstance(item, Document) and item.origin.line
        id_, content = item.id if is_line else normalize("NFC", item.id), _content_of(item)
        if id_ not in seen:
            seen[id_] = content
            yield item
        elif seen[id_] != content:
            yield Unreadable(
                place, f"An earlier document has the same id, {item.id!r}. Give each its own.", item.id
            )


def _content_of(item: Document | Unchanged) -> str | int:
    if isinstance(item, Unchanged):
        return item.sha256
    said = Document(
        title=item.title, text=item.text, metadata=item.metadata, readers=item.readers, denied=item.denied
    )
    return item.source.sha256 or hash(said.SerializeToString(deterministic=True))
