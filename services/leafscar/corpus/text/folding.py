"""Text as the trigram index holds it."""

import re
import unicodedata
from collections.abc import Callable


class Table(dict[int, str]):
    """A `str.translate` table that computes each character's entry on first use."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        self[code] = self._translate(chr(code))
        return self[code]


def _fold_character(character: str) -> str:
    if character == "\0":
        return " "
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part for part in decomposed if not unicodedata.combining(part))


_FOLDED = Table(_fold_character)
_NOT_ASCII = re.compile(r"[^\x01-\x7f][^a-z]*")


def fold(text: str) -> str:
    """The text without case, accents or NUL.

    It works a character at a time, so the fold of a substring is a substring of the fold.
    """
    lowered = (
        text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")
    )  # ASCII alone, and fast.
    return _NOT_ASCII.sub(lambda run: run[0].translate(_FOLDED), lowered)
