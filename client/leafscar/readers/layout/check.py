"""Holds the layout to what it was given, so that no rule can lose or double text in silence."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from leafscar.readers.layout.rows import Page, Row, text_of

_WORD = re.compile(r"[^\W_]+")
_STRUCK = "[struck out: "


def has_letters_of(page: Page, seen: str) -> bool:
    """Whether the page has each letter and digit that its library saw, and no more."""
    ours = " ".join([*(cell.text for row in page.rows for cell in row), *page.notes])
    return same_letters(ours.replace(_STRUCK, ""), seen.replace(_STRUCK, ""))


def same_letters(one: str, other: str) -> bool:
    """In any order, and however accents, ligatures and raised digits are written."""
    one, other = "".join(one.split()), "".join(other.split())
    if one == other:
        return True
    counts = Counter(one)
    counts.subtract(Counter(other))
    bases = Counter[str]()
    for letter, count in counts.items():
        for base in unicodedata.normalize("NFKD", letter.replace("ı", "i")) if count else ():
            bases[base] += count
    return not any(count and base.isalnum() and base not in "ˆˇ" for base, count in bases.items())


def has_words_of(lines: Sequence[str], rows: Sequence[Row], repeated: Iterable[str]) -> bool:
    """Whether the lines have each word and figure of the rows once.

    `repeated` is what a table writes in several rows: its columns' names, and the cells that span rows.
    """
    given = list(map(text_of, rows))
    if lines == given:
        return True
    ours, theirs = (Counter(_WORD.findall("\n".join(each))) for each in (lines, given))
    differing = {word for word, _ in ours.items() ^ theirs.items()}
    return theirs <= ours and differing <= set(_WORD.findall("\n".join(repeated)))
