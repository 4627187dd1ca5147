"""The forms in which the read tables hold what people type, so that a look-up finds another spelling of it."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping

_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W_\u0e00-\u0eff\u2e80-\u9fff]{1,60}")

WALL = "\x1f"
"""The first character of a wall. No reader's name may have it."""
_KINDS = re.compile(r"^(?:(?:user|group|oidc)\s*:\s*)+")


def caseless(text: str) -> str:
    """A name or a label as selectors compare it: case-folded and normalised to NFKC."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()


def unicode_forms(text: str) -> list[str]:
    """As given, and its other forms: keyboards compose an accent with its letter, and macOS writes the two apart."""
    return list(dict.fromkeys((text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))))


def walls_of(denied: Iterable[str]) -> list[str]:
    """Denied names as `may_read` compares them. No spelling gets round a wall: not case, a prefix or an unseen mark."""
    seen = ("".join(each for each in name if unicodedata.category(each) != "Cf") for name in denied)
    return sorted({WALL + _KINDS.sub("", " ".join(caseless(name).split())) for name in seen})


def denied_by(walls: Iterable[str]) -> list[str]:
    return [wall.removeprefix(WALL) for wall in walls]


def labels_of(labels: Mapping[str, str]) -> list[str]:
    """Labels in the form that the table `runs` stores."""
    return sorted({json.dumps([*map(caseless, pair)]) for pair in labels.items()})


def words_of(text: str) -> list[str]:
    """The words in order, without case or accents. In a script without spaces, each character is a word."""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return _WORD.findall("".join(part for part in decomposed if not unicodedata.combining(part)))
