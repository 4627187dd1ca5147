"""A document's text from its passages, and its values as text."""

from collections.abc import Iterable

from leafscar.v1.common_pb2 import Chunk

_ORDINALS = "First", "Second", "Third", "Fourth", "Fifth", "Sixth", "Seventh", "Eighth", "Ninth", "Tenth"


def text_of(chunks: Iterable[Chunk]) -> str:
    """Joins passages so that every character keeps its offset. Only white space lies between two passages."""
    pieces, end = [], 0
    for passage in (chunk.passage for chunk in chunks):
        width = passage.start - end
        guessed = " " if width == 1 else "\n" * width  # Release 0.1.0 did not keep the white space.
        pieces.append(
            (passage.gap if len(passage.gap) == width else guessed) + passage.text[max(-width, 0) :]
        )
        end = max(end, passage.start + len(passage.text))
    return "".join(pieces)


def plain(value: object) -> str:
    """A value of metadata as it was given: the API's only kind of number is a double."""
    match value:
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case list():
            return ", ".join(map(plain, value))
        case dict():
            return "; ".join(f"{key}: {plain(value[key])}" for key in sorted(value))
    return "" if value is None else str(value)


def ordinal(number: int) -> str:
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"
