"""The files of a labelled set, line by line."""

from collections.abc import Iterator
from pathlib import Path

from leafscar.errors import InvalidArgument
from leafscar.readers.decoding import decode


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise InvalidArgument(f"{path} cannot be read: {error.strerror}.") from None
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
