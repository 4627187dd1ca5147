"""What an ingest gives a document beside what its file holds: readers, walls, a URL and metadata."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from leafscar.errors import InvalidArgument
from leafscar.v1.corpus_pb2 import Document

PUBLIC = "public"


@dataclass(frozen=True)
class Labels:
    readers: Sequence[str] = ()
    denied: Sequence[str] = ()
    url: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    cleared: Sequence[str] = ()
    """Keys of metadata that the document is to lose."""
    names_readers: bool = False
    """The readers are meant for this one file. If there are none, it is meant to be public."""
    names_denied: bool = False

    def give(self, document: Document) -> None:
        """A document that names its own readers keeps them, so that a label cannot open it to more."""
        if not document.readers:
            document.readers.extend(self.readers)
            document.origin.names_readers = self.names_readers
        document.denied.extend([name for name in self.denied if name not in document.denied])
        document.origin.names_denied |= self.names_denied
        if self.url:
            document.source.url = self.url
        if self.metadata:
            document.metadata.update(self.metadata)
            document.file_fields[:] = [key for key in document.file_fields if key not in self.metadata]
        document.cleared_fields.extend(self.cleared)


def names(given: str | Iterable[str], option: str = "readers") -> list[str]:
    """Checks each name, and refuses what looks like a list. An LDAP name such as `cn=legal,dc=firm` is allowed."""
    listed = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    for name in listed:
        if not name.strip():
            raise InvalidArgument(
                f"A name among the {option} is empty. Name a group, or leave the {option} out."
            )
        if ("," in name or ";" in name) and "=" not in name:
            raise InvalidArgument(
                f"{name[:100]!r} would be one group of that name. For several, repeat --{option}. "
                "In Python give a list, and in a manifest put `;` between them."
            )
    return listed


def readers_named(listed: Sequence[str]) -> list[str]:
    """Where a file's readers are named for it alone, `public` means that it has none."""
    if PUBLIC not in map(str.lower, listed):
        return names(listed)
    if len(listed) > 1:
        raise InvalidArgument(f"Its readers are both `{PUBLIC}` and others. Choose which.")
    return []
