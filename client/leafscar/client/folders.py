"""Keeps the ingest of one folder from deleting another's documents, or opening them to all. It does no I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from leafscar.errors import InvalidArgument
from leafscar.v1.corpus_pb2 import Document, DocumentVersion

_LONGEST_PREFIX = 1000


def as_folder(prefix: str | None) -> str:
    """With its slash, so that `matter-1` does not reach `matter-10`."""
    if prefix is None:
        return ""
    if not prefix.strip("/ "):  # As an unset variable gives. It would let a sync reach the whole corpus.
        raise InvalidArgument("The prefix is empty. Name one, or leave the option out.")
    if len(prefix) > _LONGEST_PREFIX:
        raise InvalidArgument(f"The prefix is over the limit of {_LONGEST_PREFIX:,} characters.")
    return f"{prefix.rstrip('/')}/"


class Restricted:
    """The documents that have readers, to be known again when their files come under other ids."""

    def __init__(self, held: Sequence[DocumentVersion]) -> None:
        self._ids = {each.id for each in held}
        self._by_file = {each.origin.file: each.id for each in held if each.origin.file}
        # Release 0.1.0 kept no origins, so its documents are known by how their ids end.
        self._unplaced = {each.id for each in held if not each.origin.file}
        self._by_ending = {ending: id_ for id_ in sorted(self._unplaced) for ending in _endings(id_)}

    def twin_of(self, document: Document) -> str:
        """The id under which the same file has readers, if any. The service guards a document's own id."""
        if document.id in self._ids:
            return ""
        from_below = next((each for each in _endings(document.id) if each in self._unplaced), "")
        return self._by_file.get(document.origin.file) or from_below or self._by_ending.get(document.id, "")


class Claim:
    """What an ingest has shown to be its own."""

    def __init__(self) -> None:
        self._folders = {""}
        self._files: set[str] = set()
        self._unchanged: set[str] = set()

    def offered(self, document: Document) -> None:
        self._folders.add(document.origin.folder)

    def accepted(self, document: Document, *, unchanged: bool) -> None:
        self._files.add(document.origin.file)
        if unchanged:
            self._unchanged.add(document.id)

    def beyond(self, held: Sequence[DocumentVersion]) -> set[str]:
        """The ids of other folders' documents. If half of a folder's came again unchanged, it has only moved."""
        sizes = _by_folder(held)
        again = _by_folder(each for each in held if each.id in self._unchanged)
        ours = self._folders | {folder for folder in again if again[folder] * 2 >= sizes[folder]}
        return {
            each.id for each in held if each.origin.folder not in ours and each.origin.file not in self._files
        }


def _by_folder(documents: Iterable[DocumentVersion]) -> Counter[str]:
    return Counter(each.origin.folder for each in documents)


def _endings(document_id: str) -> Iterator[str]:
    """The ids that it would have if a folder in its path were ingested: `a/b/c` gives `b/c` and `c`."""
    while document_id := document_id.partition("/")[2]:
        yield document_id
