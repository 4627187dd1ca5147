"""The file that a passage came from, and the proof that a given file is the one."""

from collections.abc import Iterable
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from leafscar.errors import InvalidArgument
from leafscar.proof import ProofError
from leafscar.v1.common_pb2 import Chunk


class Sourced(NamedTuple):
    """A passage of a verified file, without its text."""

    chunk: str
    document: str
    page: int
    sha256: str

    @classmethod
    def of(cls, chunk: Chunk) -> "Sourced":
        return cls(chunk.id, chunk.passage.document, chunk.passage.page, chunk.source.sha256)


def passages_from(original: Path, passages: Iterable[Sourced]) -> list[Sourced]:
    """Raises unless at least one of the passages came from this very file."""
    try:
        with original.open("rb") as file:
            digest = file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InvalidArgument(f"Cannot read {original}: {error.strerror}.") from None
    if not (known := list(passages)):
        raise ProofError(
            "No passage here has its original on record. Its text is withheld or erased, or it was not read from a "
            "file, or an earlier release ingested it."
        )
    if found := [each for each in known if each.sha256 == digest]:
        return found
    namesakes = {each.sha256 for each in known if each.document.rpartition("/")[2] == original.name}
    other = (
        f" The file of that name had {min(namesakes)}."
        if namesakes
        else " Withheld passages cannot be checked. For an archive, give the file inside it."
    )
    raise ProofError(f"No passage here came from {original}, whose SHA-256 is {digest}.{other}")
