"""What one request asks of the intake: its file's id and format, and the options of `leafscar ingest`."""

import mimetypes
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import parse_qsl

from leafscar.errors import InvalidArgument
from leafscar.limits import declared
from leafscar.readers import formats
from leafscar.readers.files import Files
from leafscar.readers.folders import File
from leafscar.readers.labels import Labels, names, readers_named
from leafscar.readers.origins import Origins
from leafscar.readers.paths import reading_with
from leafscar.readers.reading import Reading
from leafscar.selectors import parse_metadata
from leafscar.v1.corpus_pb2 import Document

_LISTS = ("readers", "denied", "metadata")
_TEXTS = ("url", "encoding", "ocr-language")
_FLAGS = ("ocr", "allow-public", "allow-takeover", "clear-metadata")
_LONGEST_ID = declared(Document, "id").characters


@dataclass(frozen=True)
class Upload:
    id: str
    extension: str
    reading: Reading
    labels: Labels
    flags: frozenset[str]

    @classmethod
    def of(cls, document_id: str, content_type: str, query: bytes) -> Self:
        if (
            not document_id.strip()
            or document_id[0] == "/"
            or "\ufffd" in document_id
            or len(document_id) > _LONGEST_ID
        ):
            raise InvalidArgument(
                f"A document's id is 1 to {_LONGEST_ID:,} characters of percent-encoded UTF-8, with no slash first."
            )
        given = _parameters(query)
        text = {name: given[name][0] for name in (*_TEXTS, *_FLAGS) if name in given}
        if unclear := [name for name in _FLAGS if text.get(name, "") not in ("", "true", "false")]:
            raise InvalidArgument(f"The parameter `{unclear[0]}` is `true` or `false`.")
        flags = frozenset(name for name in _FLAGS if text.get(name, "false") != "false")
        labels = Labels(
            readers=readers_named(given.get("readers", ())),
            denied=names(filter(None, given.get("denied", ())), "denied"),
            url=text.get("url", ""),
            metadata=parse_metadata(given.get("metadata", ())),
            names_readers="readers" in given,
            names_denied="denied" in given,
        )
        reading = reading_with(
            text.get("encoding"), ocr="ocr" in flags, ocr_language=text.get("ocr-language", "eng")
        )
        hinted = mimetypes.guess_extension(content_type.partition(";")[0].strip()) or ""
        is_named = formats.is_supported(document_id) or formats.holds_many(document_id)
        extension = hinted if not is_named and formats.is_supported(f"file{hinted}") else ""
        return cls(document_id, extension, reading, labels, flags)

    @property
    def is_archive(self) -> bool:
        return formats.holds_many(self.id)

    @property
    def container(self) -> str:
        """What the origins of its documents share."""
        return _Sent.origins.of_file(self.id, self.id).container

    def files(self, body: Path) -> Files:
        """Each upload gets a new worker process, so that no file can reach another caller's."""
        file = File(
            self.id, self.id, body.stat().st_size, lambda: nullcontext(body), extension=self.extension
        )
        return Files([_Sent(file)], self.reading, self.labels, processes=1)


@dataclass(frozen=True)
class _Sent:
    """All uploads share one source, so that no sync deletes them."""

    file: File
    origins = Origins(PurePosixPath("intake:"))
    is_one_document = False

    def files(self) -> Iterator[File]:
        yield self.file


def _parameters(query: bytes) -> dict[str, list[str]]:
    """A parameter that is not known may be meant to restrict the document, so it is refused."""
    given = defaultdict(list)
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InvalidArgument("The parameters must be percent-encoded UTF-8.") from None
    for written, value in pairs:
        if (name := written.replace("_", "-")) not in (known := (*_LISTS, *_TEXTS, *_FLAGS)):
            raise InvalidArgument(f"There is no parameter {written[:100]!r}. They are: {', '.join(known)}.")
        if name in given and name not in _LISTS:
            raise InvalidArgument(f"The parameter `{name}` comes twice.")
        given[name].append(value)
    return dict(given)
