"""A text to look for, as a person means it: case and accents do not count, and punctuation is a space."""

import re
from bisect import bisect

from leafscar.corpus.folding import fold
from leafscar.errors import InvalidArgument

_UNSEEN = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\ufeff"))
_BETWEEN_WORDS = re.compile(r"[\W_]+")
_AROUND = 60


def plain(text: str) -> str:
    return _BETWEEN_WORDS.sub(" ", text.lower() if text.isascii() else fold(text.translate(_UNSEEN)))


class Needle:
    def __init__(self, text: str) -> None:
        self.text = plain(text).strip()
        if len(self.text.encode()) < 3:
            raise InvalidArgument("Give at least three letters or digits to look for.")

    def is_in(self, text: str) -> bool:
        return self.text in plain(text)

    def excerpt(self, text: str) -> str:
        """The first place where it stands, with the words round it. Empty if there is none."""
        if (at := plain(text).find(self.text)) < 0:
            return ""
        start = bisect(range(len(text)), at, key=lambda end: len(plain(text[: end + 1])))
        return " ".join(text[max(start - _AROUND, 0) : start + len(self.text) + _AROUND].split())
